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

void buffer_load(void *to, struct buffer from)
{
    if (from.memory == PLAIT_MEMORY_HOST)
        memcpy(to, from.address, from.size);
    else
        CUDA(cuMemcpyDtoH_v2, to, (uintptr_t)from.address, from.size);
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
__attribute__((no_sanitize("address", "thread", "undefined"))) void
pattern(void *bytes, size_t size, uint64_t seed)
{
    uint8_t *at = bytes;
    for (uint64_t position = seed << 40; size; position++) {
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

void fill(struct buffer buffer, uint64_t seed)
{
    void *bytes = own(malloc(buffer.size), free);
    pattern(bytes, buffer.size, seed);
    buffer_store(buffer, bytes);
    drop(bytes);
}

void check_filled(struct buffer buffer, uint64_t seed, const char *file, int line)
{
    void *bytes = own(malloc(buffer.size), free);
    pattern(bytes, buffer.size, seed);
    check_holds(buffer, bytes, file, line);
    drop(bytes);
}

void check_holds(struct buffer buffer, const void *bytes, const char *file, int line)
{
    const uint8_t *wanted = bytes;
    uint8_t *found = buffer.address;
    if (buffer.memory != PLAIT_MEMORY_HOST)
        buffer_load(found = own(malloc(buffer.size), free), buffer);
    if (memcmp(found, wanted, buffer.size) != 0) {
        size_t first = 0;
        while (first < buffer.size - 1 && found[first] == wanted[first])
            first++;
        print_error("byte %zu of %zu is 0x%02x, not 0x%02x\n", first, buffer.size, found[first],
                    wanted[first]);
        _fail(file, line);
    }
    if (found != buffer.address)
        drop(found);
}
