/* Memory with bytes on both sides that nothing may change. */
#ifndef PLAIT_TESTS_UNIT_GUARDED_H
#define PLAIT_TESTS_UNIT_GUARDED_H

#include "unit/check.h"

#include <plait/plait.h>

#include <string.h>

enum {
    GUARD_SIZE = 256,
    UNTOUCHED = 0xc3 /* the guards, and at first what lies between them */
};

struct guarded {
    uint8_t *bytes;
    size_t size;
    plait_region *region;
};

static inline bool all_equal(const uint8_t *bytes, size_t size, uint8_t value)
{
    return !size || (*bytes == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static inline struct guarded guarded_register(plait_agent *agent, size_t size, plait_access access)
{
    uint8_t *block = malloc(size + 2 * GUARD_SIZE);
    CHECK(block);
    memset(block, UNTOUCHED, size + 2 * GUARD_SIZE);
    struct guarded memory = {.bytes = block + GUARD_SIZE, .size = size};
    plait_region_options options = PLAIT_INIT(plait_region_options, .access = access);
    CHECK(!plait_register(agent, memory.bytes, size, &options, &memory.region));
    return memory;
}

static inline bool guards_intact(const struct guarded *memory)
{
    return all_equal(memory->bytes - GUARD_SIZE, GUARD_SIZE, UNTOUCHED) &&
           all_equal(memory->bytes + memory->size, GUARD_SIZE, UNTOUCHED);
}

static inline bool guarded_untouched(const struct guarded *memory)
{
    return all_equal(memory->bytes - GUARD_SIZE, memory->size + 2 * GUARD_SIZE, UNTOUCHED);
}

static inline void guarded_free(struct guarded *memory)
{
    plait_region_close(memory->region);
    free(memory->bytes - GUARD_SIZE);
}

#endif
