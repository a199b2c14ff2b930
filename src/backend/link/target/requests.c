/* Checks requests against the regions, and applies them to host or GPU memory. */
#include "backend/link/target/channel.h"

#include <stdlib.h>

#define QUICK_JOB_BYTES (128 * KIB)
#define QUICK_JOB_NS (40 * MICROSECOND)

/* NULL for host memory, and for a request that was refused. */
static struct gpu *gpu_of(const struct target_request *request)
{
    const struct copy_job *job = &request->job;
    if (job->error.status || !job->layout.region_count)
        return NULL;
    return job->layout.regions[0]->gpu;
}

static bool claim_slot(struct target_request *request)
{
    struct target_channel *channel = request->channel;
    struct copy_job *job = &request->job;
    enum direction direction = job->direction;
    struct staging_account *account = &channel->target->accounts[direction][channel->hello.express];
    /* A channel that holds slots tries again whenever it frees one. */
    struct staging_waiter *waiter = NULL;
    if (!channel->slots_held[direction])
        waiter = &channel->waiters[direction];
    bool on_gpu = direction == FROM_GPU && channel->path->provider->reads_gpu_memory;
    struct staging *pool = gpu_choose_staging(gpu_of(request), direction, &on_gpu);
    request->has_slot = slot_claim(&job->slot, pool, account, waiter);
    if (!count_claim(channel->meter.peer, &channel->waits_for_slot[direction], request->has_slot))
        return false;
    channel->slots_held[direction]++;
    if (on_gpu)
        job->base = (uintptr_t)slot_bytes(&job->slot);
    return true;
}

static void release_slot(struct request *core)
{
    struct target_request *request = request_of(core);
    request->channel->slots_held[request->job.direction] -= request->has_slot;
    request->has_slot = false;
    request->job.base = 0;
    slot_release(&request->job.slot);
}

static struct inbox *inbox_of(const struct target_request *request)
{
    return &request->channel->backend->base.runtime->inboxes[request->core.frame.queue];
}

static void apply(struct request *core)
{
    struct target_request *request = request_of(core);
    struct target_channel *channel = request->channel;
    struct link_backend *backend = channel->backend;
    bool placed = core->outcome == PLAIT_OK;
    held_arrival_release(&request->held);
    release_slot(core);
    if (request->notification && placed) {
        inbox_deliver(inbox_of(request), request->notification);
        request->notification = NULL;
        channel->delivered |= 1U << core->frame.queue;
    }
    if (request->stream_receive)
        backend->streams.end_chunk(request->stream_receive, &core->frame, placed);
    request->stream_receive = NULL;
    if (placed)
        count_bytes(channel->meter.rail, false, core->frame.data_size,
                    min_u64(core->frame.wire_size, core->frame.data_size));
}

static void dispose(struct request *core)
{
    struct target_request *request = request_of(core);
    struct link_backend *backend = request->channel->backend;
    release_slot(core);
    if (request->notification)
        inbox_discard(inbox_of(request), request->notification);
    if (request->stream_receive)
        backend->streams.end_chunk(request->stream_receive, &core->frame, false);
    layout_destroy(&request->job.layout);
    free(request);
}

const struct responder_callbacks target_callbacks = {
    .apply = apply, .unstage = release_slot, .dispose = dispose};

/* On the GPU's thread. */
static void job_done(struct copy_job *job)
{
    struct target_request *request = container_of(job, struct target_request, job);
    struct target_channel *channel = request->channel;
    uint64_t waited_us = (clock_now_ns() - request->submitted_ns) / MICROSECOND;
    request->gpu_wait_us = (uint32_t)min_u64(waited_us, UINT32_MAX);
    wakes_hold();
    lock_acquire(&channel->lock);
    list_append(&channel->finished, &job->queued);
    if (!job->more_follows || !channel->runs_soon)
        actor_wake(&channel->actor);
    lock_release(&channel->lock);
    wakes_release();
}

