#include "memory/cuda/copies.h"

void copies_begin(struct copies *copies, enum direction direction, cuda_stream stream)
{
    copies->direction = direction;
    copies->stream = stream;
    copies->result = CUDA_OK;
    copies->count = 0;
}

void copies_add(struct copies *copies, const uint8_t *host, uint64_t device, size_t bytes,
                struct error *error)
{
    if (copies->count == MAX_COPIES_IN_CALL)
        copies_start(copies);
    copies->host[copies->count] = (uintptr_t)host;
    copies->device[copies->count] = device;
    copies->errors[copies->count] = error;
    copies->sizes[copies->count++] = bytes;
}

static bool start_together(struct copies *copies)
{
    struct cuda_copy_attributes attributes = {.source_order = CUDA_COPY_IN_STREAM_ORDER,
                                              .flags = CUDA_COPY_BESIDE_KERNELS};
    bool out = copies->direction == FROM_GPU;
    size_t applies_from = 0;
    size_t failed = 0;
    return cuda.copy_many(out ? copies->host : copies->device, out ? copies->device : copies->host,
                          copies->sizes, copies->count, &attributes, &applies_from, 1, &failed,
                          copies->stream) == CUDA_OK;
}

static cuda_result start_one(const struct copies *copies, size_t i)
{
    void *host = (void *)(uintptr_t)copies->host[i]; // NOLINT(performance-no-int-to-ptr)
    return copies->direction == FROM_GPU
               ? cuda.copy_to_host(host, copies->device[i], copies->sizes[i], copies->stream)
               : cuda.copy_to_device(copies->device[i], host, copies->sizes[i], copies->stream);
}

cuda_result copies_start(struct copies *copies)
{
    /* Copying twice does no harm, so after a refusal each is tried alone to find the culprit. */
    bool started = copies->count > 1 && cuda.copy_many && start_together(copies);
    for (size_t i = 0; !started && i < copies->count; i++) {
        cuda_result result = start_one(copies, i);
        if (cuda_check(copies->errors[i], result, "start a staging copy"))
            copies->result = result;
    }
    copies->count = 0;
    return copies->result;
}
