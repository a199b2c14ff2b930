/* Stands in for a NIC that reads and writes GPU memory, with synchronous copies. */
#include "internal.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Each receive's share of the bounce buffer, with room for gaps between its fragments. */
    AREA = CHUNK + 32 * MOST_FRAGMENTS,
    POISON = 0xdb,
};

struct entry {
    uint32_t offset, length;
    uint64_t position;
};

struct lists {
    struct entry entries[POOL][MOST_FRAGMENTS];
    uint64_t counts[POOL];
};

struct pinned {
    struct lists lists;
    char staging[CHUNK], area[AREA];
};

struct gpu_side {
    CUcontext context;
    struct pinned *host;
    CUdeviceptr bounce, queue;
    uint64_t counts[POOL];
    unsigned seed;
};

static void *driver_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

#define DRIVER(function) ((__typeof__(&(function)))driver_symbol(#function))
#define CALL(function, ...) REQUIRE(!DRIVER(function)(__VA_ARGS__), #function " failed")
#define CALL_IN(gpu, ...)                                                                          \
    (CALL(cuCtxPushCurrent_v2, (gpu)->context), CALL(__VA_ARGS__),                                 \
     CALL(cuCtxPopCurrent_v2, &(CUcontext){NULL}))

static CUcontext current_context(void)
{
    CUcontext context = NULL;
    return DRIVER(cuCtxGetCurrent) && !DRIVER(cuCtxGetCurrent)(&context) ? context : NULL;
}

struct gpu_side *gpu_open(struct device_handle *handle)
{
    if (!current_context())
        return NULL;
    struct gpu_side *gpu = calloc(1, sizeof *gpu);
    gpu->context = current_context();
    CALL(cuMemHostAlloc, (void **)&gpu->host, sizeof *gpu->host, 3);
    if (!handle)
        return gpu;
    CALL(cuMemAlloc_v2, &gpu->bounce, (size_t)POOL * AREA);
    uint64_t queue[] = {(uintptr_t)&gpu->host->lists, gpu->bounce, UINT64_MAX};
    CALL(cuMemAlloc_v2, &gpu->queue, sizeof queue);
    memcpy(gpu->host->area, queue, sizeof queue);
    CALL(cuMemcpyHtoD_v2, gpu->queue, gpu->host->area, sizeof queue);
    *handle = (struct device_handle){1, 7, gpu->queue, sizeof queue, 1};
    return gpu;
}

void gpu_close(struct gpu_side *gpu)
{
    if (!gpu)
        return;
    if (gpu->bounce) {
        CALL_IN(gpu, cuMemFree_v2, gpu->bounce);
        CALL_IN(gpu, cuMemFree_v2, gpu->queue);
    }
    CALL_IN(gpu, cuMemFreeHost, gpu->host);
    free(gpu);
}

void gpu_require_current(const struct gpu_side *gpu)
{
    REQUIRE(current_context() == gpu->context, "regMr with another GPU current than the comm's");
}

char *gpu_staging(struct gpu_side *gpu)
{
    return gpu->host->staging;
}

void gpu_fetch(struct gpu_side *gpu, const void *data, size_t size)
{
    CALL_IN(gpu, cuMemcpyDtoH_v2, gpu->host->staging, (uintptr_t)data, size);
}

static uint32_t below(struct gpu_side *gpu, uint32_t bound)
{
    return (uint32_t)rand_r(&gpu->seed) % bound;
}

/* Pages, packets, or crumbs of any size, and in any order. */
static uint32_t cut(struct gpu_side *gpu, struct entry *entries, uint32_t size)
{
    static const uint32_t usual[] = {4096, 1448, 0, 256};
    uint32_t each = usual[below(gpu, 4)];
    uint32_t count = 0;
    for (uint32_t at = 0; at < size; at += entries[count++].length) {
        uint32_t length = each ? each : 1 + below(gpu, 3000);
        bool last = length > size - at || count == MOST_FRAGMENTS - 1;
        entries[count] = (struct entry){0, last ? size - at : length, at};
    }
    for (uint32_t i = count; i > 1; i--) {
        struct entry *other = &entries[below(gpu, i)];
        struct entry held = entries[i - 1];
        entries[i - 1] = *other;
        *other = held;
    }
    return count;
}

void gpu_deliver(struct gpu_side *gpu, uint64_t number, uint32_t size)
{
    uint32_t slot = number % POOL;
    struct entry *entries = gpu->host->lists.entries[slot];
    uint32_t count = cut(gpu, entries, size);
    uint32_t used = 0;
    uint32_t most_gap = below(gpu, 2) ? 32 : 1;
    for (uint32_t i = 0; i < count; used += entries[i++].length) {
        used += below(gpu, most_gap);
        memcpy(gpu->host->area + used, gpu->host->staging + entries[i].position, entries[i].length);
        entries[i].offset = slot * AREA + used;
    }
    CALL_IN(gpu, cuMemcpyHtoD_v2, gpu->bounce + (size_t)slot * AREA, gpu->host->area, used);
    if (count > 1 && fault_strikes(FRAGMENTS_OVERLAP))
        entries[0].position = entries[1].position;
    if (fault_strikes(FRAGMENT_OUTSIDE))
        entries[0].offset = UINT32_MAX - 8;
    gpu->host->lists.counts[slot] = 0;
    gpu->counts[slot] = count;
}

void gpu_publish(struct gpu_side *gpu, uint64_t number)
{
    gpu->host->lists.counts[number % POOL] = gpu->counts[number % POOL];
}

void gpu_poison(struct gpu_side *gpu, uint64_t number)
{
    memset(gpu->host->lists.entries[number % POOL], POISON, sizeof *gpu->host->lists.entries);
    memset(gpu->host->area, POISON, AREA);
    CALL_IN(gpu, cuMemcpyHtoD_v2, gpu->bounce + number % POOL * AREA, gpu->host->area, AREA);
}
