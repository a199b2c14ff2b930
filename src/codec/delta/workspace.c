#include "codec/delta/workspace.h"

#include "base/fork.h"
#include "base/options.h"
#include "memory/cuda/device.h"
#include "memory/cuda/kernel_image.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    CUDA_PIN_FOR_EVERY_CONTEXT = 1
};

static cuda_result finish(plait_workspace *workspace)
{
    workspace->bounce_used = 0;
    return cuda.stream_synchronize(workspace->stream);
}

plait_status workspace_enter(plait_workspace *workspace, struct error *error)
{
    if (fork_check(workspace->fork_epoch, error))
        return error->status;
    pthread_mutex_lock(&workspace->lock);
    plait_status status = gpu_enter(workspace->context, &workspace->saved_mode, error);
    if (status)
        pthread_mutex_unlock(&workspace->lock);
    return status;
}

plait_status workspace_leave(plait_workspace *workspace, cuda_result result, struct error *error)
{
    cuda_result finished = workspace->stream ? finish(workspace) : CUDA_OK;
    gpu_leave(workspace->saved_mode);
    pthread_mutex_unlock(&workspace->lock);
    return cuda_check(error, result ? result : finished, "use the GPU for snapshots and deltas");
}

cuda_result workspace_upload(plait_workspace *workspace, uint64_t to, const void *from, size_t size,
                             bool pinned)
{
    if (pinned)
        return cuda.copy_to_device(to, from, size, workspace->stream);
    cuda_result result = CUDA_OK;
    /* In parts, so that the copy engine moves one while the CPU copies the next. */
    for (size_t done = 0, part = 0; done < size && !result; done += part) {
        part = min_u64(size - done, WINDOW_BYTES / 8);
        if (workspace->bounce_used + part > WINDOW_BYTES && (result = finish(workspace)))
            break;
        uint8_t *bounce = workspace->bounce + workspace->bounce_used;
        workspace->bounce_used += part;
        memcpy(bounce, (const uint8_t *)from + done, part);
        result = cuda.copy_to_device(to + done, bounce, part, workspace->stream);
    }
    return result;
}

cuda_result workspace_download(plait_workspace *workspace, void *to, uint64_t from, size_t size,
                               bool pinned)
{
    cuda_result result = CUDA_OK;
    for (size_t done = 0, part = 0; done < size && !result; done += part) {
        uint8_t *place = (uint8_t *)to + done;
        part = min_u64(size - done, WINDOW_BYTES);
        result = cuda.copy_to_host(pinned ? place : workspace->bounce, from + done, part,
                                   workspace->stream);
        if (!result)
            result = finish(workspace);
        if (!result && !pinned)
            memcpy(place, workspace->bounce, part);
    }
    return result;
}

cuda_result workspace_launch(plait_workspace *workspace, struct delta_launch launch,
                             uint64_t slab_count)
{
    void *arguments[] = {&launch};
    return cuda.launch(workspace->kernel, (unsigned)slab_count, 1, 1, DELTA_BLOCK_THREADS, 1, 1, 0,
                       workspace->stream, arguments, NULL);
}

static cuda_result allocate_buffers(struct delta_launch *buffers)
{
    size_t changes = WINDOW_BYTES;
    size_t spans = changes + WINDOW_CHANGES * sizeof(uint32_t);
    size_t results = spans + WINDOW_SPANS * sizeof(plait_span);
    size_t starts = results + LAUNCH_SLABS * sizeof(struct slab_result);
    cuda_result result =
        cuda.allocate(&buffers->window, starts + (LAUNCH_SLABS + 1) * sizeof(uint64_t));
    buffers->changes = buffers->window + changes;
    buffers->spans = buffers->window + spans;
    buffers->results = buffers->window + results;
    buffers->starts = buffers->window + starts;
    return result;
}

