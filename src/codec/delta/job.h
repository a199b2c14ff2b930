/* One call on a range of slabs, once its arguments have been checked. */
#ifndef PLAIT_CODEC_DELTA_JOB_H
#define PLAIT_CODEC_DELTA_JOB_H

#include "base/error.h"
#include "codec/delta/launch.h"

struct slab_job {
    enum delta_step step;     /* DELTA_COUNT finds a delta, and lists it too */
    plait_slabs slabs;        /* with just the spans that touch them */
    const plait_delta *delta; /* to apply: to the tensors, or to the snapshot that is cut */
    const uint8_t *source;    /* that snapshot, in which the spans then lie */

    uint32_t *counts, *found;
    size_t found_count, found_room;
};

/* Makes room for more changes after `found_count`. */
bool job_reserve_changes(struct slab_job *job, size_t more);

plait_status job_run_on_cpu(struct slab_job *job, struct error *error);
plait_status job_run_on_gpu(struct slab_job *job, struct error *error);

#endif
