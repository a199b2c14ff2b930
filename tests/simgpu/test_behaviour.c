/* The simulated GPU must be as unforgiving as a real one, or tests that pass on it show little. */
#include "simgpu.h"

#include "../../src/memory/cuda/copy_task.h"

#include <errno.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#define CUDA(function, ...) assert_int_equal(SIMGPU(function)(__VA_ARGS__), CUDA_SUCCESS)

enum {
    SIZE = 4096,
    PATTERN = 0x5a
};

static const uint64_t FATBIN_HEADER = 0xba55ed50;

static CUcontext context;
static CUstream stream;
static CUevent event;
static CUdeviceptr device; /* SIZE bytes of PATTERN */
static unsigned char pinned[SIZE];

static int set_up(void **state)
{
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 1);
    CUDA(cuCtxPushCurrent_v2, context);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuEventCreate, &event, 0);
    CUDA(cuMemAlloc_v2, &device, SIZE);
    CUDA(cuMemsetD8_v2, device, PATTERN, SIZE);
    CUDA(cuStreamSynchronize, NULL);
    CUDA(cuMemHostRegister_v2, memset(pinned, 0, SIZE), SIZE, 0);
    return 0;
}

static int tear_down(void **state)
{
    SIMGPU(simgpu_set_delay)(SIMGPU_DEFAULT_DELAY_US);
    CUDA(cuMemFree_v2, device);
    CUDA(cuMemHostUnregister, pinned);
    CUDA(cuEventDestroy_v2, event);
    CUDA(cuStreamDestroy_v2, stream);
    CUDA(cuCtxPopCurrent_v2, NULL);
    CUDA(cuDevicePrimaryCtxRelease_v2, 1);
    struct simgpu_counters left = SIMGPU(simgpu_read_counters)();
    assert_int_equal(left.device_bytes + left.pinned_bytes + left.modules_open + left.streams_open +
                         left.events_open + left.queued_work + left.context_retains[1],
                     0);
    return 0;
}

static int signal_that_ends(void (*misdeed)(void))
{
    pid_t child = fork();
    if (child == 0) {
        /* cmocka and the sanitizers would catch the fault. */
        signal(SIGSEGV, SIG_DFL);
        signal(SIGABRT, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        misdeed();
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void touch_device_memory(void)
{
    *(volatile char *)device = 1;
}

static void copy_to_pageable_memory(void)
{
    char pageable[16];
    SIMGPU(cuMemcpyDtoHAsync_v2)(pageable, device, sizeof pageable, stream);
}

static void copy_past_the_allocation(void)
{
    SIMGPU(cuMemcpyDtoHAsync_v2)(pinned, device + 1, SIZE, stream);
}

static void device_memory_faults_for_the_cpu_and_the_kernel(void **state)
{
    assert_int_equal(signal_that_ends(touch_device_memory), SIGSEGV);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], (void *)device, 1), -1);
    assert_int_equal(errno, EFAULT);
    close(ends[0]);
    close(ends[1]);
}

static void careless_copies_abort(void **state)
{
    assert_int_equal(signal_that_ends(copy_to_pageable_memory), SIGABRT);
    assert_int_equal(signal_that_ends(copy_past_the_allocation), SIGABRT);
}

