/* An agent's counter sets, by peer and rail. They outlive links, so that totals only grow. Any
 * thread.
 */
#ifndef PLAIT_STATS_COUNTERS_H
#define PLAIT_STATS_COUNTERS_H

#include "base/crypto.h"
#include "base/list.h"
#include "stats/counter_set.h"

#include "base/lock.h"

enum role {
    AS_INITIATOR,
    AS_TARGET
};

struct counters {
    struct lock lock;
    struct list peers;  /* oldest first */
    struct list unused; /* those of them without a meter, longest so first */
    struct list meters;
    unsigned unused_peers;
    struct counter_set lost; /* takes what there was no memory to count */
};

/* As the peer gave them. `host` may be empty. */
struct peer_labels {
    const char *name, *host;
    const struct id *incarnation;
};

/* One user's hold on the counter sets of a rail and of its peer as a whole. */
struct meter {
    struct counter_set *rail, *peer;
    _Atomic plait_rail_state state;
    atomic_uint channels;

    struct counted_peer *counted_peer;
    struct counted_rail *counted_rail;
    uint64_t failures, resent_bytes; /* at the last update */
    struct list member;
};

/* The public part comes first, so that the list of those is freed with the array of these. */
struct counters_row {
    plait_counters counters;
    struct latencies latencies;
};

/* The `peer_id` under which others count the agent of this incarnation. */
uint32_t counters_id(const struct id *incarnation);

void counters_init(struct counters *counters);
/* Once every meter is closed. */
void counters_destroy(struct counters *counters);
/* Each peer, followed by its rails, in an array from malloc(); NULL if there are none. */
plait_status counters_read(struct counters *counters, struct counters_row **rows, size_t *count,
                           struct error *error);

/* `meter` is zero. It cannot fail. A target's meter stands for one open channel. */
void meter_open(struct meter *meter, struct counters *counters, enum role role,
                struct peer_labels labels, const char *rail_name);
void meter_close(struct meter *meter, struct counters *counters);
/* An initiator says how its rail stands, with its own totals. One thread at a time. */
void meter_update(struct meter *meter, const plait_rail_info *info);
/* A transfer that this agent posted has ended. */
void meter_transfer(const struct meter *meter, bool only_notifies, plait_status outcome,
                    uint64_t duration_ns);

#endif
