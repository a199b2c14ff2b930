/* Decides for compress=auto whether one kind of a link's traffic is compressed.
 *
 * It follows how much chunks shrink, from those that are compressed and from samples of the others.
 * Whether that makes them faster depends on both hosts' CPUs and GPUs and on the wire, so it is not
 * predicted: the governor times one way, now and then tries the other, and keeps the faster. */
#ifndef PLAIT_LINK_GOVERNOR_H
#define PLAIT_LINK_GOVERNOR_H

#include "base/util.h"

enum chunk_plan {
    PLAN_PLAIN,
    PLAN_SAMPLE, /* plain, and somebody looks at its bytes */
    PLAN_COMPRESS,
};

struct governor {
    bool always;    /* compress=on */
    bool is_free;   /* compressing costs nothing, so nothing is timed */
    bool on_cpus;   /* at both ends, so it waits for no GPU */
    double fill;    /* compressed size over size, lately */
    unsigned plain; /* chunks, to sample some */

    bool compresses; /* the way that is being timed */
    bool on_trial;
    uint64_t bytes, chunks, busy_ns; /* of this period */
    uint64_t finished_ns;
    double rates[2];   /* by whether compressed: in its latest period */
    unsigned patience; /* how many times a trial's length passes until the next */
    uint64_t until_trial_ns;
};

/* With `hopeful` it compresses before it has seen any bytes. */
void governor_init(struct governor *governor, bool always, bool is_free, bool hopeful);
/* Whether the next chunk's plan is PLAN_COMPRESS. */
bool governor_compresses(const struct governor *governor);
enum chunk_plan governor_plan(struct governor *governor);
/* For a chunk that is to be compressed. */
uint32_t governor_expected_size(const struct governor *governor, uint32_t bytes);

/* Of a chunk that was to be compressed, whether or not it was; or a sample's estimate. */
void governor_note_size(struct governor *governor, uint32_t bytes, uint32_t compressed_bytes);
/* A chunk is placed. `since_ns` is when its transfer's first was planned. */
void governor_note_placed(struct governor *governor, enum chunk_plan plan, uint32_t bytes,
                          uint64_t since_ns, uint64_t now_ns);

#endif
