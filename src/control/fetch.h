/* Fetches a peer's metadata, on the calling thread. */
#ifndef PLAIT_CONTROL_FETCH_H
#define PLAIT_CONTROL_FETCH_H

#include "control/fetch_protocol.h"
#include "control/metadata.h"

struct fetch_plan {
    struct routes routes; /* tried in turn, and again until the deadline while none answers */
    struct fetch_key key;
    uint64_t deadline_ns;
    uint64_t patience_ns; /* for silence on one connection */
};

/* `*route` is the one that answered. */
plait_status fetch_metadata(const struct fetch_plan *plan, struct metadata **metadata,
                            unsigned *route, struct error *error);

#endif
