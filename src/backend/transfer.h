/* A transfer's handle, whatever moves its bytes. */
#ifndef PLAIT_BACKEND_TRANSFER_H
#define PLAIT_BACKEND_TRANSFER_H

#include "base/error.h"
#include "base/nvtx.h"
#include "link/link.h"
#include "memory/gpu.h"

/* What the user asked for, already checked. */
struct posting {
    enum operation op;
    plait_pieces *local, *remote; /* NULL for a notification alone */
    plait_transfer_options options;
    uint8_t queue; /* of the notification */
    bool pings;    /* the peer only answers the notification, which is empty */
};

struct handle_ops {
    /* Optional. Does on the waiting thread what would otherwise wait for another to wake. It is
     * called once with a timeout of 0 too, and may then not `linger`. */
    void (*progress)(plait_transfer *transfer, bool linger);
    void (*cancel)(plait_transfer *transfer);
    /* Of one that has ended. */
    plait_status (*outcome)(const plait_transfer *transfer, struct error *error);
    /* All but the duration. */
    void (*describe)(plait_transfer *transfer, plait_transfer_info *info);
    void (*destroy)(plait_transfer *transfer);
};

/* The first member of each kind's own struct. */
struct plait_transfer {
    atomic_size_t references;
    const struct handle_ops *kind;
    unsigned fork_epoch;
    uint64_t posted_ns, ended_ns;
    atomic_uint state;
    atomic_int fd;
    bool has_sleeper;
    struct nvtx_range range;

    /* These are for one that was posted to a peer. */
    const char *label, *peer_name;
    plait_pieces *local, *remote;
    struct gpu *gpu; /* of the local pieces */
};

/* With one reference. */
void handle_init(plait_transfer *transfer, const struct handle_ops *kind);
/* Takes references to the lists, and returns the deadline. `peer_name` must outlive the transfer.
 */
uint64_t handle_adopt(plait_transfer *transfer, const struct posting *posting,
                      const char *peer_name);
/* Takes a reference for the backend. If that then has closed, handle_refuse() undoes it. */
void handle_begin(plait_transfer *transfer, uint64_t bytes);
plait_status handle_refuse(plait_transfer *transfer, struct error *error);
/* The outcome's status, with the transfer named in `error`. */
plait_status handle_explain(const plait_transfer *transfer, const struct error *outcome,
                            struct error *error);
bool handle_has_ended(const plait_transfer *transfer);
/* Ending has two halves, so that a waiter is not woken under the lock that the first may need. The
 * outcome must be in place before it, and the second must follow. */
void handle_end(plait_transfer *transfer, uint64_t now_ns);
void handle_announce(plait_transfer *transfer);

#endif
