/* A pool of pinned slots for one GPU and direction, shared fairly among peers. Any thread. */
#ifndef PLAIT_MEMORY_STAGING_H
#define PLAIT_MEMORY_STAGING_H

#include "base/clock.h"
#include "base/loop.h"

enum {
    SLOT_BYTES = 512 * KIB
};

/* Pages lent to a socket can be read long after it closed. A slot that was never acknowledged stays
 * out of use for QUARANTINE_NS, and a reader trusts lent bytes for only LEASE_NS after it asked for
 * them, so it never accepts what a later chunk put there. */
#define QUARANTINE_NS (10 * SECOND)
#define LEASE_NS (QUARANTINE_NS / 2)

enum direction {
    FROM_GPU,
    TO_GPU,
    DIRECTION_COUNT
};

/* What one link holds for one kind of traffic. */
struct staging_account {
    atomic_uint held;
    /* Answers to a peer. They may take the last slots, since they give them back without needing
     * more; otherwise two agents that flood each other could each wait for the other. */
    bool serves_peer;
    /* Small transfers take a whole slot each, so they get half as many. */
    bool express;
};

/* Woken, once, when its account may reserve again. Slots that leave quarantine wake nobody, so its
 * actor retries on a timer too. */
struct staging_waiter {
    struct actor *actor;
    struct staging *pool;
    const struct staging_account *account;
    struct list waiting;
};

/* A claim on a slot. The memory is chosen late, so that it is the most recently used. */
struct slot {
    struct staging *pool;
    struct staging_account *account;
    uint8_t *bytes;
    bool lent;
};

struct resting_slot {
    uint8_t *bytes;
    uint64_t until_ns;
};

struct staging {
    pthread_mutex_t lock;
    unsigned total, unclaimed, lent;
    uint8_t **stack;
    unsigned stack_height;
    struct resting_slot *quarantine; /* a ring */
    unsigned quarantine_first, quarantine_count;
    struct list waiters;
};

/* After a failure too, staging_destroy() cleans up. */
plait_status staging_init(struct staging *pool, uint8_t *memory, unsigned slot_count,
                          struct error *error);
void staging_destroy(struct staging *pool);

/* False if the account has had its share; `waiter`, unless NULL, then waits. */
bool slot_claim(struct slot *slot, struct staging *pool, struct staging_account *account,
                struct staging_waiter *waiter);
uint8_t *slot_bytes(struct slot *slot);
/* False if too many are lent already: copy instead. */
bool slot_lend(struct slot *slot);
/* `settled` says that no socket can still read a lent slot. Harmless on an unclaimed one. */
void slot_release(struct slot *slot, bool settled);

void staging_stop_waiting(struct staging_waiter *waiter);

#endif
