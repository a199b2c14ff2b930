/* One reading of a process's /metrics.json. */
#ifndef PLAIT_TOOL_SCRAPE_H
#define PLAIT_TOOL_SCRAPE_H

#include "common/support.h"

#define MAX_BOUNDS 32

enum figure {
    SENT_BYTES,
    RECEIVED_BYTES,
    SENT_WIRE_BYTES,
    RECEIVED_WIRE_BYTES,
    CHANNELS,
    FAILURES,
    DAMAGED_FRAMES,
    RESENT_BYTES,
    FAILED_TRANSFERS,
    FAILED_NOTIFICATIONS,
    STAGING_WAITS,
    FIGURE_COUNT
};

/* The series of one rail to one peer, or with an empty `rail` those of the peer as a whole. */
struct series {
    char agent[PLAIT_MAX_NAME + 1], agent_id[16];
    char peer[PLAIT_MAX_NAME + 1], peer_id[16], peer_host[PLAIT_MAX_HOST + 1], role[16], rail[64];
    plait_rail_state state;
    uint64_t figures[FIGURE_COUNT];
    /* Chunks answered within each bound. */
    struct bucket {
        double bound_s;
        uint64_t count;
    } buckets[MAX_BOUNDS];
    size_t bucket_count;
};

struct scrape {
    uint64_t taken_ns;
    size_t agent_count;
    char agent[PLAIT_MAX_NAME + 1], host[PLAIT_MAX_HOST + 1]; /* of the first */
    struct series *series;                                    /* sorted by their labels */
    size_t count;
};

/* Loads what scrape_take() needs. */
bool scrape_prepare(void);
/* After a failure too, the scrape must be freed. */
bool scrape_take(struct scrape *scrape, const char *address);
void scrape_free(struct scrape *scrape);
/* The series with the same labels, or NULL. */
const struct series *scrape_find(const struct scrape *scrape, const struct series *like);

#endif
