#include "gpu.h"

#include <dlfcn.h>
#include <string.h>

enum {
    STREAM_NON_BLOCKING = 1
};

/* Each returns a CUresult. Device addresses are 64-bit integers, passed as pointers are. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorName, int, const char **)                                                          \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, uint8_t **, size_t)                                                           \
    X(cuMemFree_v2, uint8_t *)                                                                     \
    X(cuMemsetD8_v2, uint8_t *, uint8_t, size_t)                                                   \
    X(cuMemcpyHtoDAsync_v2, uint8_t *, const void *, size_t, void *)                               \
    X(cuMemcpyDtoHAsync_v2, void *, const uint8_t *, size_t, void *)                               \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamDestroy_v2, void *)                                                                  \
    X(cuStreamSynchronize, void *)

static struct {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    DRIVER_FUNCTIONS(DECLARE)
} driver;

static struct {
    int device;
    void *context;
    void *buffers;
    void *streams[GPU_BUFFERS];
    char name[128];
} gpu;

static bool driver_succeeded(int result, const char *function)
{
    if (result == 0)
        return true;
    const char *name = NULL;
    driver.cuGetErrorName(result, &name);
    return fail("%s failed with %s", function, name ? name : "an unknown error");
}

#define CALL(function, ...) driver_succeeded(driver.function(__VA_ARGS__), #function)

static bool load_driver(void)
{
#define LOCATE(name, ...) {#name, (void *)&driver.name},
    static const struct {
        const char *name;
        void *slot;
    } functions[] = {DRIVER_FUNCTIONS(LOCATE)};

    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail("%s", dlerror());
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        void *address = dlsym(library, functions[i].name);
        if (!address)
            return fail("the CUDA driver lacks %s", functions[i].name);
        memcpy(functions[i].slot, (const void *)&address, sizeof address);
    }
    return true;
}

bool gpu_open(void)
{
    if (gpu.context)
        return true;
    bool ok = load_driver() && CALL(cuInit, 0) && CALL(cuDeviceGet, &gpu.device, 0) &&
              CALL(cuDeviceGetName, gpu.name, sizeof gpu.name, gpu.device) &&
              CALL(cuDevicePrimaryCtxRetain, &gpu.context, gpu.device) &&
              CALL(cuCtxSetCurrent, gpu.context) &&
              CALL(cuMemHostAlloc, &gpu.buffers, GPU_BUFFERS * GPU_BUFFER_SIZE, 0);
    for (unsigned i = 0; ok && i < GPU_BUFFERS; i++)
        ok = CALL(cuStreamCreate, &gpu.streams[i], STREAM_NON_BLOCKING);
    if (ok)
        return true;
    gpu_close();
    return fail("no usable GPU: %s; check nvidia-smi, or choose host memory", failure());
}

void gpu_close(void)
{
    for (unsigned i = 0; i < GPU_BUFFERS && gpu.streams[i]; i++)
        driver.cuStreamDestroy_v2(gpu.streams[i]);
    if (gpu.buffers)
        driver.cuMemFreeHost(gpu.buffers);
    if (gpu.context)
        driver.cuDevicePrimaryCtxRelease_v2(gpu.device);
    memset(&gpu, 0, sizeof gpu);
}

const char *gpu_name(void)
{
    return gpu.name;
}

bool gpu_free_bytes(uint64_t *bytes)
{
    size_t total;
    return CALL(cuMemGetInfo_v2, bytes, &total);
}

bool gpu_allocate(uint64_t size, uint8_t **address)
{
    return CALL(cuMemAlloc_v2, address, size);
}

void gpu_free(uint8_t *address)
{
    driver.cuMemFree_v2(address);
}

bool gpu_set(uint8_t *address, uint8_t value, uint64_t size)
{
    return CALL(cuMemsetD8_v2, address, value, size) &&
           driver_succeeded(driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

uint8_t *gpu_buffer(unsigned buffer)
{
    return (uint8_t *)gpu.buffers + buffer * GPU_BUFFER_SIZE;
}

bool gpu_upload(unsigned buffer, uint8_t *address, size_t size)
{
    return CALL(cuCtxSetCurrent, gpu.context) &&
           CALL(cuMemcpyHtoDAsync_v2, address, gpu_buffer(buffer), size, gpu.streams[buffer]) &&
           CALL(cuStreamSynchronize, gpu.streams[buffer]);
}

bool gpu_download(unsigned buffer, const uint8_t *address, size_t size)
{
    return CALL(cuCtxSetCurrent, gpu.context) &&
           CALL(cuMemcpyDtoHAsync_v2, gpu_buffer(buffer), address, size, gpu.streams[buffer]) &&
           CALL(cuStreamSynchronize, gpu.streams[buffer]);
}
