/* Host or GPU memory, with contents that differ by seed and by position. */
#ifndef PLAIT_TESTS_SUPPORT_BUFFER_H
#define PLAIT_TESTS_SUPPORT_BUFFER_H

#include "harness.h"

struct buffer {
    uint8_t *address;
    size_t size;
    plait_memory memory;
};

/* Owned, by its address. */
struct buffer allocate(plait_memory memory, size_t size);
struct buffer slice(struct buffer whole, size_t offset, size_t size);
/* Done on return. */
void buffer_store(struct buffer to, const void *from);

/* Any thread may call these three. */
uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t bound);
void pattern(void *bytes, size_t size, uint64_t seed);
/* 0 to count - 1 in a random order. Owned. */
uint32_t *shuffled(size_t count, uint64_t *state);

void fill(struct buffer buffer, uint64_t seed);
#define assert_filled(buffer, seed) check_filled(buffer, seed, __FILE__, __LINE__)
#define assert_holds(buffer, bytes) check_holds(buffer, bytes, __FILE__, __LINE__)
void check_filled(struct buffer buffer, uint64_t seed, const char *file, int line);
void check_holds(struct buffer buffer, const void *bytes, const char *file, int line);

#endif
