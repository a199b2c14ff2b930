/* Ranges for Nsight Systems, in the NVTX domain "Plait". A profiler names its library in
 * NVTX_INJECTION64_PATH; without one, nothing is loaded and a range costs a test. Any thread. */
#ifndef PLAIT_BASE_NVTX_H
#define PLAIT_BASE_NVTX_H

#include <stdbool.h>
#include <stdint.h>

/* Zero when it was never started. */
struct nvtx_range {
    uint64_t id;
    bool open;
};

/* Lets a profiler attach, once in a process. Loading it can be slow, so posts do not. */
void nvtx_init(void);
/* Shows as "`what` `name`", such as "WRITE to decode", with the bytes as its payload. */
struct nvtx_range nvtx_start(const char *what, const char *name, uint64_t bytes);
void nvtx_end(struct nvtx_range range);

#endif
