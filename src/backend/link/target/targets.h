/* The links that peers have opened to this agent. Any thread. */
#ifndef PLAIT_BACKEND_LINK_TARGET_TARGETS_H
#define PLAIT_BACKEND_LINK_TARGET_TARGETS_H

#include "backend/placement.h"
#include "link/record.h"
#include "memory/staging.h"

struct target {
    struct id link_id, initiator;
    uint64_t record_id; /* a record that was dropped and made again has another */
    struct link_record record;
    struct staging_account accounts[DIRECTION_COUNT][2]; /* by direction, then express */
    struct placement placement;
    unsigned connections;
    atomic_bool lost_reply; /* to its initiator, whose next ping is told so */
    struct list member, unused;
};

struct targets {
    struct lock lock; /* guards every record too */
    void *by_id;      /* a tsearch() tree */
    struct list all;
    struct list unused; /* without connections, oldest first */
    unsigned unused_count, connections;
    uint64_t last_record_id;
};

void targets_init(struct targets *targets);
/* Once no connection is left. */
void targets_destroy(struct targets *targets);

/* Finds or makes the link's target, for one more connection. */
plait_status targets_join(struct targets *targets, const struct id *link_id,
                          void (*evict)(void *connection), struct target **target);
/* record_admit() and record_fence(), under the lock. */
plait_status targets_admit(struct targets *targets, struct target *target,
                           const struct hello *hello, void *connection,
                           struct channel_record **channel);
plait_status targets_fence(struct targets *targets, struct target *target, uint8_t index,
                           uint64_t id, struct fence_report *report);
/* The agent's return address could not be reached, so only its own links can tell it. */
void targets_note_lost_reply(struct targets *targets, const struct id *initiator);
/* `channel` is NULL for a connection that was never admitted. */
void targets_leave(struct targets *targets, struct target *target, struct channel_record *channel);

#endif
