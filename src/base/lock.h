/* Mutexes with ranks. A thread takes them in the order of `enum lock_rank`, and never two of one
 * rank. Builds with PLAIT_ASSERTIONS check that, and each ASSERT(). */
#ifndef PLAIT_BASE_LOCK_H
#define PLAIT_BASE_LOCK_H

#include "base/assertion.h"
#include "base/thread.h"

#include <pthread.h>

enum lock_rank {
    RANK_DISCOVERY, /* a publisher's, a watcher's or a service's */
    RANK_SERVICE_OPENING,
    RANK_FOLLOWERS,
    RANK_PEER,
    RANK_CHANNEL, /* an initiator's; a link's holder may only try it */
    RANK_STREAM_TABLE,
    RANK_LINK,
    RANK_WORKER, /* of a backend that has a thread of its own */
    RANK_STREAM,
    RANK_TARGETS,
    RANK_GPU,
    RANK_STAGING,
    RANK_QUEUE, /* whatever only hands work to an actor */
    RANK_INBOX,
    RANK_METRICS,
    RANK_COUNTERS,
    RANK_LOOP,
    RANK_COUNT
};

struct lock {
    pthread_mutex_t mutex;
#ifdef PLAIT_ASSERTIONS
    enum lock_rank rank;
    _Atomic pthread_t holder;
#endif
};

#ifdef PLAIT_ASSERTIONS
void lock_check_order(const struct lock *lock);
void lock_note_held(struct lock *lock, bool held);
#else
#define lock_check_order(lock) ((void)0)
#define lock_note_held(lock, held) ((void)0)
#endif

#define ASSERT_HELD(lock) ASSERT(pthread_equal((lock)->holder, pthread_self()))

static inline void lock_init(struct lock *lock, enum lock_rank rank)
{
    *lock = (struct lock){.mutex = PTHREAD_MUTEX_INITIALIZER};
#ifdef PLAIT_ASSERTIONS
    lock->rank = rank;
#endif
    (void)rank;
}

static inline void lock_acquire(struct lock *lock)
{
    lock_check_order(lock);
    pthread_mutex_lock(&lock->mutex);
    lock_note_held(lock, true);
}

/* For a lock that many threads hold for a microsecond each: it spins a little first, since being
 * woken takes many times as long. */
void lock_eagerly(struct lock *lock);

/* It cannot deadlock, so any order will do. */
static inline bool lock_try(struct lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex))
        return false;
    lock_note_held(lock, true);
    return true;
}

static inline void lock_release(struct lock *lock)
{
    lock_note_held(lock, false);
    pthread_mutex_unlock(&lock->mutex);
}

static inline void lock_wait(struct lock *lock, pthread_cond_t *condition)
{
    lock_note_held(lock, false);
    pthread_cond_wait(condition, &lock->mutex);
    lock_note_held(lock, true);
}

#endif