static void advance(struct target_request *request)
{
    struct target_channel *channel = request->channel;
    request->core.outcome = request->job.error.status;
    if (!responder_advance(&channel->responder, &request->core))
        return;
    request->submitted_ns = clock_now_ns();
    if (channel->responder.request_count == 1 && request->job.bytes <= QUICK_JOB_BYTES)
        actor_stay_awake(&channel->actor, request->submitted_ns + QUICK_JOB_NS);
    gpu_submit(gpu_of(request), &request->job);
}

void target_advance_jobs(struct target_channel *channel)
{
    struct responder *responder = &channel->responder;
    if (responder->copy_count) {
        struct list finished;
        list_init(&finished);
        lock_acquire(&channel->lock);
        list_move_all(&finished, &channel->finished);
        lock_release(&channel->lock);
        if (channel->waits_for_slot[TO_GPU] && !list_empty(&finished))
            actor_wake(&channel->actor);
        for (struct target_request *request;
             (request = list_pop(&finished, struct target_request, job.queued));) {
            request->core.outcome = request->job.error.status;
            responder_copied(responder, &request->core);
        }
    }
    for (struct request *next;
         (next = responder_next_to_stage(responder)) && claim_slot(request_of(next));)
        advance(request_of(next));
}

/* False until the data can be received. That of a refused WRITE is dropped. */
static bool begin_payload(struct target_request *request)
{
    struct target_channel *channel = request->channel;
    struct copy_job *job = &request->job;
    struct gpu *gpu = gpu_of(request);
    enum arrival_kind arrival = channel->path->ops->arrival(channel->path, gpu);
    if (arrival == ARRIVAL_NONE)
        return false;
    if (gpu && arrival == ARRIVAL_IN_HOST) {
        if (!claim_slot(request))
            return false;
        slot_bytes(&job->slot);
    }
    channel->receiving = (struct payload){
        .owner = request, .size = request->core.frame.wire_size, .more_follows = job->more_follows};
    if (gpu)
        channel->receiving.job = job;
    else if (!job->error.status)
        channel->receiving.layout = &job->layout;
    if (frame_is_compressed(&request->core.frame))
        begin_decompressing(&channel->compressed_in, &channel->receiving,
                            &channel->backend->base.runtime->settings, &job->error);
    return true;
}

static void end_payload(struct target_request *request, struct payload *payload)
{
    struct error *outcome = &request->job.error;
    payload->owner = NULL;
    end_decompressing(&request->channel->compressed_in, payload, outcome);
    request->held = payload->held;
    if (request->job.bytes)
        request->path_bits = (uint8_t)payload->path_bits;
    if (outcome->status)
        return;
    if (payload->outcome_at_sender != PAYLOAD_WHOLE)
        fail(outcome, PLAIT_ERR_CANCELLED, "the sender gave the chunk up");
    else if (payload->outcome == PAYLOAD_FAULTED)
        fail_faulted(outcome, "its");
    else if (payload->outcome == PAYLOAD_ABORTED)
        fail(outcome, PLAIT_ERR_STALE, "the region was closed or its grant revoked");
}

enum io_result request_receive(struct target_request *request)
{
    struct target_channel *channel = request->channel;
    if (request->core.frame.wire_size) {
        if (!channel->receiving.owner && !begin_payload(request))
            return IO_BLOCKED;
        enum io_result result = channel->path->ops->receive(channel->path, &channel->receiving);
        if (result != IO_DONE)
            return result;
        end_payload(request, &channel->receiving);
    }
    advance(request);
    return IO_DONE;
}

/* `message` is NULL for a long one, which is then the request's payload. */
static plait_status reserve_notification(struct target_request *request, const uint8_t *message)
{
    const struct target_channel *channel = request->channel;
    uint32_t size = request->core.frame.message_size;
    if (inbox_reserve(inbox_of(request), channel->hello.name, size, &request->notification,
                      &request->job.error))
        return request->job.error.status;
    request->notification->handle.return_address = memcpy(
        request->notification->return_address, channel->hello.return_address, PLAIT_ADDRESS_SIZE);
    if (message)
        memcpy(request->notification->message, message, size);
    else
        layout_set_buffer(&request->job.layout, request->notification->message, size);
    return PLAIT_OK;
}

