#include "backend/link/target/targets.h"

#include <search.h>
#include <stdlib.h>

enum {
    MAX_CONNECTIONS = 32768,
    /* Records wait for their initiators to come back and ask; past this the oldest goes. */
    MAX_UNUSED_RECORDS = 1024,
};

static int compare_ids(const void *a, const void *b)
{
    return memcmp(&((const struct target *)a)->link_id, &((const struct target *)b)->link_id,
                  ID_SIZE);
}

void targets_init(struct targets *targets)
{
    *targets = (struct targets){0};
    lock_init(&targets->lock, RANK_TARGETS);
    list_init(&targets->all);
    list_init(&targets->unused);
}

static void drop_unused(struct targets *targets, unsigned keep)
{
    for (; targets->unused_count > keep; targets->unused_count--) {
        struct target *target = list_pop(&targets->unused, struct target, unused);
        tdelete(target, &targets->by_id, compare_ids);
        list_remove(&target->member);
        record_destroy(&target->record);
        free(target);
    }
}

void targets_destroy(struct targets *targets)
{
    drop_unused(targets, 0);
}

static struct target *find_or_make(struct targets *targets, const struct id *link_id)
{
    struct target *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    made->link_id = *link_id;
    made->record_id = ++targets->last_record_id;
    list_init(&made->unused);
    for (unsigned direction = 0; direction < DIRECTION_COUNT; direction++) {
        made->accounts[direction][false] = (struct staging_account){.serves_peer = true};
        made->accounts[direction][true] =
            (struct staging_account){.serves_peer = true, .express = true};
    }
    struct target **found = tsearch(made, &targets->by_id, compare_ids);
    struct target *target = found ? *found : NULL;
    if (target == made)
        list_append(&targets->all, &made->member);
    else
        free(made);
    return target;
}

plait_status targets_join(struct targets *targets, const struct id *link_id,
                          void (*evict)(void *connection), struct target **target)
{
    lock_acquire(&targets->lock);
    bool full = targets->connections == MAX_CONNECTIONS;
    *target = full ? NULL : find_or_make(targets, link_id);
    if (*target) {
        targets->unused_count -= list_linked(&(*target)->unused);
        list_remove(&(*target)->unused);
        (*target)->record.evict = evict;
        (*target)->connections++;
        targets->connections++;
    }
    lock_release(&targets->lock);
    if (!*target)
        return full ? PLAIT_ERR_BUSY : PLAIT_ERR_NO_MEMORY;
    return PLAIT_OK;
}

plait_status targets_admit(struct targets *targets, struct target *target,
                           const struct hello *hello, void *connection,
                           struct channel_record **channel)
{
    lock_acquire(&targets->lock);
    target->initiator = hello->initiator;
    plait_status status = record_admit(&target->record, hello, connection, channel);
    lock_release(&targets->lock);
    return status;
}

plait_status targets_fence(struct targets *targets, struct target *target, uint8_t index,
                           uint64_t id, struct fence_report *report)
{
    lock_acquire(&targets->lock);
    plait_status status = record_fence(&target->record, index, id, report);
    lock_release(&targets->lock);
    return status;
}

void targets_note_lost_reply(struct targets *targets, const struct id *initiator)
{
    lock_acquire(&targets->lock);
    list_for_each (target, &targets->all, struct target, member)
        if (memcmp(&target->initiator, initiator, ID_SIZE) == 0)
            target->lost_reply = true;
    lock_release(&targets->lock);
}

void targets_leave(struct targets *targets, struct target *target, struct channel_record *channel)
{
    lock_acquire(&targets->lock);
    if (channel)
        record_leave(channel);
    targets->connections--;
    if (!--target->connections) {
        list_append(&targets->unused, &target->unused);
        targets->unused_count++;
        drop_unused(targets, MAX_UNUSED_RECORDS);
    }
    lock_release(&targets->lock);
}
