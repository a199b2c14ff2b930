/* Finds out what a user's pointer points to. */
#include "memory/cuda/device.h"

#include <inttypes.h>

struct pointer_facts {
    unsigned memory_type, managed;
    int ordinal;
    cuda_context context;
    uint64_t range_start;
    size_t range_size;
};

static bool describe(uint64_t address, struct pointer_facts *facts)
{
    *facts = (struct pointer_facts){0};
    int attributes[] = {CUDA_POINTER_MEMORY_TYPE,    CUDA_POINTER_IS_MANAGED,
                        CUDA_POINTER_DEVICE_ORDINAL, CUDA_POINTER_CONTEXT,
                        CUDA_POINTER_RANGE_START,    CUDA_POINTER_RANGE_SIZE};
    void *values[] = {&facts->memory_type, &facts->managed,     &facts->ordinal,
                      &facts->context,     &facts->range_start, &facts->range_size};
    return cuda.pointer_attributes(COUNT_OF(attributes), attributes, values, address) == CUDA_OK &&
           facts->memory_type == CUDA_MEMORY_DEVICE;
}

bool is_gpu_memory(void *address)
{
    struct pointer_facts facts;
    return cuda_in_use() && describe((uintptr_t)address, &facts) && !facts.managed;
}

/* A reserved range, such as one of PyTorch's expandable segments, may be mapped only in parts. */
static plait_status check_mapped(uint64_t address, uint64_t end, struct error *error)
{
    while (address < end) {
        uint64_t start = 0;
        size_t size = 0;
        if (cuda.address_range(&start, &size, address) != CUDA_OK || start + size <= address)
            return fail(error, PLAIT_ERR_INVALID, "no GPU memory is mapped at 0x%" PRIx64, address);
        address = start + size;
    }
    return PLAIT_OK;
}

plait_status gpus_adopt_memory(struct gpus *gpus, void *address, uint64_t size, struct gpu **gpu,
                               int *device, struct error *error)
{
    uint64_t start = (uintptr_t)address;
    struct pointer_facts facts;
    if (cuda_load(error))
        return error->status;
    if (!describe(start, &facts))
        return fail(error, PLAIT_ERR_INVALID,
                    "%p is not GPU memory; register host memory as PLAIT_MEMORY_HOST", address);
    if (start + size > facts.range_start + facts.range_size)
        return fail(error, PLAIT_ERR_INVALID,
                    "%" PRIu64 " bytes at %p run past the end of their GPU allocation", size,
                    address);
    if (gpus_find(gpus, facts.ordinal, gpu, error))
        return error->status;
    if (facts.context && facts.context != (*gpu)->context)
        return fail(error, PLAIT_ERR_INVALID,
                    "%p was not allocated in the GPU's primary context, which Plait uses", address);
    int mode = 0;
    if (gpu_enter((*gpu)->context, &mode, error))
        return error->status;
    plait_status status = check_mapped(start, start + size, error);
    if (!status)
        status = gpus_add_staging(gpus, *gpu, error);
    gpu_leave(mode);
    *device = facts.ordinal;
    return status;
}
