/* Host or GPU memory for the programs that take either. Any failure ends the program. */
#ifndef BENCH_BUFFERS_H
#define BENCH_BUFFERS_H

#include "support.h"

/* Each returns a CUresult. Device addresses are 64-bit integers, passed as pointers are. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, unsigned)                                                                            \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuMemAlloc_v2, uint8_t **, size_t)                                                           \
    X(cuMemHostAlloc, uint8_t **, size_t, unsigned)                                                \
    X(cuMemcpyHtoDAsync_v2, uint8_t *, const void *, size_t, void *)                               \
    X(cuMemcpyDtoHAsync_v2, void *, const uint8_t *, size_t, void *)                               \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamSynchronize, void *)                                                                 \
    X(cuEventCreate, void **, unsigned)                                                            \
    X(cuEventRecord, void *, void *)                                                               \
    X(cuEventSynchronize, void *)

/* Usable once a GPU buffer has been made. */
extern struct cuda_driver {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    CUDA_FUNCTIONS(DECLARE)
#undef DECLARE
    void *context;
} cuda;

#define CUDA(function, ...) require_cuda(cuda.function(__VA_ARGS__), #function)
void require_cuda(int result, const char *function);

struct buffer {
    plait_memory memory;
    uint8_t *start;
    uint64_t size;
};

/* "host" or "cuda". */
plait_memory parse_memory(const char *name);
/* Each 64-bit word is its position plus `salt`. Fork first: CUDA does not survive it. */
struct buffer buffer_create(plait_memory memory, uint64_t size, uint64_t salt);
void buffer_fill(const struct buffer *buffer, uint64_t salt);
bool buffer_has_pattern(const struct buffer *buffer, uint64_t salt);

#endif
