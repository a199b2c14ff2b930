/* The numbers that the data path adds to. Any thread; it takes no lock and orders nothing. */
#ifndef PLAIT_STATS_COUNTER_SET_H
#define PLAIT_STATS_COUNTER_SET_H

#include "base/util.h"

enum {
    /* Four to each doubling, from a microsecond to four minutes. */
    LATENCY_BUCKETS = 108,
    RATE_MARKS = 8
};

struct counter_set {
    _Atomic uint64_t sent_bytes, received_bytes;
    _Atomic uint64_t sent_wire_bytes, received_wire_bytes;
    /* The total at the first traffic of each recent period, so that no timer is needed. */
    struct rate_mark {
        _Atomic uint64_t period, bytes;
    } marks[RATE_MARKS];
    _Atomic uint64_t resent_bytes, failures, failed_notifications, damaged_frames, staging_waits;
    _Atomic uint64_t latency_sum_ns, latency_buckets[LATENCY_BUCKETS];
};

/* A copy that holds still. */
struct latencies {
    uint64_t count, sum_ns, buckets[LATENCY_BUCKETS];
};

static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void count_bytes(struct counter_set *set, bool sent, uint64_t bytes, uint64_t wire_bytes);
void count_latency(struct counter_set *set, uint64_t latency_ns);
/* Call it with the outcome of every attempt to get a staging slot, and returns that outcome. A run
 * of failures is one wait; `*waiting` is the caller's memory of that. */
bool count_claim(struct counter_set *set, bool *waiting, bool claimed);

/* In both directions, over about the last second. */
uint64_t counter_set_bytes_per_s(const struct counter_set *set);
void counter_set_copy_latencies(const struct counter_set *set, struct latencies *latencies);
/* Interpolated within its bucket; 0 if there are none. */
uint64_t latencies_quantile_ns(const struct latencies *latencies, double fraction);
/* Exact where `bound_us` is a power of two. */
uint64_t latencies_below(const struct latencies *latencies, uint64_t bound_us);

#endif
