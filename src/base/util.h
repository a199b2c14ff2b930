#ifndef PLAIT_BASE_UTIL_H
#define PLAIT_BASE_UTIL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define KIB 1024U
#define MIB (1024U * KIB)
#define HUGE_PAGE_BYTES ((size_t)2 * MIB)
/* A member that keeps its neighbours in separate cache lines, however the struct is aligned. */
#define CACHE_LINE_GAP(name) char name[64]

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t divide_up(uint64_t total, uint64_t part)
{
    return total / part + (total % part != 0);
}

static inline void ref_take(atomic_size_t *references)
{
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}

/* True for the caller that dropped the last one. */
static inline bool ref_drop(atomic_size_t *references)
{
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

#endif
