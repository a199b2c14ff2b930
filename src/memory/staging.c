#include "memory/staging.h"

#include <stdlib.h>

enum {
    RESERVE_PER_ACCOUNT = 2,
    KEPT_FOR_RESERVES = 12,
    KEPT_FOR_ANSWERS = 4,
    /* An account may hold this many times what is left, so each stalled peer leaves a share. */
    SHARE_OF_FREE = 4,
};

plait_status staging_init(struct staging *pool, uint8_t *memory, unsigned slot_count,
                          struct error *error)
{
    *pool = (struct staging){.total = slot_count, .unclaimed = slot_count};
    pthread_mutex_init(&pool->lock, NULL);
    list_init(&pool->waiters);
    pool->stack = calloc(slot_count, sizeof *pool->stack);
    pool->quarantine = calloc(slot_count, sizeof *pool->quarantine);
    if (!pool->stack || !pool->quarantine)
        return fail_no_memory(error);
    while (slot_count)
        pool->stack[pool->stack_height++] = memory + (size_t)--slot_count * SLOT_BYTES;
    return PLAIT_OK;
}

void staging_destroy(struct staging *pool)
{
    free(pool->stack);
    free(pool->quarantine);
    *pool = (struct staging){0};
}

static bool may_claim(const struct staging *pool, const struct staging_account *account)
{
    unsigned held = atomic_load(&account->held);
    if (held < RESERVE_PER_ACCOUNT)
        return pool->unclaimed > (account->serves_peer ? 0 : KEPT_FOR_ANSWERS);
    return held < pool->total * 3 / (account->express ? 8 : 4) &&
           pool->unclaimed > KEPT_FOR_RESERVES &&
           held < SHARE_OF_FREE * (pool->unclaimed - KEPT_FOR_RESERVES);
}

static void end_quarantines(struct staging *pool)
{
    while (pool->quarantine_count &&
           pool->quarantine[pool->quarantine_first].until_ns <= clock_now_ns()) {
        pool->stack[pool->stack_height++] = pool->quarantine[pool->quarantine_first].bytes;
        pool->quarantine_first = (pool->quarantine_first + 1) % pool->total;
        pool->quarantine_count--;
        pool->unclaimed++;
        pool->lent--;
    }
}

void staging_stop_waiting(struct staging_waiter *waiter)
{
    if (!waiter->pool)
        return;
    pthread_mutex_lock(&waiter->pool->lock);
    list_remove(&waiter->waiting);
    pthread_mutex_unlock(&waiter->pool->lock);
    waiter->pool = NULL;
}

bool slot_claim(struct slot *slot, struct staging *pool, struct staging_account *account,
                struct staging_waiter *waiter)
{
    if (waiter)
        staging_stop_waiting(waiter);
    pthread_mutex_lock(&pool->lock);
    end_quarantines(pool);
    bool granted = may_claim(pool, account);
    if (granted) {
        *slot = (struct slot){.pool = pool, .account = account};
        atomic_fetch_add(&account->held, 1);
        pool->unclaimed--;
    } else if (waiter) {
        waiter->pool = pool;
        waiter->account = account;
        list_append(&pool->waiters, &waiter->waiting);
    }
    pthread_mutex_unlock(&pool->lock);
    return granted;
}

uint8_t *slot_bytes(struct slot *slot)
{
    if (!slot->bytes) {
        pthread_mutex_lock(&slot->pool->lock);
        slot->bytes = slot->pool->stack[--slot->pool->stack_height];
        pthread_mutex_unlock(&slot->pool->lock);
    }
    return slot->bytes;
}

bool slot_lend(struct slot *slot)
{
    struct staging *pool = slot->pool;
    pthread_mutex_lock(&pool->lock);
    /* Every lent slot may end in quarantine, and the rest must be enough to go on with. */
    if (!slot->lent && pool->lent < pool->total * 3 / 4) {
        slot->lent = true;
        pool->lent++;
    }
    pthread_mutex_unlock(&pool->lock);
    return slot->lent;
}

static void wake_waiters(struct staging *pool)
{
    list_for_each (waiter, &pool->waiters, struct staging_waiter, waiting) {
        if (may_claim(pool, waiter->account)) {
            list_remove(&waiter->waiting);
            actor_wake(waiter->actor);
        }
    }
}

void slot_release(struct slot *slot, bool settled)
{
    struct staging *pool = slot->pool;
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_sub(&slot->account->held, 1);
    if (slot->lent && !settled) {
        unsigned last = (pool->quarantine_first + pool->quarantine_count++) % pool->total;
        pool->quarantine[last] = (struct resting_slot){slot->bytes, clock_now_ns() + QUARANTINE_NS};
    } else {
        if (slot->bytes)
            pool->stack[pool->stack_height++] = slot->bytes;
        pool->lent -= slot->lent;
        pool->unclaimed++;
    }
    wake_waiters(pool);
    pthread_mutex_unlock(&pool->lock);
    *slot = (struct slot){0};
}
