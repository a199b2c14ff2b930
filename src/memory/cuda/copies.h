/* Collects copies between pinned memory and a GPU, to start many with one call to the driver. */
#ifndef PLAIT_MEMORY_CUDA_COPIES_H
#define PLAIT_MEMORY_CUDA_COPIES_H

#include "memory/cuda/driver.h"
#include "memory/staging.h"

enum {
    MAX_COPIES_IN_CALL = 128
};

struct copies {
    enum direction direction;
    cuda_stream stream;
    cuda_result result; /* the latest failure */
    size_t count;
    uint64_t host[MAX_COPIES_IN_CALL], device[MAX_COPIES_IN_CALL];
    size_t sizes[MAX_COPIES_IN_CALL];
    struct error *errors[MAX_COPIES_IN_CALL];
};

void copies_begin(struct copies *copies, enum direction direction, cuda_stream stream);
/* `error` is set if this copy cannot start. */
void copies_add(struct copies *copies, const uint8_t *host, uint64_t device, size_t bytes,
                struct error *error);
/* Starts those that have not started, in no order among themselves. More may be added after it. */
cuda_result copies_start(struct copies *copies);

#endif
