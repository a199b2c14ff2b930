#ifndef PLAIT_AGENT_TRANSFER_H
#define PLAIT_AGENT_TRANSFER_H

#include "agent/initiator.h"

/* The user, the link and a stream wait each hold a reference. */
struct plait_transfer {
    atomic_size_t references;
    struct initiator *initiator;
    plait_pieces *local, *remote; /* NULL for a notification alone */
    struct gpu *gpu;              /* of the local pieces */
    uint64_t posted_ns;
    atomic_uint state;
    atomic_uint local_path, remote_path;

    /* Under the initiator's lock. */
    struct transfer core;
    uint64_t ended_ns;
    int fd;
    bool has_sleeper;

    uint8_t message[];
};

static inline plait_transfer *transfer_of(const struct chunk *chunk)
{
    return container_of(chunk->transfer, plait_transfer, core);
}

void transfer_note_paths(plait_transfer *transfer, unsigned local, unsigned remote);
/* The two halves of ACTION_END: under the initiator's lock, then without it. */
void transfer_end_locked(plait_transfer *transfer, uint64_t now_ns);
void transfer_announce(plait_transfer *transfer);

#endif
