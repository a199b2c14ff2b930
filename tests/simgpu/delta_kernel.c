/* The delta kernel, by way of the CPU's code. */
#include "internal.h"

#include "codec/delta/launch.h"
#include "codec/delta/slab.h"

#include <string.h>

struct launch {
    CUcontext context;
    struct delta_launch what;
    uint64_t slab_count;
};

static void *item(const struct launch *launch, uint64_t array, uint64_t index, size_t size)
{
    return device_bytes(array + index * size, size, launch->context);
}

/* The spans, at the addresses where their bytes really are. */
static plait_span *host_spans(const struct launch *launch)
{
    plait_span *spans = calloc(launch->what.span_count + 1, sizeof *spans);
    if (!spans)
        die("out of memory");
    for (uint64_t i = 0; i < launch->what.span_count; i++) {
        plait_span span = *(plait_span *)item(launch, launch->what.spans, i, sizeof span);
        int64_t reach = span.stride * (int64_t)(span.count - 1);
        uint64_t below = reach < 0 ? (uint64_t)-reach : 0;
        uint64_t size = (uint64_t)llabs(reach) + span.length * (span.flags ? 2 : 1);
        span.address = (uintptr_t)device_bytes(span.address - below, size, launch->context) + below;
        spans[i] = span;
    }
    return spans;
}

static uint32_t *changes_of(const struct launch *launch, uint64_t i, size_t *count)
{
    uint64_t first = *(uint64_t *)item(launch, launch->what.starts, i, sizeof first);
    *count = *(uint64_t *)item(launch, launch->what.starts, i + 1, sizeof first) - first;
    return device_bytes(launch->what.changes + 4 * first, 4 * *count, launch->context);
}

static void run_slab(const struct launch *launch, struct slab slab, uint64_t i, uint8_t *scratch)
{
    uint64_t step = launch->what.step;
    size_t count = 0;
    if (step == DELTA_APPLY) {
        const uint32_t *changes = changes_of(launch, i, &count);
        slab_apply(&slab, changes, count);
        return;
    }
    uint8_t *window = NULL;
    if (step != DELTA_DIGEST)
        window = item(launch, launch->what.window, i, SLAB_BYTES);
    if (step == DELTA_LOAD) {
        slab_write(slab, window);
        return;
    }
    const uint8_t *bytes = slab_read(slab, 0, scratch);
    uint32_t *found = (void *)(scratch + SLAB_BYTES);
    struct slab_result result = {.digest = slab_digest(bytes)};
    if (step == DELTA_SAVE)
        memcpy(window, bytes, SLAB_BYTES);
    else if (window)
        result.change_count = slab_find_changes(bytes, window, found);
    if (step == DELTA_LIST) {
        uint32_t *changes = changes_of(launch, i, &count);
        memcpy(changes, found, 4 * count);
    } else {
        *(struct slab_result *)item(launch, launch->what.results, i, sizeof result) = result;
    }
}

static void run_launch(const void *arguments, CUresult stream_error)
{
    (void)stream_error;
    const struct launch *launch = arguments;
    if (launch->what.step == DELTA_NOTHING)
        return;
    uint8_t *scratch = malloc((size_t)3 * SLAB_BYTES);
    if (!scratch)
        die("out of memory");
    memory_freeze();
    plait_span *spans = host_spans(launch);
    for (uint64_t i = launch->slab_count; i-- > 0;)
        run_slab(launch, slab_at(spans, launch->what.span_count, launch->what.first + i), i,
                 scratch);
    memory_thaw();
    free(spans);
    free(scratch);
}

CUresult launch_delta_kernel(CUcontext context, unsigned grid_x, unsigned block_x, CUstream stream,
                             const void *parameter)
{
    struct launch launch = {context, *(const struct delta_launch *)parameter, grid_x};
    if (block_x != DELTA_BLOCK_THREADS)
        die("the delta kernel needs blocks of %d threads", DELTA_BLOCK_THREADS);
    return stream_submit(stream, WORK_LAUNCH, run_launch, &launch, sizeof launch);
}
