#include "codec/delta/job.h"
#include "codec/delta/slab.h"

#include <stdlib.h>
#include <string.h>

static bool find_changes(struct slab_job *job, uint64_t i, const uint8_t *bytes,
                         const uint8_t *base)
{
    if (!job_reserve_changes(job, SLAB_VALUES))
        return false;
    job->counts[i] = slab_find_changes(bytes, base, job->found + job->found_count);
    job->found_count += job->counts[i];
    return true;
}

static uint8_t *snapshot_of(const struct slab_job *job, uint64_t i)
{
    return (uint8_t *)job->slabs.snapshot + i * SLAB_BYTES;
}

/* `scratch` has room for two slabs. False if memory ran out. */
static bool run_slab(struct slab_job *job, uint64_t i, uint8_t *scratch)
{
    const plait_slabs *slabs = &job->slabs;
    struct slab slab = slab_at(slabs->spans, slabs->span_count, slabs->first + i);
    if (job->step == DELTA_LOAD) {
        slab_write(slab, snapshot_of(job, i));
        return true;
    }
    if (job->step == DELTA_APPLY) {
        const uint64_t *starts = job->delta->starts + i;
        slab_apply(&slab, job->delta->changes + starts[0], starts[1] - starts[0]);
        return true;
    }
    const uint8_t *bytes = slab_read(slab, (uintptr_t)job->source, scratch);
    const uint8_t *base = NULL;
    if (job->step == DELTA_SAVE) {
        /* The digest is of the copy, so that the two agree even if the tensors are being written.
         */
        bytes = memcpy(snapshot_of(job, i), bytes, SLAB_BYTES);
    } else if (job->delta) {
        base = bytes;
        bytes = memcpy(scratch + SLAB_BYTES, base, SLAB_BYTES);
        slab_apply_cut(slab, job->delta, scratch + SLAB_BYTES);
    } else if (job->step == DELTA_COUNT) {
        base = snapshot_of(job, i);
    }
    slabs->digests[i] = slab_digest(bytes);
    return !base || find_changes(job, i, bytes, base);
}

plait_status job_run_on_cpu(struct slab_job *job, struct error *error)
{
    uint8_t *scratch = malloc((size_t)2 * SLAB_BYTES);
    bool has_memory = scratch != NULL;
    for (uint64_t i = 0; i < job->slabs.count && has_memory; i++)
        has_memory = run_slab(job, i, scratch);
    free(scratch);
    return has_memory ? PLAIT_OK : fail_no_memory(error);
}