static void calls_need_a_current_context(void **state)
{
    CUdeviceptr address;
    CUDA(cuCtxSetCurrent, NULL);
    assert_int_equal(SIMGPU(cuMemAlloc_v2)(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
    assert_int_equal(SIMGPU(cuMemcpyDtoHAsync_v2)(pinned, device, 1, stream),
                     CUDA_ERROR_INVALID_CONTEXT);
    CUDA(cuCtxSetCurrent, context);
}

static void pointers_tell_their_memory_and_device(void **state)
{
    unsigned type;
    int ordinal;
    int attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&type, &ordinal};
    CUDA(cuPointerGetAttributes, 2, attributes, values, device + SIZE - 1);
    assert_int_equal(type, CU_MEMORYTYPE_DEVICE);
    assert_int_equal(ordinal, 1);
    CUDA(cuPointerGetAttributes, 2, attributes, values, (uintptr_t)pinned);
    assert_int_equal(type, CU_MEMORYTYPE_HOST);
    CUDA(cuPointerGetAttributes, 2, attributes, values, device + SIZE);
    assert_int_equal(type, 0);
}

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void a_copy_finishes_late(void **state)
{
    SIMGPU(simgpu_set_delay)(40000);
    int64_t start_us = now_us();
    CUDA(cuMemcpyDtoHAsync_v2, pinned, device, SIZE, stream);
    CUDA(cuStreamSynchronize, stream);
    assert_true(now_us() - start_us >= 20000);
    assert_int_equal(pinned[SIZE - 1], PATTERN);
}

static void a_held_copy_leaves_the_old_bytes(void **state)
{
    SIMGPU(simgpu_hold)();
    CUDA(cuMemcpyDtoHAsync_v2, pinned, device, SIZE, stream);
    CUDA(cuEventRecord, event, stream);
    assert_int_equal(SIMGPU(cuEventQuery)(event), CUDA_ERROR_NOT_READY);
    assert_int_equal(pinned[0], 0);
    SIMGPU(simgpu_release)();
    CUDA(cuEventSynchronize, event);
    assert_int_equal(pinned[0], PATTERN);
}

static void wait_at(void *gate)
{
    sem_wait(gate);
}

static void a_stuck_stream_holds_up_only_itself_and_the_default_stream(void **state)
{
    sem_t gate;
    CUstream stuck;
    sem_init(&gate, 0, 0);
    CUDA(cuStreamCreate, &stuck, 0);
    CUDA(cuLaunchHostFunc, stuck, wait_at, &gate);
    CUDA(cuMemsetD8Async, device, 1, SIZE, stuck);
    CUDA(cuEventRecord, event, NULL);
    CUDA(cuStreamDestroy_v2, stuck);

    CUDA(cuMemcpyDtoHAsync_v2, pinned, device, SIZE, stream);
    CUDA(cuStreamSynchronize, stream);
    assert_int_equal(pinned[0], PATTERN);
    assert_int_equal(SIMGPU(cuEventQuery)(event), CUDA_ERROR_NOT_READY);

    sem_post(&gate);
    CUDA(cuMemcpyDtoH_v2, pinned, device, SIZE);
    assert_int_equal(pinned[0], 1);
    CUDA(cuEventQuery, event);
    sem_destroy(&gate);
}

static void the_chosen_copy_fails_and_no_other(void **state)
{
    SIMGPU(simgpu_fail)(SIMGPU_COPY, 1, SIMGPU_AT_SUBMISSION);
    assert_int_equal(SIMGPU(cuMemcpyDtoHAsync_v2)(pinned, device, 1, stream),
                     CUDA_ERROR_LAUNCH_FAILED);

    SIMGPU(simgpu_fail)(SIMGPU_COPY, 2, SIMGPU_LATE);
    for (int i = 0; i < 3; i++) {
        CUDA(cuMemcpyDtoHAsync_v2, pinned + i, device, 1, stream);
        CUDA(cuEventRecord, event, stream);
        assert_int_equal(SIMGPU(cuEventSynchronize)(event),
                         i == 1 ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS);
        assert_int_equal(pinned[i], i == 1 ? 0 : PATTERN);
    }
}

static void the_kernel_gathers_and_scatters(void **state)
{
    CUmodule module;
    CUfunction kernel;
    SIMGPU(simgpu_fail_module_loads)(true);
    assert_int_equal(SIMGPU(cuModuleLoadData)(&module, &FATBIN_HEADER),
                     CUDA_ERROR_NO_BINARY_FOR_GPU);
    SIMGPU(simgpu_fail_module_loads)(false);
    CUDA(cuModuleLoadData, &module, &FATBIN_HEADER);
    CUDA(cuModuleGetFunction, &kernel, module, COPY_KERNEL_NAME);

    const struct copy_task tasks[] = {
        {.scattered = device + 1, .packed = device + 100, .stride = 3, .length = 2, .count = 2},
        {.scattered = device + 8, .packed = device + 100, .stride = 2, .length = 1, .count = 4},
    };
    CUDA(cuMemcpyHtoD_v2, device, "abcdefgh.......", 15);
    CUDA(cuMemcpyHtoD_v2, device + 1024, tasks, sizeof tasks);
    for (uint32_t i = 0; i < 2; i++) {
        CUdeviceptr task = device + 1024 + i * sizeof *tasks;
        uint32_t count = 1, gather = i == 0;
        void *parameters[] = {&task, &count, &gather};
        CUDA(cuLaunchKernel, kernel, 1, 1, 1, COPY_BLOCK_THREADS, 1, 1, 0, stream, parameters,
             NULL);
    }
    CUDA(cuMemcpyDtoHAsync_v2, pinned, device, SIZE, stream);
    CUDA(cuStreamSynchronize, stream);
    assert_memory_equal(pinned + 100, "bcef", 4);
    assert_memory_equal(pinned, "abcdefghb.c.e.f", 15);
    CUDA(cuModuleUnload, module);
}

static void loading_the_driver_by_name_finds_the_simulated_one(void **state)
{
    assert_ptr_equal(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"), simgpu_symbol("cuInit"));
}

#define GPU_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        GPU_TEST(device_memory_faults_for_the_cpu_and_the_kernel),
        GPU_TEST(careless_copies_abort),
        GPU_TEST(calls_need_a_current_context),
        GPU_TEST(pointers_tell_their_memory_and_device),
        GPU_TEST(a_copy_finishes_late),
        GPU_TEST(a_held_copy_leaves_the_old_bytes),
        GPU_TEST(a_stuck_stream_holds_up_only_itself_and_the_default_stream),
        GPU_TEST(the_chosen_copy_fails_and_no_other),
        GPU_TEST(the_kernel_gathers_and_scatters),
        GPU_TEST(loading_the_driver_by_name_finds_the_simulated_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
