/* A stream and buffers on one GPU, through which slabs pass a window at a time. */
#ifndef PLAIT_CODEC_DELTA_WORKSPACE_H
#define PLAIT_CODEC_DELTA_WORKSPACE_H

#include "base/util.h"
#include "codec/delta/launch.h"
#include "memory/cuda/driver.h"

#include <pthread.h>

enum {
    WINDOW_BYTES = 16 * MIB,
    WINDOW_SLABS = WINDOW_BYTES / SLAB_BYTES,
    WINDOW_CHANGES = WINDOW_SLABS * SLAB_VALUES,
    WINDOW_SPANS = SLAB_BYTES, /* what one slab can have */
    /* For the steps that need no window. A launch still ends within a millisecond. */
    LAUNCH_SLABS = 2048,
};

struct plait_workspace {
    pthread_mutex_t lock;
    unsigned fork_epoch;
    int device, saved_mode;
    cuda_context context;
    cuda_module module;
    cuda_function kernel;
    cuda_stream stream;
    struct delta_launch buffers; /* one allocation, which begins with the window */
    uint8_t *bounce;             /* pinned, of WINDOW_BYTES */
    size_t bounce_used;          /* by uploads that may not have run */
    bool bounce_pinned;
};

/* The rest need the workspace between these two. Leaving waits for what was queued. */
plait_status workspace_enter(plait_workspace *workspace, struct error *error);
plait_status workspace_leave(plait_workspace *workspace, cuda_result result, struct error *error);

cuda_result workspace_upload(plait_workspace *workspace, uint64_t to, const void *from, size_t size,
                             bool pinned);
/* Returns once the bytes are there. */
cuda_result workspace_download(plait_workspace *workspace, void *to, uint64_t from, size_t size,
                               bool pinned);
cuda_result workspace_launch(plait_workspace *workspace, struct delta_launch launch,
                             uint64_t slab_count);

#endif
