/* The API's calls on slabs: each checks its arguments, and makes a job of them. */
#include "codec/delta/job.h"

#include "base/options.h"
#include "base/util.h"
#include "codec/delta/slab.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_SNAPSHOT_BYTES (UINT64_C(1) << 48)

bool job_reserve_changes(struct slab_job *job, size_t more)
{
    if (job->found && job->found_count + more <= job->found_room)
        return true;
    size_t room = 2 * job->found_count + more + 1;
    uint32_t *grown = reallocarray(job->found, room, sizeof *grown);
    if (!grown)
        return false;
    job->found = grown;
    job->found_room = room;
    return true;
}

static plait_status check_span(const plait_span *span, uint64_t previous_end, bool writes,
                               struct error *error)
{
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(span->length, span->count, &bytes) || !bytes ||
        bytes > MAX_SNAPSHOT_BYTES || span->offset > MAX_SNAPSHOT_BYTES)
        return fail(error, PLAIT_ERR_RANGE, "a span is empty, or ends past 2^48 bytes");
    if (span->offset < previous_end)
        return fail(error, PLAIT_ERR_INVALID, "spans overlap, or are not in the snapshot's order");
    if (span->flags & ~(uint64_t)PLAIT_SPAN_CAST)
        return fail(error, PLAIT_ERR_INVALID, "a span has an unknown flag");
    if (span->flags && writes)
        return fail(error, PLAIT_ERR_INVALID, "a span that casts cannot be written or cut");
    if (span->flags &&
        ((span->offset | span->length) % 2 || (span->address | (uint64_t)span->stride) % 4))
        return fail(error, PLAIT_ERR_INVALID, "a span that casts is not aligned to its values");
    return PLAIT_OK;
}

/* Only the spans that touch the slabs are kept and checked, so that a call costs what it covers. */
static plait_status read_slabs(struct slab_job *job, const plait_slabs *given, struct error *error)
{
    plait_slabs *slabs = &job->slabs;
    if (options_read(slabs, sizeof *slabs, given, error))
        return error->status;
    if (slabs->first > MAX_SNAPSHOT_BYTES / SLAB_BYTES ||
        slabs->count > MAX_SNAPSHOT_BYTES / SLAB_BYTES)
        return fail(error, PLAIT_ERR_LIMIT, "a snapshot has at most 2^48 bytes");
    static const plait_span none;
    if (!slabs->spans && slabs->span_count)
        return fail(error, PLAIT_ERR_INVALID, "the slabs have a count of spans, but no spans");
    if (!slabs->spans)
        slabs->spans = &none;
    const plait_span *end = slabs->spans + slabs->span_count;
    const plait_span *span = span_after(slabs->spans, end, slabs->first * SLAB_BYTES);
    bool writes = job->step == DELTA_LOAD || job->step == DELTA_APPLY || job->source;
    uint64_t previous_end = 0;
    slabs->spans = span;
    for (; span < end && span->offset < (slabs->first + slabs->count) * SLAB_BYTES; span++) {
        if (check_span(span, previous_end, writes, error))
            return error->status;
        previous_end = span_end(span);
    }
    slabs->span_count = (size_t)(span - slabs->spans);
    return PLAIT_OK;
}

static plait_status check_delta(const plait_delta *delta, uint64_t first, uint64_t count,
                                struct error *error)
{
    if (!delta->starts || !delta->changes)
        return fail(error, PLAIT_ERR_INVALID, "a delta needs its starts and its changes");
    for (uint64_t i = first; i < first + count; i++) {
        uint64_t start = delta->starts[i];
        uint64_t end = delta->starts[i + 1];
        if (start > end || end > delta->change_count || end - start > SLAB_VALUES)
            return fail(error, PLAIT_ERR_PROTOCOL,
                        "a delta gives a slab changes that it does not have, or too many");
    }
    return PLAIT_OK;
}

