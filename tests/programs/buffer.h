/* Host or simulated GPU memory, filled with and checked against a pattern that a seed names. */
#ifndef PLAIT_TESTS_PROGRAMS_BUFFER_H
#define PLAIT_TESTS_PROGRAMS_BUFFER_H

#include "simgpu/simgpu.h"

#include <string.h>

enum {
    BLOCK_WORDS = 32768,
    BLOCK_BYTES = BLOCK_WORDS * sizeof(uint64_t)
};

struct buffer {
    uint8_t *bytes;
    uint64_t size;
    CUcontext context; /* NULL for host memory */
};

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "puppet: cannot %s\n", what);
        abort();
    }
}

static inline struct buffer buffer_make(uint64_t size, bool on_gpu)
{
    struct buffer buffer = {.size = size};
    CUdeviceptr address = 0;
    if (on_gpu)
        require(!SIMGPU(cuInit)(0) && !SIMGPU(cuDevicePrimaryCtxRetain)(&buffer.context, 0) &&
                    !SIMGPU(cuCtxSetCurrent)(buffer.context) &&
                    !SIMGPU(cuMemAlloc_v2)(&address, size),
                "allocate GPU memory");
    buffer.bytes = on_gpu ? (uint8_t *)address : calloc(1, size);
    require(buffer.bytes, "allocate memory");
    return buffer;
}

/* Returns how much of the block at `offset` lies below `size`. */
static inline size_t pattern_block(uint64_t *block, uint64_t offset, uint64_t size, uint64_t seed)
{
    size_t length = size - offset < BLOCK_BYTES ? size - offset : BLOCK_BYTES;
    for (size_t i = 0; i * sizeof *block < length; i++)
        block[i] = ((seed << 32) + seed + offset / sizeof *block + i) * 0x9e3779b97f4a7c15U;
    return length;
}

static inline void buffer_fill(const struct buffer *buffer, uint64_t size, uint64_t seed)
{
    uint64_t block[BLOCK_WORDS];
    for (uint64_t offset = 0; offset < size; offset += BLOCK_BYTES) {
        size_t length = pattern_block(block, offset, size, seed);
        if (buffer->context)
            require(
                !SIMGPU(cuCtxSetCurrent)(buffer->context) &&
                    !SIMGPU(cuMemcpyHtoD_v2)((CUdeviceptr)buffer->bytes + offset, block, length),
                "copy to the GPU");
        else
            memcpy(buffer->bytes + offset, block, length);
    }
}

/* Backwards, to look first at what a transfer places last. */
static inline uint64_t buffer_count_wrong(const struct buffer *buffer, uint64_t size, uint64_t seed)
{
    uint64_t block[BLOCK_WORDS];
    uint8_t copy[BLOCK_BYTES];
    uint64_t wrong = 0;
    for (uint64_t left = (size + BLOCK_BYTES - 1) / BLOCK_BYTES; left--;) {
        size_t length = pattern_block(block, left * BLOCK_BYTES, size, seed);
        const uint8_t *found = buffer->bytes + left * BLOCK_BYTES;
        if (buffer->context) {
            require(!SIMGPU(cuCtxSetCurrent)(buffer->context) &&
                        !SIMGPU(cuMemcpyDtoH_v2)(copy, (CUdeviceptr)found, length),
                    "copy from the GPU");
            found = copy;
        }
        if (memcmp(found, block, length) != 0)
            for (size_t i = 0; i < length; i++)
                wrong += found[i] != ((uint8_t *)block)[i];
    }
    return wrong;
}

#endif
