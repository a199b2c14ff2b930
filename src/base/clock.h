#ifndef PLAIT_BASE_CLOCK_H
#define PLAIT_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND 1000ULL
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* A negative timeout, or one of centuries, never ends. */
static inline uint64_t deadline_after_ms(uint64_t now_ns, int64_t timeout_ms)
{
    if (timeout_ms < 0 || (uint64_t)timeout_ms > NEVER / 2 / MILLISECOND)
        return NEVER;
    return now_ns + (uint64_t)timeout_ms * MILLISECOND;
}

/* Threads read the clock before they take a lock, so `then_ns` may be slightly ahead. */
static inline uint64_t elapsed_ns(uint64_t now_ns, uint64_t then_ns)
{
    return now_ns > then_ns ? now_ns - then_ns : 0;
}

/* As poll() and epoll_wait() take it. */
static inline int poll_timeout_ms(uint64_t now_ns, uint64_t deadline_ns)
{
    if (deadline_ns == NEVER)
        return -1;
    uint64_t left_ms = (elapsed_ns(deadline_ns, now_ns) + MILLISECOND - 1) / MILLISECOND;
    return left_ms > INT32_MAX ? INT32_MAX : (int)left_ms;
}

#endif
