/* A transfer's handle, whatever moves its bytes. */
#ifndef PLAIT_AGENT_TRANSFER_H
#define PLAIT_AGENT_TRANSFER_H

#include "base/error.h"
#include "base/nvtx.h"
#include "base/util.h"

struct transfer_kind {
    /* Optional. Does on the waiting thread what would otherwise wait for another to wake. It is
     * called once with a timeout of 0 too, and may then not `linger`. */
    void (*hasten)(plait_transfer *transfer, bool linger);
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
    const struct transfer_kind *kind;
    unsigned fork_epoch;
    uint64_t posted_ns, ended_ns;
    atomic_uint state;
    atomic_int fd;
    bool has_sleeper;
    struct nvtx_range range; /* its kind starts it, once it is certain to end */
};

/* With one reference. */
void transfer_init(plait_transfer *transfer, const struct transfer_kind *kind);
bool transfer_has_ended(const plait_transfer *transfer);
/* Ending has two halves, so that a waiter is not woken under the lock that the first may need. The
 * outcome must be in place before it, and the second must follow. */
void transfer_end(plait_transfer *transfer, uint64_t now_ns);
void transfer_announce(plait_transfer *transfer);

#endif
