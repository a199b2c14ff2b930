/* What the copy kernel is told to do. Shared by the host code and the kernel. */
#ifndef PLAIT_MEMORY_CUDA_COPY_TASK_H
#define PLAIT_MEMORY_CUDA_COPY_TASK_H

#include <stdint.h>

/* plait_copy(const struct copy_task *tasks, uint32_t task_count, uint32_t gather): one warp for
 * each task. With `gather` it copies from the scattered side to the packed one, else back. */
#define COPY_KERNEL_NAME "plait_copy"

enum {
    COPY_BLOCK_THREADS = 256,
    COPY_TASKS_PER_BLOCK = COPY_BLOCK_THREADS / 32,
    /* Small enough that a launch is over in microseconds and gives the GPU back. */
    COPY_TASK_MAX_BYTES = 8192,
};

/* `count` pieces of `length` bytes: `stride` apart from `scattered`, back to back from `packed`.
 * Any alignment. */
struct copy_task {
    uint64_t scattered;
    uint64_t packed;
    uint64_t stride;
    uint32_t length;
    uint32_t count;
};

#endif
