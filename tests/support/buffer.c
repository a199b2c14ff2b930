#include "buffer.h"

#include "gpu.h"

static void free_on_gpu(void *address)
{
    CUDA(cuMemFree_v2, (uintptr_t)address);
}

struct buffer allocate(plait_memory memory, size_t size)
{
    if (memory == PLAIT_MEMORY_HOST)
        return (struct buffer){scratch(size), size, memory};
    CUdeviceptr address = 0;
    CUDA(cuMemAlloc_v2, &address, size);
    return (struct buffer){own((void *)(uintptr_t)address, free_on_gpu), size, memory};
}

struct buffer slice(struct buffer whole, size_t offset, size_t size)
{
    assert_true(offset + size <= whole.size);
    return (struct buffer){whole.address + offset, size, whole.memory};
}

void buffer_store(struct buffer to, const void *from)
{
    if (to.memory == PLAIT_MEMORY_HOST) {
        memcpy(to.address, from, to.size);
        return;
    }
    CUDA(cuMemcpyHtoD_v2, (uintptr_t)to.address, from, to.size);
    /* A copy from pageable memory may return before it has landed. */
    CUDA(cuStreamSynchronize, NULL);
}

/* SplitMix64's output function. */
#define MIX(word)                                                                                  \
    ((word) = ((word) ^ (word) >> 30) * 0xbf58476d1ce4e5b9,                                        \
     (word) = ((word) ^ (word) >> 27) * 0x94d049bb133111eb, (word) ^ (word) >> 31)

uint64_t random_next(uint64_t *state)
{
    uint64_t word = *state += 0x9e3779b97f4a7c15;
    return MIX(word);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return random_next(state) % bound;
}

/* Left uninstrumented, or it would take most of a sanitized run. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void
pattern_from(size_t offset, void *bytes, size_t size, uint64_t seed)
{
    uint8_t *at = bytes;
    for (uint64_t position = (seed << 40) + offset / sizeof position; size; position++) {
        uint64_t word = position;
        word = MIX(word);
        if (size < sizeof word) {
            memcpy(at, &word, size);
            return;
        }
        memcpy(at, &word, sizeof word);
        at += sizeof word;
        size -= sizeof word;
    }
}

void pattern(void *bytes, size_t size, uint64_t seed)
{
    pattern_from(0, bytes, size, seed);
}

uint32_t *shuffled(size_t count, uint64_t *state)
{
    uint32_t *order = scratch(count * sizeof *order);
    for (uint32_t i = 0; i < count; i++) {
        size_t other = random_below(state, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

/* Buffers are filled and checked in steps, since fresh memory is what a sanitizer makes dearest. */
#define STEP_BYTES (256 * KIB)
static uint8_t wanted_step[STEP_BYTES], loaded_step[STEP_BYTES];

static struct buffer step_of(struct buffer whole, size_t offset)
{
    return slice(whole, offset,
                 whole.size - offset < STEP_BYTES ? whole.size - offset : STEP_BYTES);
}

void fill(struct buffer buffer, uint64_t seed)
{
    for (size_t offset = 0; offset < buffer.size; offset += STEP_BYTES) {
        struct buffer step = step_of(buffer, offset);
        pattern_from(offset, wanted_step, step.size, seed);
        buffer_store(step, wanted_step);
    }
}

static void check_step(struct buffer whole, size_t offset, const uint8_t *wanted, const char *file,
                       int line)
{
    struct buffer step = step_of(whole, offset);
    const uint8_t *found = step.address;
    if (step.memory != PLAIT_MEMORY_HOST) {
        CUDA(cuMemcpyDtoH_v2, loaded_step, (uintptr_t)step.address, step.size);
        found = loaded_step;
    }
    if (memcmp(found, wanted, step.size) == 0)
        return;
    size_t first = 0;
    while (first < step.size - 1 && found[first] == wanted[first])
        first++;
    print_error("byte %zu of %zu is 0x%02x, not 0x%02x\n", offset + first, whole.size, found[first],
                wanted[first]);
    _fail(file, line);
}

void check_filled(struct buffer buffer, uint64_t seed, const char *file, int line)
{
    for (size_t offset = 0; offset < buffer.size; offset += STEP_BYTES) {
        pattern_from(offset, wanted_step, step_of(buffer, offset).size, seed);
        check_step(buffer, offset, wanted_step, file, line);
    }
}

void check_holds(struct buffer buffer, const void *bytes, const char *file, int line)
{
    for (size_t offset = 0; offset < buffer.size; offset += STEP_BYTES)
        check_step(buffer, offset, (const uint8_t *)bytes + offset, file, line);
}