/* Any failure but PLAIT_ERR_PROTOCOL refuses only this request. */
static plait_status resolve(struct target_request *request, struct reader *body)
{
    struct link_backend *backend = request->channel->backend;
    const struct frame *frame = &request->core.frame;
    struct copy_job *job = &request->job;
    const uint8_t *message = NULL;
    if (!frame_has_long_message(frame)) {
        body->left -= frame->message_size;
        message = body->at + body->left;
    } else if (!request->channel->path->provider->in_band) {
        return fail(&job->error, PLAIT_ERR_PROTOCOL, "a long message on a channel for bulk");
    }
    if (frame->flags & FRAME_STREAMED)
        return backend->streams.begin_chunk(backend->streams.context, body, frame,
                                            request->channel->path->provider->encrypts,
                                            &job->layout, &request->stream_receive, &job->error);
    if (runs_resolve(body, frame, &backend->base.runtime->registry, &job->layout, &job->error))
        return job->error.status;
    if (frame->flags & FRAME_PINGS && atomic_exchange(&request->channel->target->lost_reply, false))
        return fail(&job->error, PLAIT_ERR_UNREACHABLE,
                    "it could not reach this agent in return; open this agent's port to it, or set "
                    "`advertise`");
    return frame->flags & FRAME_NOTIFIES ? reserve_notification(request, message) : PLAIT_OK;
}

static plait_status prepare_transfer(struct target_request *request, struct reader *body,
                                     struct error *error)
{
    struct target_channel *channel = request->channel;
    struct payload_path *path = channel->path;
    const struct frame *frame = &request->core.frame;
    struct copy_job *job = &request->job;
    bool writing = frame->type == FRAME_WRITE;
    job->direction = writing ? TO_GPU : FROM_GPU;
    job->bytes = frame->data_size;
    job->more_follows = frame->flags & FRAME_MORE_FOLLOWS;
    job->abandoned = writing ? NULL : &channel->evicted;
    job->done = job_done;
    const struct settings *settings = &channel->backend->base.runtime->settings;
    if (frame_is_compressed(frame) &&
        (settings->compress == COMPRESS_OFF || !path_carries_compressed(path)))
        return fail(error, PLAIT_ERR_PROTOCOL, "a compressed chunk on a channel that takes none");
    job->compress = frame->flags & FRAME_MAY_COMPRESS && settings->compress != COMPRESS_OFF &&
                    path_carries_compressed(path);
    job_allow_codec(job, settings);
    bool wide = frame->flags & FRAME_WIDE;
    if (wide && !path->ops->expect_wide)
        return fail(error, PLAIT_ERR_PROTOCOL, "a wide chunk on a channel that takes none");
    if (resolve(request, body) == PLAIT_ERR_PROTOCOL) {
        *error = job->error;
        return error->status;
    }
    bool lacks_payload = (frame->data_size || frame_has_long_message(frame)) && !frame->wire_size;
    if (writing && lacks_payload && !job->error.status)
        fail(&job->error, PLAIT_ERR_CANCELLED, "the sender gave the chunk up");
    struct gpu *gpu = gpu_of(request);
    if (wide && !gpu && !job->error.status)
        fail(&job->error, PLAIT_ERR_INVALID, "a wide chunk names host memory");
    request->core.outcome = job->error.status;
    request->core.staged =
        gpu && (writing || !(wide || path_sends_in_place(path->provider, gpu, &job->layout)));
    return frame->wire_size ? expect_payload(path, frame, error) : PLAIT_OK;
}

plait_status request_begin(struct target_channel *channel, const struct frame *frame,
                           struct reader *body, struct error *error)
{
    struct target_request *request = malloc(sizeof *request);
    if (!request)
        return fail_no_memory(error);
    *request = (struct target_request){.core.frame = *frame, .channel = channel};
    layout_init(&request->job.layout);
    if ((frame->type == FRAME_WRITE || frame->type == FRAME_READ) &&
        prepare_transfer(request, body, error)) {
        dispose(&request->core);
        return error->status;
    }
    responder_add(&channel->responder, &request->core);
    return PLAIT_OK;
}