/* The spans may come from a peer. */
static plait_status check_cut(const struct slab_job *job, uint64_t source_slabs,
                              struct error *error)
{
    uint64_t size = source_slabs * SLAB_BYTES;
    for (size_t i = 0; i < job->slabs.span_count; i++) {
        const plait_span *span = &job->slabs.spans[i];
        uint64_t reach = 0;
        if (span->stride < 0 || __builtin_mul_overflow(span->count - 1, span->stride, &reach) ||
            span->address > size || reach > size || span->address + reach + span->length > size)
            return fail(error, PLAIT_ERR_RANGE,
                        "a span lies outside the %" PRIu64 " bytes that it is cut from", size);
    }
    return job->delta ? check_delta(job->delta, 0, source_slabs, error) : PLAIT_OK;
}

static plait_status run(struct slab_job *job, uint32_t **changes)
{
    plait_status status = PLAIT_OK;
    if (changes && !job_reserve_changes(job, 0))
        status = fail_no_memory(last_error());
    else if (job->slabs.workspace)
        status = job_run_on_gpu(job, last_error());
    else
        status = job_run_on_cpu(job, last_error());
    if (changes && !status)
        *changes = job->found;
    else
        free(job->found);
    return status;
}

plait_status plait_snapshot_save(const plait_slabs *slabs)
{
    struct slab_job job = {.step = DELTA_SAVE};
    if (read_slabs(&job, slabs, last_error()))
        return last_error()->status;
    REQUIRE(job.slabs.digests);
    if (!job.slabs.snapshot)
        job.step = DELTA_DIGEST;
    return run(&job, NULL);
}

plait_status plait_snapshot_load(const plait_slabs *slabs)
{
    struct slab_job job = {.step = DELTA_LOAD};
    if (read_slabs(&job, slabs, last_error()))
        return last_error()->status;
    REQUIRE(job.slabs.snapshot);
    return run(&job, NULL);
}

plait_status plait_delta_find(const plait_slabs *slabs, uint32_t *counts, uint32_t **changes)
{
    struct slab_job job = {.step = DELTA_COUNT, .counts = counts};
    if (read_slabs(&job, slabs, last_error()))
        return last_error()->status;
    REQUIRE(job.slabs.snapshot && job.slabs.digests && counts && changes);
    return run(&job, changes);
}

plait_status plait_delta_apply(const plait_slabs *slabs, const plait_delta *delta)
{
    REQUIRE(delta);
    struct slab_job job = {.step = DELTA_APPLY, .delta = delta};
    if (read_slabs(&job, slabs, last_error()) ||
        check_delta(delta, 0, job.slabs.count, last_error()))
        return last_error()->status;
    return run(&job, NULL);
}

plait_status plait_delta_predict(const plait_slabs *slabs, const plait_delta *delta)
{
    REQUIRE(delta);
    struct slab_job job = {0};
    if (read_slabs(&job, slabs, last_error()) ||
        check_delta(delta, 0, job.slabs.count, last_error()))
        return last_error()->status;
    REQUIRE(job.slabs.snapshot && job.slabs.digests);
    for (uint64_t i = 0; i < job.slabs.count; i++) {
        const uint64_t *starts = delta->starts + i;
        if (!slab_predict_digest((const uint8_t *)job.slabs.snapshot + i * SLAB_BYTES,
                                 delta->changes + starts[0], starts[1] - starts[0],
                                 &job.slabs.digests[i]))
            return fail(last_error(), PLAIT_ERR_PROTOCOL, "a delta's changes are out of order");
    }
    return PLAIT_OK;
}

plait_status plait_snapshot_cut(const plait_slabs *slabs, const void *source, uint64_t source_slabs,
                                const plait_delta *delta, uint32_t *counts, uint32_t **changes)
{
    REQUIRE(source && source_slabs <= MAX_SNAPSHOT_BYTES / SLAB_BYTES);
    REQUIRE(!delta || (counts && changes));
    struct slab_job job = {.step = DELTA_DIGEST, .source = source};
    if (delta)
        job = (struct slab_job){
            .step = DELTA_COUNT, .source = source, .delta = delta, .counts = counts};
    if (read_slabs(&job, slabs, last_error()) || check_cut(&job, source_slabs, last_error()))
        return last_error()->status;
    REQUIRE(job.slabs.digests && !job.slabs.workspace);
    return run(&job, delta ? changes : NULL);
}
