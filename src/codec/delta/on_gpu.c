#include "codec/delta/job.h"
#include "codec/delta/workspace.h"

#include <stdlib.h>

/* The slabs of one launch. */
struct batch {
    struct slab_job *job;
    plait_workspace *workspace;
    uint64_t first, count; /* among the job's */
    struct delta_launch launch;
    bool out_of_memory;
    struct slab_result results[LAUNCH_SLABS];
    uint64_t starts[LAUNCH_SLABS + 1];
};

/* Takes as many slabs as the buffers have room for, and returns their first span. */
static const plait_span *size_batch(struct batch *batch)
{
    const struct slab_job *job = batch->job;
    const plait_slabs *slabs = &job->slabs;
    uint64_t most = WINDOW_SLABS;
    if (job->step == DELTA_DIGEST || job->step == DELTA_APPLY)
        most = LAUNCH_SLABS;
    batch->launch.first = slabs->first + batch->first;
    const plait_span *first = slab_at(slabs->spans, slabs->span_count, batch->launch.first).first;
    for (batch->count = min_u64(most, slabs->count - batch->first);; batch->count /= 2) {
        struct slab last =
            slab_at(slabs->spans, slabs->span_count, batch->launch.first + batch->count - 1);
        batch->launch.span_count = (uint64_t)(last.end - first);
        uint64_t changes = 0;
        if (job->delta)
            changes =
                job->delta->starts[batch->first + batch->count] - job->delta->starts[batch->first];
        if (batch->launch.span_count <= WINDOW_SPANS && changes <= WINDOW_CHANGES)
            return first;
    }
}

static uint8_t *snapshot_of(const struct batch *batch)
{
    return (uint8_t *)batch->job->slabs.snapshot + batch->first * SLAB_BYTES;
}

static cuda_result upload_starts(struct batch *batch)
{
    return workspace_upload(batch->workspace, batch->launch.starts, batch->starts,
                            (batch->count + 1) * sizeof *batch->starts, false);
}

static cuda_result upload_changes(struct batch *batch)
{
    const plait_delta *delta = batch->job->delta;
    const uint64_t *starts = delta->starts + batch->first;
    for (uint64_t i = 0; i <= batch->count; i++)
        batch->starts[i] = starts[i] - starts[0];
    cuda_result result = upload_starts(batch);
    if (result)
        return result;
    return workspace_upload(batch->workspace, batch->launch.changes, delta->changes + starts[0],
                            batch->starts[batch->count] * sizeof *delta->changes, false);
}

static cuda_result take_digests(struct batch *batch)
{
    cuda_result result = workspace_download(batch->workspace, batch->results, batch->launch.results,
                                            batch->count * sizeof *batch->results, false);
    for (uint64_t i = 0; i < batch->count && !result; i++)
        batch->job->slabs.digests[batch->first + i] = batch->results[i].digest;
    return result;
}

/* Now that they are counted, each slab's changes have a place. */
static cuda_result take_changes(struct batch *batch)
{
    struct slab_job *job = batch->job;
    batch->starts[0] = 0;
    for (uint64_t i = 0; i < batch->count; i++) {
        job->counts[batch->first + i] = (uint32_t)batch->results[i].change_count;
        batch->starts[i + 1] = batch->starts[i] + batch->results[i].change_count;
    }
    uint64_t total = batch->starts[batch->count];
    batch->out_of_memory = !job_reserve_changes(job, total);
    if (!total || batch->out_of_memory)
        return CUDA_OK;
    struct delta_launch listing = batch->launch;
    listing.step = DELTA_LIST;
    cuda_result result = upload_starts(batch);
    if (!result)
        result = workspace_launch(batch->workspace, listing, batch->count);
    if (!result)
        result = workspace_download(batch->workspace, job->found + job->found_count,
                                    listing.changes, total * sizeof *job->found, false);
    job->found_count += total;
    return result;
}

static cuda_result run_batch(struct batch *batch)
{
    enum delta_step step = batch->job->step;
    bool pinned = batch->job->slabs.pinned;
    const plait_span *spans = size_batch(batch);
    size_t window_bytes = batch->count * SLAB_BYTES;
    cuda_result result = workspace_upload(batch->workspace, batch->launch.spans, spans,
                                          batch->launch.span_count * sizeof *spans, false);
    if (!result && (step == DELTA_COUNT || step == DELTA_LOAD))
        result = workspace_upload(batch->workspace, batch->launch.window, snapshot_of(batch),
                                  window_bytes, pinned);
    if (!result && step == DELTA_APPLY)
        result = upload_changes(batch);
    if (!result)
        result = workspace_launch(batch->workspace, batch->launch, batch->count);
    if (!result && step == DELTA_SAVE)
        result = workspace_download(batch->workspace, snapshot_of(batch), batch->launch.window,
                                    window_bytes, pinned);
    if (!result && step != DELTA_LOAD && step != DELTA_APPLY)
        result = take_digests(batch);
    if (!result && step == DELTA_COUNT)
        result = take_changes(batch);
    return result;
}

plait_status job_run_on_gpu(struct slab_job *job, struct error *error)
{
    plait_workspace *workspace = job->slabs.workspace;
    struct batch *batch = calloc(1, sizeof *batch);
    if (!batch)
        return fail_no_memory(error);
    batch->job = job;
    batch->workspace = workspace;
    batch->launch = workspace->buffers;
    batch->launch.step = job->step;
    plait_status status = workspace_enter(workspace, error);
    if (!status) {
        cuda_result result = CUDA_OK;
        while (batch->first < job->slabs.count && !result && !batch->out_of_memory) {
            result = run_batch(batch);
            batch->first += batch->count;
        }
        status = workspace_leave(workspace, result, error);
    }
    if (batch->out_of_memory)
        status = fail_no_memory(error);
    free(batch);
    return status;
}
