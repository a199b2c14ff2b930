/* A transfer that UCX carries. */
#include "backend/ucx/internal.h"

#include "backend/ucx/serdes.h"

#include <stdlib.h>

static void cancel(plait_transfer *handle)
{
    struct ucx_job *job = job_of(handle);
    job->cancelled = true;
    worker_tell(job->endpoint->worker, NEWS_TO_REVIEW);
}

static plait_status outcome(const plait_transfer *handle, struct error *error)
{
    return handle_explain(handle, &job_of(handle)->error, error);
}

static void describe(plait_transfer *handle, plait_transfer_info *info)
{
    const struct ucx_job *job = job_of(handle);
    info->backend = backend_name(BACKEND_UCX);
    info->bytes = job->bytes;
    info->placed_bytes = info->wire_bytes = job->placed;
    info->peer_gone = handle_has_ended(handle) && job->error.status && job->error.peer_gone;
}

static void destroy(plait_transfer *handle)
{
    ucx_peer_release(job_of(handle)->peer);
    free(job_of(handle));
}

static const struct handle_ops over_ucx = {ucx_help, cancel, outcome, describe, destroy};

void job_ended(struct ucx_job *job)
{
    plait_transfer *handle = &job->handle;
    const struct meter *meter = &job->peer->meter;
    uint64_t now_ns = clock_now_ns();
    count_bytes(meter->rail, !job->reads, job->placed, job->placed);
    meter_transfer(meter, !handle->local, job->error.status, elapsed_ns(now_ns, handle->posted_ns));
    handle_end(handle, now_ns);
    handle_announce(handle);
    plait_transfer_release(handle);
}

static void cuda_stream_reached(struct cuda_wait *wait)
{
    struct ucx_job *job = container_of(wait, struct ucx_job, wait);
    job->held = false;
    worker_tell(job->endpoint->worker, NEWS_TO_REVIEW);
    plait_transfer_release(&job->handle);
}

static struct ucx_job *make_job(struct ucx_peer *peer, const struct posting *posting)
{
    const struct runtime *runtime = peer->runtime;
    const plait_transfer_options *options = &posting->options;
    struct writer out = writer_of(NULL, SIZE_MAX);
    if (options->notification)
        notification_write(&out, runtime->name, options->notification, options->notification_size);
    struct ucx_job *job = calloc(1, sizeof *job + out.size);
    if (!job)
        return NULL;
    out = writer_of(job->notification, out.size);
    if (options->notification)
        notification_write(&out, runtime->name, options->notification, options->notification_size);
    handle_init(&job->handle, &over_ucx);
    job->peer = peer;
    job->deadline_ns = handle_adopt(&job->handle, posting, peer->name);
    job->bytes = plait_pieces_bytes(posting->local);
    job->endpoint = peer->endpoint;
    job->reads = posting->op == OP_READ;
    job->notification_size = out.size;
    job->held = options->after_stream;
    return job;
}

static plait_status hold(struct ucx_job *job, void *stream, struct error *error)
{
    job->wait.abandoned = &job->stopped;
    job->wait.done = cuda_stream_reached;
    if (cuda_wait_record(&job->peer->runtime->gpus, job->handle.gpu, stream, &job->wait, error))
        return error->status;
    ref_take(&job->handle.references);
    return PLAIT_OK;
}

static plait_status launch(struct ucx_job *job, const plait_transfer_options *options,
                           struct error *error)
{
    if (options->after_stream && hold(job, options->cuda_stream, error))
        return error->status;
    plait_status status = PLAIT_OK;
    handle_begin(&job->handle, job->bytes);
    if (!ucx_submit(job)) {
        job->stopped = true;
        status = handle_refuse(&job->handle, error);
    }
    if (options->after_stream)
        cuda_wait_start(&job->wait);
    return status;
}

plait_status ucx_transfer_post(struct backend_peer *base, const struct posting *posting,
                               plait_transfer **handle, struct error *error)
{
    struct ucx_peer *peer = container_of(base, struct ucx_peer, base);
    struct ucx_job *job = make_job(peer, posting);
    if (!job) {
        ucx_peer_release(peer);
        return fail_no_memory(error);
    }
    if (launch(job, &posting->options, error)) {
        plait_transfer_release(&job->handle);
        return error->status;
    }
    *handle = &job->handle;
    return PLAIT_OK;
}