/* The empty launch makes the driver finish loading now. */
static cuda_result set_up(plait_workspace *workspace)
{
    cuda_result result = cuda.stream_create(&workspace->stream, CUDA_STREAM_NON_BLOCKING, 0);
    if (!result)
        result = cuda.module_load(&workspace->module, copy_kernel_image);
    if (!result)
        result = cuda.module_function(&workspace->kernel, workspace->module, DELTA_KERNEL_NAME);
    if (!result)
        result = allocate_buffers(&workspace->buffers);
    if (!result)
        result = cuda.pin(workspace->bounce, WINDOW_BYTES, 0);
    workspace->bounce_pinned = !result;
    if (!result)
        result = workspace_launch(workspace, (struct delta_launch){.step = DELTA_NOTHING}, 1);
    return result;
}

static plait_status open_workspace(plait_workspace *workspace, int ordinal, struct error *error)
{
    void *bounce =
        mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bounce == MAP_FAILED)
        return fail_errno(error, PLAIT_ERR_NO_MEMORY, errno, "cannot map a workspace");
    workspace->bounce = bounce;
    madvise(bounce, WINDOW_BYTES, MADV_HUGEPAGE);
    madvise(bounce, WINDOW_BYTES, MADV_DONTFORK);
    if (cuda_check(error, cuda.device_get(&workspace->device, ordinal), "find the GPU") ||
        cuda_check(error, cuda.context_retain(&workspace->context, workspace->device),
                   "open the GPU") ||
        workspace_enter(workspace, error))
        return error->status;
    return workspace_leave(workspace, set_up(workspace), error);
}

plait_status plait_workspace_create(int device, plait_workspace **workspace)
{
    REQUIRE(workspace);
    struct error *error = last_error();
    if (!copy_kernel_image_size)
        return fail(error, PLAIT_ERR_DEVICE,
                    "Plait was built without nvcc, and snapshots of GPU memory need its kernels");
    if (cuda_load(error))
        return error->status;
    plait_workspace *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    pthread_mutex_init(&made->lock, NULL);
    made->fork_epoch = fork_epoch();
    plait_status status = open_workspace(made, device, error);
    if (status)
        plait_workspace_destroy(made);
    else
        *workspace = made;
    return status;
}

void plait_workspace_destroy(plait_workspace *workspace)
{
    struct error ignored;
    if (!workspace || fork_check(workspace->fork_epoch, &ignored))
        return;
    if (workspace->context && !workspace_enter(workspace, &ignored)) {
        if (workspace->bounce_pinned)
            cuda.unpin(workspace->bounce);
        if (workspace->buffers.window)
            cuda.free(workspace->buffers.window);
        if (workspace->module)
            cuda.module_unload(workspace->module);
        if (workspace->stream)
            cuda.stream_destroy(workspace->stream);
        workspace->stream = NULL;
        workspace_leave(workspace, CUDA_OK, &ignored);
    }
    if (workspace->context)
        cuda.context_release(workspace->device);
    if (workspace->bounce)
        munmap(workspace->bounce, WINDOW_BYTES);
    free(workspace);
}

plait_status plait_workspace_wait(plait_workspace *workspace, void *stream)
{
    REQUIRE(workspace);
    struct error *error = last_error();
    if (workspace_enter(workspace, error))
        return error->status;
    int capturing = 0;
    cuda_result result = cuda.stream_is_capturing(stream, &capturing);
    if (!result && !capturing)
        result = cuda.stream_synchronize(stream);
    if (workspace_leave(workspace, result, error))
        return error->status;
    if (capturing)
        return fail(error, PLAIT_ERR_INVALID, "the stream is capturing a CUDA graph");
    return PLAIT_OK;
}

plait_status plait_workspace_pin(plait_workspace *workspace, void *memory, size_t size)
{
    REQUIRE(workspace && memory);
    if (workspace_enter(workspace, last_error()))
        return last_error()->status;
    return workspace_leave(workspace, cuda.pin(memory, size, CUDA_PIN_FOR_EVERY_CONTEXT),
                           last_error());
}

plait_status plait_workspace_unpin(plait_workspace *workspace, void *memory)
{
    REQUIRE(workspace && memory);
    if (workspace_enter(workspace, last_error()))
        return last_error()->status;
    return workspace_leave(workspace, cuda.unpin(memory), last_error());
}
