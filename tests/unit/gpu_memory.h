/* Memory on the first simulated GPU. */
#ifndef PLAIT_TESTS_UNIT_GPU_MEMORY_H
#define PLAIT_TESTS_UNIT_GPU_MEMORY_H

#include "simgpu/simgpu.h"
#include "unit/check.h"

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

#endif
