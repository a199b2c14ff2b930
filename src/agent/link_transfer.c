#include "agent/link_transfer.h"

#include "agent/outbound.h"
#include "agent/streams/stream.h"

#include <sched.h>
#include <stdlib.h>

/* A small transfer's answer is usually back sooner than a sleeping thread can be woken. */
#define SPIN_NS (100 * MICROSECOND)

struct held_transfer {
    struct stream_wait wait;
    struct link_transfer *transfer;
};

static struct link_transfer *of_handle(const plait_transfer *handle)
{
    return container_of(handle, struct link_transfer, handle);
}

static void add_bits(atomic_uint *bits, unsigned more)
{
    if (more & ~atomic_load_explicit(bits, memory_order_relaxed))
        atomic_fetch_or(bits, more);
}

void transfer_note_paths(struct link_transfer *transfer, unsigned local, unsigned remote)
{
    add_bits(&transfer->local_path, local);
    add_bits(&transfer->remote_path, remote);
}

/* Reads the express channel on this thread, until shortly after the post. */
static void collect_answer(plait_transfer *handle, bool linger)
{
    struct link_transfer *transfer = of_handle(handle);
    struct initiator *initiator = transfer->initiator;
    if (!linger || transfer->core.size_class != CLASS_EXPRESS)
        return;
    while (!transfer_has_ended(handle) && clock_now_ns() < handle->posted_ns + SPIN_NS) {
        sched_yield();
        pthread_mutex_lock(&initiator->lock);
        struct channel *express = initiator->link.express;
        struct outbound *connection = express ? express->connection : NULL;
        bool borrowed = connection && !transfer_has_ended(handle) && outbound_borrow(connection);
        pthread_mutex_unlock(&initiator->lock);
        if (borrowed)
            outbound_help(connection, true);
    }
}

static void cancel(plait_transfer *handle)
{
    struct link_transfer *transfer = of_handle(handle);
    struct error error;
    fail(&error, PLAIT_ERR_CANCELLED, "cancelled");
    uint64_t now_ns = initiator_lock(transfer->initiator);
    link_stop(&transfer->initiator->link, &transfer->core, &error, now_ns);
    initiator_unlock(transfer->initiator, now_ns);
}

static const char *label_of(const struct link_transfer *transfer)
{
    if (!transfer->local)
        return transfer->stream ? "send to" : "notification to";
    return transfer->core.op == OP_READ ? "READ from" : "WRITE to";
}

static plait_status outcome(const plait_transfer *handle, struct error *error)
{
    const struct link_transfer *transfer = of_handle(handle);
    const struct transfer *core = &transfer->core;
    if (!core->error.status)
        return PLAIT_OK;
    return fail(error, core->error.status, "%s \"%.48s\": %s", label_of(transfer),
                transfer->initiator->peer_name, core->error.text);
}

static const char *slow_reason(const plait_transfer_info *info, const struct routes *routes)
{
    if (info->local_path & PLAIT_PATH_PLAIN_COPIES)
        return gpu_slow_reason();
    if (info->remote_path & PLAIT_PATH_PLAIN_COPIES)
        return "the peer has no copy kernel, so each piece takes one copy; its log says why";
    for (unsigned i = 0; i < routes->count; i++)
        if (routes->at[i].spare && info->rails >> i & 1)
            return "no paired NICs reached the peer, so the kernel chose the route";
    return NULL;
}

static void describe(plait_transfer *handle, plait_transfer_info *info)
{
    struct link_transfer *transfer = of_handle(handle);
    struct initiator *initiator = transfer->initiator;
    info->backend = backend_name(initiator->agent->settings.link_backend);
    bool changing = !transfer_has_ended(handle);
    if (changing)
        pthread_mutex_lock(&initiator->lock);
    info->bytes = transfer->core.bytes;
    info->placed_bytes = transfer->core.placed;
    info->rails = transfer->core.rails;
    info->local_path = transfer->local_path;
    info->remote_path = transfer->remote_path;
    if (changing)
        pthread_mutex_unlock(&initiator->lock);
    else
        info->peer_gone = transfer->core.error.status && transfer->core.error.peer_gone;
    info->slow_reason = slow_reason(info, &initiator->routes);
}

static void destroy(plait_transfer *handle)
{
    struct link_transfer *transfer = of_handle(handle);
    plait_pieces_release(transfer->local);
    plait_pieces_release(transfer->remote);
    stream_release(transfer->stream);
    initiator_release(transfer->initiator);
    free(transfer);
}

