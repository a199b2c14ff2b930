#include "channel/ncclnet/unpack.h"

#include "memory/cuda/driver.h"

#include <inttypes.h>
#include <string.h>

/* What the handle points to, on the GPU. The lists are mapped at one address for both. */
struct device_queue {
    const struct unpack_lists *lists;
    uint64_t bounce, head;
};

_Static_assert(sizeof(struct unpack_lists) == 524416, "NCCL's layout");

static plait_status fetch(struct device_queue *to, uint64_t from, struct error *error)
{
    cuda_stream stream = NULL;
    cuda_result result = cuda.stream_create(&stream, CUDA_STREAM_NON_BLOCKING, 0);
    if (!result)
        result = cuda.copy_to_host(to, from, sizeof *to, stream);
    if (!result)
        result = cuda.stream_synchronize(stream);
    if (stream)
        cuda.stream_destroy(stream);
    return cuda_check(error, result, "read the plugin's device handle");
}

plait_status unpack_queue_open(struct unpack_queue *queue,
                               const struct plugin_device_handle *handle, void *pinned,
                               struct error *error)
{
    struct device_queue *given = pinned;
    if (!handle->address || handle->size < sizeof *given)
        return fail(error, PLAIT_ERR_DEVICE, "the plugin's accept gave no device handle");
    if (fetch(given, handle->address, error))
        return error->status;
    uint64_t start = 0;
    size_t size = 0;
    if (!given->lists || cuda.address_range(&start, &size, given->bounce))
        return fail(error, PLAIT_ERR_DEVICE,
                    "the plugin has no bounce buffer on this GPU; is its receive manager running?");
    *queue = (struct unpack_queue){given->lists, given->bounce, start + size - given->bounce};
    return PLAIT_OK;
}

/* By position, which is below 2^20. qsort() would take longer than the GPU does to place them. */
static void sort(struct fragment *fragments, uint32_t count)
{
    enum {
        BITS = 5,
        BUCKETS = 1 << BITS,
        PASSES = 4
    };
    _Static_assert(SLOT_BYTES <= 1 << BITS * PASSES && PASSES % 2 == 0, "it ends where it began");
    struct fragment spare[MAX_FRAGMENTS];
    struct fragment *from = fragments;
    struct fragment *to = spare;
    for (unsigned shift = 0; shift < BITS * PASSES; shift += BITS) {
        uint32_t starts[BUCKETS + 1] = {0};
        for (uint32_t i = 0; i < count; i++)
            starts[(from[i].position >> shift) % BUCKETS + 1]++;
        for (unsigned bucket = 1; bucket < BUCKETS; bucket++)
            starts[bucket] += starts[bucket - 1];
        for (uint32_t i = 0; i < count; i++)
            to[starts[(from[i].position >> shift) % BUCKETS]++] = from[i];
        struct fragment *sorted = to;
        to = from;
        from = sorted;
    }
}

static bool covers(const struct fragment *fragments, uint32_t count, uint32_t bytes)
{
    uint64_t position = 0;
    for (uint32_t i = 0; i < count; position += fragments[i++].length)
        if (fragments[i].position != position)
            return false;
    return position == bytes;
}

plait_status unpack_queue_read(const struct unpack_queue *queue, uint64_t number, uint32_t bytes,
                               struct fragment *fragments, uint32_t *count, struct error *error)
{
    uint64_t listed = queue->lists->counts[number % UNPACK_DEPTH];
    if (listed > MAX_FRAGMENTS)
        return fail(error, PLAIT_ERR_PROTOCOL, "the plugin lists %" PRIu64 " fragments", listed);
    *count = 0;
    for (uint32_t i = 0; i < listed; i++) {
        struct fragment fragment = queue->lists->fragments[number % UNPACK_DEPTH][i];
        if ((uint64_t)fragment.offset + fragment.length > queue->bounce_bytes)
            return fail(error, PLAIT_ERR_PROTOCOL,
                        "the plugin lists a fragment outside its bounce buffer");
        if (fragment.length)
            fragments[(*count)++] = fragment;
    }
    if (covers(fragments, *count, bytes))
        return PLAIT_OK;
    sort(fragments, *count);
    if (covers(fragments, *count, bytes))
        return PLAIT_OK;
    return fail(error, PLAIT_ERR_PROTOCOL,
                "the plugin's %u fragments do not cover the %u bytes announced exactly once",
                *count, bytes);
}
