/* Memory on the first simulated GPU. */
#ifndef PLAIT_TESTS_UNIT_GPU_MEMORY_H
#define PLAIT_TESTS_UNIT_GPU_MEMORY_H

#include "simgpu/simgpu.h"
#include "unit/check.h"

#include <plait/plait.h>

/* Its context stays current on the calling thread. */
static inline CUdeviceptr gpu_memory_allocate(size_t size)
{
    CUcontext context;
    CUdeviceptr memory;
    SIMGPU(simgpu_set_delay)(0);
    CHECK(!SIMGPU(cuInit)(0) && !SIMGPU(cuDevicePrimaryCtxRetain)(&context, 0) &&
          !SIMGPU(cuCtxSetCurrent)(context) && !SIMGPU(cuMemAlloc_v2)(&memory, size));
    return memory;
}

static inline plait_region *gpu_memory_register(plait_agent *agent, CUdeviceptr memory, size_t size)
{
    plait_region_options options = PLAIT_INIT(plait_region_options, .memory = PLAIT_MEMORY_CUDA);
    plait_region *region;
    CHECK(!plait_register(agent, (void *)(uintptr_t)memory, size, &options, &region));
    return region;
}

#endif
