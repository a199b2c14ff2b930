#include "backend/link/initiator/transfer.h"

#include "backend/link/initiator/compression.h"

#include <stdlib.h>

/* A small transfer's answer is usually back sooner than a sleeping thread can be woken. */
#define SPIN_NS (100 * MICROSECOND)

struct held_transfer {
    struct cuda_wait wait;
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

void link_transfer_note_paths(struct link_transfer *transfer, unsigned local, unsigned remote)
{
    add_bits(&transfer->local_path, local);
    add_bits(&transfer->remote_path, remote);
}

static void read_express_channel(struct link_transfer *transfer)
{
    struct initiator *initiator = transfer->initiator;
    lock_eagerly(&initiator->lock);
    struct channel *express = initiator->link.express;
    struct initiator_channel *channel = express ? express->connection : NULL;
    bool borrowed = channel && !handle_has_ended(&transfer->handle) && channel_borrow(channel);
    lock_release(&initiator->lock);
    if (borrowed)
        channel_help(channel, true);
}

/* Does the link's work for a small transfer on this thread, until shortly after the post. The link
 * and the socket are in this core's cache. */
static void collect_answer(plait_transfer *handle, bool may_poll)
{
    struct link_transfer *transfer = of_handle(handle);
    uint64_t until_ns = handle->posted_ns + SPIN_NS;
    if (!may_poll || !transfer->answered_soon || clock_now_ns() >= until_ns)
        return;
    for (uint64_t now_ns; !handle_has_ended(handle) && (now_ns = clock_now_ns()) < until_ns;) {
        spin_politely(now_ns);
        /* A WRITE has no answer before its copy has ended. */
        if (!handle->gpu || transfer->core.op == OP_READ || transfer->local_path)
            read_express_channel(transfer);
    }
}

static void cancel(plait_transfer *handle)
{
    struct link_transfer *transfer = of_handle(handle);
    struct error error;
    fail(&error, PLAIT_ERR_CANCELLED, "cancelled");
    uint64_t now_ns = link_lock(transfer->initiator);
    initiator_take_batch(transfer->initiator, now_ns);
    link_stop(&transfer->initiator->link, &transfer->core, &error, now_ns);
    link_run_actions(transfer->initiator, now_ns);
}

static plait_status outcome(const plait_transfer *handle, struct error *error)
{
    const struct link_transfer *transfer = of_handle(handle);
    plait_status status = handle_explain(handle, &transfer->core.error, error);
    if (status == PLAIT_ERR_UNREACHABLE || status == PLAIT_ERR_UNCONFIRMED ||
        status == PLAIT_ERR_TIMEOUT)
        initiator_explain_pairs(transfer->initiator);
    return status;
}

static const char *slow_reason(const plait_transfer_info *info, bool bulk_went_express,
                               uint32_t spare_rails)
{
    if (bulk_went_express)
        return "the peer took no more connections, so bulk data shared the one for small transfers";
    if ((info->local_path | info->remote_path) & PLAIT_PATH_DETOUR)
        return paths_explain_detour(info->local_path & PLAIT_PATH_DETOUR);
    if (info->local_path & PLAIT_PATH_PLAIN_COPIES)
        return gpu_slow_reason();
    if (info->remote_path & PLAIT_PATH_PLAIN_COPIES)
        return "the peer has no copy kernel, so each piece takes one copy; its log says why";
    if (info->rails & spare_rails)
        return "no paired NICs reached the peer, so the kernel chose the route";
    return NULL;
}

static void describe(plait_transfer *handle, plait_transfer_info *info)
{
    struct link_transfer *transfer = of_handle(handle);
    struct initiator *initiator = transfer->initiator;
    info->backend = backend_name(initiator->runtime->settings.link_backend);
    bool changing = !handle_has_ended(handle);
    if (changing)
        lock_acquire(&initiator->lock);
    info->bytes = transfer->core.bytes;
    info->placed_bytes = transfer->core.placed;
    info->wire_bytes = transfer->core.placed - transfer->core.saved;
    info->rails = transfer->core.rails;
    bool bulk_went_express = transfer->core.bulk_went_express;
    if (changing)
        lock_release(&initiator->lock);
    else
        info->peer_gone = transfer->core.error.status && transfer->core.error.peer_gone;
    info->encrypted = initiator->runtime->settings.encrypt && !transfer->left_unsealed;
    info->local_path = transfer->local_path;
    info->remote_path = transfer->remote_path;
    info->slow_reason = slow_reason(info, bulk_went_express, initiator->search.spare_rails);
    same_host_describe(transfer, info);
}

static void destroy(plait_transfer *handle)
{
    struct link_transfer *transfer = of_handle(handle);
    if (transfer->hooks)
        transfer->hooks->destroy(transfer);
    initiator_release(transfer->initiator);
    free(transfer);
}

static const struct handle_ops on_a_link = {collect_answer, cancel, outcome, describe, destroy};

void link_transfer_init(struct link_transfer *transfer, struct initiator *initiator)
{
    handle_init(&transfer->handle, &on_a_link);
    transfer->handle.label = "send to";
    transfer->handle.peer_name = initiator->peer_name;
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
    const plait_transfer *handle = &transfer->handle;
    core->deadline_ns = handle_adopt(&transfer->handle, posting, initiator->peer_name);
    core->bytes = plait_pieces_bytes(handle->local);
    /* Short lists bound nothing, and the link need not read them. */
    if (core->bytes &&
        max_u64(handle->local->entry_count, handle->remote->entry_count) > MAX_CHUNK_ENTRIES) {
        core->local = handle->local;
        core->remote = handle->remote;
    }
    core->op = posting->op;
    core->staged = transfer->handle.gpu != NULL;
    core->held = options->after_stream;
    core->notifies = options->notification != NULL;
    core->pings = posting->pings;
    core->queue = posting->queue;
    core->message_size = (uint32_t)options->notification_size;
    if (core->notifies)
        transfer->message = memcpy(transfer + 1, options->notification, options->notification_size);
    return transfer;
}

static void cuda_stream_reached(struct cuda_wait *wait)
{
    struct held_transfer *held = container_of(wait, struct held_transfer, wait);
    struct link_transfer *transfer = held->transfer;
    struct initiator *initiator = transfer->initiator;
    uint64_t now_ns = link_lock(initiator);
    if (wait->error.status)
        link_stop(&initiator->link, &transfer->core, &wait->error, now_ns);
    else
        link_release_hold(&initiator->link, &transfer->core, now_ns);
    link_run_actions(initiator, now_ns);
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
    (*held)->wait.done = cuda_stream_reached;
    if (cuda_wait_record(&transfer->initiator->runtime->gpus, transfer->handle.gpu, stream,
                         &(*held)->wait, error)) {
        free(*held);
        return error->status;
    }
    ref_take(&transfer->handle.references);
    return PLAIT_OK;
}

static plait_status post_locked(struct link_transfer *transfer, uint64_t now_ns,
                                struct error *error)
{
    ASSERT_HELD(&transfer->initiator->lock);
    struct link *link = &transfer->initiator->link;
    if (link->shut) {
        transfer->core.stopped = transfer->core.ended = true;
        return handle_refuse(&transfer->handle, error);
    }
    same_host_plan(transfer, now_ns);
    link_post(link, &transfer->core, now_ns);
    transfer->answered_soon = transfer->core.size_class == CLASS_EXPRESS;
    return PLAIT_OK;
}

plait_status link_transfer_launch(struct link_transfer *transfer, uint64_t now_ns,
                                  struct error *error)
{
    compression_classify(transfer);
    handle_begin(&transfer->handle, transfer->core.bytes);
    return post_locked(transfer, now_ns, error);
}

static plait_status launch(struct link_transfer *transfer, const plait_transfer_options *options,
                           struct error *error)
{
    struct initiator *initiator = transfer->initiator;
    struct held_transfer *held = NULL;
    if (options->after_stream && hold(transfer, options->cuda_stream, &held, error))
        return error->status;
    compression_classify(transfer);
    handle_begin(&transfer->handle, transfer->core.bytes);
    bool small = !held && transfer->core.bytes <= MAX_BATCHED_BYTES;
    if (small && mpsc_queue_put(&initiator->posts, &transfer->core.member))
        return PLAIT_OK;
    uint64_t now_ns = link_lock(initiator);
    plait_status status = post_locked(transfer, now_ns, error);
    if (small && !status)
        initiator_consider_batching(initiator);
    link_run_actions_after_post(initiator, now_ns);
    if (held)
        cuda_wait_start(&held->wait);
    return status;
}

plait_status link_transfer_post(struct backend_peer *peer, const struct posting *posting,
                                plait_transfer **handle, struct error *error)
{
    struct initiator *initiator = initiator_of(peer);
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