static const struct transfer_kind on_a_link = {collect_answer, cancel, outcome, describe, destroy};

void link_transfer_init(struct link_transfer *transfer, struct initiator *initiator)
{
    transfer_init(&transfer->handle, &on_a_link);
    transfer->initiator = initiator;
    transfer->core.deadline_ns = NEVER;
}

static struct link_transfer *make_transfer(struct initiator *initiator,
                                           const struct posting *posting)
{
    const plait_transfer_options *options = &posting->options;
    struct link_transfer *transfer = calloc(1, sizeof *transfer + options->notification_size);
    if (!transfer)
        return NULL;
    link_transfer_init(transfer, initiator);
    struct transfer *core = &transfer->core;
    if (posting->local) {
        ref_take(&posting->local->references);
        ref_take(&posting->remote->references);
        core->local = transfer->local = posting->local;
        core->remote = transfer->remote = posting->remote;
        core->bytes = posting->local->bytes;
        transfer->gpu = posting->local->sample ? posting->local->sample->gpu : NULL;
    }
    core->op = posting->op;
    core->staged = transfer->gpu != NULL;
    core->held = options->after_stream;
    if (options->timeout_ms)
        core->deadline_ns = deadline_after_ms(transfer->handle.posted_ns, options->timeout_ms);
    core->notifies = options->notification != NULL;
    core->message_size = (uint32_t)options->notification_size;
    if (core->notifies)
        transfer->message = memcpy(transfer + 1, options->notification, options->notification_size);
    return transfer;
}

static void stream_reached(struct stream_wait *wait)
{
    struct held_transfer *held = container_of(wait, struct held_transfer, wait);
    struct link_transfer *transfer = held->transfer;
    struct initiator *initiator = transfer->initiator;
    uint64_t now_ns = initiator_lock(initiator);
    if (wait->error.status)
        link_stop(&initiator->link, &transfer->core, &wait->error, now_ns);
    else
        link_release_hold(&initiator->link, &transfer->core, now_ns);
    initiator_unlock(initiator, now_ns);
    plait_transfer_release(&transfer->handle);
    free(held);
}

static plait_status hold(struct link_transfer *transfer, void *stream, struct held_transfer **held,
                         struct error *error)
{
    *held = calloc(1, sizeof **held);
    if (!*held)
        return fail_no_memory(error);
    (*held)->transfer = transfer;
    (*held)->wait.abandoned = &transfer->core.stopped;
    (*held)->wait.done = stream_reached;
    if (stream_wait_record(&transfer->initiator->agent->gpus, transfer->gpu, stream, &(*held)->wait,
                           error)) {
        free(*held);
        return error->status;
    }
    ref_take(&transfer->handle.references);
    return PLAIT_OK;
}

plait_status link_transfer_launch(struct link_transfer *transfer, uint64_t now_ns,
                                  struct error *error)
{
    struct link *link = &transfer->initiator->link;
    if (link->shut) {
        transfer->core.stopped = transfer->core.ended = true;
        return fail(error, PLAIT_ERR_STALE, "the peer was invalidated or restarted just now");
    }
    ref_take(&transfer->handle.references);
    transfer->handle.range =
        nvtx_start(label_of(transfer), transfer->initiator->peer_name, transfer->core.bytes);
    link_post(link, &transfer->core, now_ns);
    return PLAIT_OK;
}

static plait_status launch(struct link_transfer *transfer, const plait_transfer_options *options,
                           struct error *error)
{
    struct initiator *initiator = transfer->initiator;
    struct held_transfer *held = NULL;
    if (options->after_stream && hold(transfer, options->cuda_stream, &held, error))
        return error->status;
    uint64_t now_ns = initiator_lock(initiator);
    plait_status status = link_transfer_launch(transfer, now_ns, error);
    initiator_unlock_after_post(initiator, now_ns);
    if (held)
        stream_wait_start(&held->wait);
    return status;
}

plait_status link_transfer_post(struct initiator *initiator, const struct posting *posting,
                                plait_transfer **handle, struct error *error)
{
    struct link_transfer *transfer = make_transfer(initiator, posting);
    if (!transfer) {
        initiator_release(initiator);
        return fail_no_memory(error);
    }
    if (launch(transfer, &posting->options, error)) {
        plait_transfer_release(&transfer->handle);
        return error->status;
    }
    *handle = &transfer->handle;
    return PLAIT_OK;
}
