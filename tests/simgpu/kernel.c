/* Modules, and the copy kernel in C. */
#include "internal.h"

#include "codec/delta/launch.h"
#include "memory/cuda/codec_task.h"

#include <inttypes.h>
#include <string.h>

#define FATBIN_MAGIC 0xba55ed50U

enum kernel {
    KERNEL_COPY,
    KERNEL_COMPRESS,
    KERNEL_DECOMPRESS,
    KERNEL_DELTA,
    KERNEL_COUNT
};

struct CUfunc_st {
    enum kernel kernel;
    CUcontext context;
};

struct CUmod_st {
    struct CUfunc_st kernels[KERNEL_COUNT];
};

struct launch {
    CUcontext context;
    CUdeviceptr tasks;
    uint32_t task_count;
    bool gather;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    struct CUmod_st loaded;
    CUcontext context;
    TRY(current_context(&context));
    for (enum kernel kernel = 0; kernel < KERNEL_COUNT; kernel++)
        loaded.kernels[kernel] = (struct CUfunc_st){kernel, context};
    if (!image || (uintptr_t)image % 8 != 0 || *(const uint32_t *)image != FATBIN_MAGIC)
        return CUDA_ERROR_INVALID_IMAGE;
    if (module_loads_fail())
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    *module = duplicate(&loaded, sizeof loaded);
    COUNT(module_loads, 1);
    COUNT(modules_open, 1);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    TRY(current_context(NULL));
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    free(module);
    COUNT(modules_open, -1);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    TRY(current_context(NULL));
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    static const char *const names[] = {COPY_KERNEL_NAME, COMPRESS_KERNEL_NAME,
                                        DECOMPRESS_KERNEL_NAME, DELTA_KERNEL_NAME};
    for (enum kernel kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        if (strcmp(name, names[kernel]) == 0) {
            *function = &module->kernels[kernel];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static void run_task(const struct launch *launch, struct copy_task task)
{
    uint64_t size = (uint64_t)task.length * task.count;
    if (size > COPY_TASK_MAX_BYTES)
        die("a copy task of %" PRIu64 " bytes exceeds COPY_TASK_MAX_BYTES", size);
    if (size == 0)
        return;
    unsigned char *packed = device_bytes(task.packed, size, launch->context);
    for (uint64_t piece = 0; piece < task.count; piece++, packed += task.length) {
        void *scattered =
            device_bytes(task.scattered + piece * task.stride, task.length, launch->context);
        if (launch->gather)
            memcpy(packed, scattered, task.length);
        else
            memcpy(scattered, packed, task.length);
    }
}

static void run_launch(const void *arguments, CUresult stream_error)
{
    (void)stream_error;
    const struct launch *launch = arguments;
    if (launch->task_count == 0)
        return;
    memory_freeze();
    const struct copy_task *tasks =
        device_bytes(launch->tasks, launch->task_count * sizeof *tasks, launch->context);
    /* Backwards, since a real GPU promises no order. */
    for (uint32_t i = launch->task_count; i-- > 0;)
        run_task(launch, tasks[i]);
    memory_thaw();
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    (void)shared_bytes;
    struct launch launch;
    TRY(current_context(NULL));
    TRY(cuStreamGetCtx(stream, &launch.context));
    if (!function || function->context != launch.context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (grid_x == 0 || !parameters || extra)
        return CUDA_ERROR_INVALID_VALUE;
    if (grid_z != 1 || block_y != 1 || block_z != 1)
        die("a kernel's grid has two dimensions at most, and its blocks one");
    COUNT(launches, 1);
    if (function->kernel == KERNEL_DELTA)
        return launch_delta_kernel(launch.context, grid_x, block_x, stream, parameters[0]);
    if (function->kernel != KERNEL_COPY)
        return launch_codec_kernel(function->kernel == KERNEL_COMPRESS, launch.context, grid_x,
                                   grid_y, block_x, stream, parameters);
    launch.tasks = *(const CUdeviceptr *)parameters[0];
    launch.task_count = *(const uint32_t *)parameters[1];
    launch.gather = *(const uint32_t *)parameters[2] != 0;

    if (grid_y != 1 || block_x != COPY_BLOCK_THREADS)
        die("the copy kernel needs a row of blocks, each a row of %d threads", COPY_BLOCK_THREADS);
    if ((uint64_t)grid_x * COPY_TASKS_PER_BLOCK < launch.task_count)
        die("%u blocks do not cover %" PRIu32 " copy tasks", grid_x, launch.task_count);
    if (launch.tasks % _Alignof(struct copy_task) != 0)
        die("the copy tasks at %#" PRIx64 " are misaligned", launch.tasks);
    return stream_submit(stream, WORK_LAUNCH, run_launch, &launch, sizeof launch);
}
