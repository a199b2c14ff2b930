/* What the delta kernel is told to do. Shared by the host code and the kernel. */
#ifndef PLAIT_CODEC_DELTA_LAUNCH_H
#define PLAIT_CODEC_DELTA_LAUNCH_H

#include "codec/delta/format.h"

/* plait_delta_step(struct delta_launch launch): one block for each slab. */
#define DELTA_KERNEL_NAME "plait_delta_step"

enum {
    DELTA_BLOCK_THREADS = 512
};

enum delta_step {
    DELTA_NOTHING,
    DELTA_DIGEST, /* tensors to results */
    DELTA_SAVE,   /* tensors to window and results */
    DELTA_COUNT,  /* tensors and window to results, with the number of changes */
    DELTA_LIST,   /* tensors, window and starts to changes */
    DELTA_LOAD,   /* window to tensors */
    DELTA_APPLY,  /* starts and changes to tensors */
};

struct slab_result {
    plait_digest digest;
    uint64_t change_count;
};

/* All in GPU memory. The arrays begin with the slab `first`. */
struct delta_launch {
    uint64_t step, first;
    uint64_t spans, span_count;
    uint64_t window;  /* slabs of the snapshot */
    uint64_t results; /* struct slab_result */
    uint64_t starts;  /* uint64_t: where each slab's changes begin, and where the last one's end */
    uint64_t changes;
};

#endif
