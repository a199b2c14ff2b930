/* Checks a transfer and hands it to its link. Nothing here depends on the size of the lists. */
#include "agent/peer.h"
#include "agent/transfer.h"
#include "base/options.h"

#include <inttypes.h>
#include <stdlib.h>

struct request {
    enum operation op;
    plait_pieces *local, *remote;
    plait_transfer_options options;
};

struct held_transfer {
    struct stream_wait wait;
    plait_transfer *transfer;
};

static plait_status check_lists(const plait_peer *peer, const struct request *request,
                                struct error *error)
{
    const plait_pieces *local = request->local;
    if (local->sample && region_is_remote(local->sample))
        return fail(error, PLAIT_ERR_INVALID,
                    "the local pieces are in a peer's memory; the local list comes first");
    if (local->sample && local->sample->owner.serial != peer->agent->serial)
        return fail(error, PLAIT_ERR_INVALID, "the local pieces are in another agent's regions");
    if (local->bytes != request->remote->bytes)
        return fail(error, PLAIT_ERR_INVALID,
                    "the totals differ: %" PRIu64 " local bytes and %" PRIu64 " remote",
                    local->bytes, request->remote->bytes);
    if (request->op == OP_READ && local->read_only)
        return fail(error, PLAIT_ERR_ACCESS, "the READ's destination is mapped read-only");
    return PLAIT_OK;
}

static plait_status check_options(const plait_transfer_options *options, struct error *error)
{
    if (options->notification_size > PLAIT_MAX_NOTIFICATION)
        return fail(error, PLAIT_ERR_LIMIT, "a notification is at most %u bytes, not %zu",
                    PLAIT_MAX_NOTIFICATION, options->notification_size);
    if (options->notification_size && !options->notification)
        return fail(error, PLAIT_ERR_INVALID, "the notification has a size but no bytes");
    if (options->stream && !options->after_stream)
        return fail(error, PLAIT_ERR_INVALID, "`stream` is set but `after_stream` is not");
    return PLAIT_OK;
}

/* Takes the reference to `initiator`, unless it returns NULL. */
static plait_transfer *make_transfer(struct initiator *initiator, const struct request *request)
{
    const plait_transfer_options *options = &request->options;
    plait_transfer *transfer = calloc(1, sizeof *transfer + options->notification_size);
    if (!transfer)
        return NULL;
    transfer->references = 1;
    transfer->initiator = initiator;
    transfer->fd = -1;
    transfer->posted_ns = clock_now_ns();
    struct transfer *core = &transfer->core;
    if (request->local) {
        ref_take(&request->local->references);
        ref_take(&request->remote->references);
        core->local = transfer->local = request->local;
        core->remote = transfer->remote = request->remote;
        core->bytes = request->local->bytes;
        transfer->gpu = request->local->sample ? request->local->sample->gpu : NULL;
    }
    core->op = request->op;
    core->staged = transfer->gpu != NULL;
    core->held = options->after_stream;
    core->deadline_ns =
        options->timeout_ms ? deadline_after_ms(transfer->posted_ns, options->timeout_ms) : NEVER;
    core->notifies = options->notification != NULL;
    core->message_size = (uint32_t)options->notification_size;
    if (core->notifies)
        memcpy(transfer->message, options->notification, options->notification_size);
    return transfer;
}

static void stream_reached(struct stream_wait *wait)
{
    struct held_transfer *held = container_of(wait, struct held_transfer, wait);
    plait_transfer *transfer = held->transfer;
    struct initiator *initiator = transfer->initiator;
    uint64_t now_ns = initiator_lock(initiator);
    if (wait->error.status)
        link_stop(&initiator->link, &transfer->core, &wait->error, now_ns);
    else
        link_release_hold(&initiator->link, &transfer->core, now_ns);
    initiator_unlock(initiator, now_ns);
    plait_transfer_release(transfer);
    free(held);
}

static plait_status hold(plait_transfer *transfer, void *stream, struct held_transfer **held,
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
    ref_take(&transfer->references);
    return PLAIT_OK;
}

static plait_status launch(plait_transfer *transfer, const plait_transfer_options *options,
                           struct error *error)
{
    struct initiator *initiator = transfer->initiator;
    struct held_transfer *held = NULL;
    if (options->after_stream && hold(transfer, options->stream, &held, error))
        return error->status;
    plait_status status = PLAIT_OK;
    uint64_t now_ns = initiator_lock(initiator);
    if (initiator->link.shut) {
        status = fail(error, PLAIT_ERR_STALE, "the peer was invalidated or restarted just now");
        transfer->core.stopped = transfer->core.ended = true;
    } else {
        ref_take(&transfer->references);
        link_post(&initiator->link, &transfer->core, now_ns);
    }
    initiator_unlock_and_send(initiator, now_ns);
    if (held)
        stream_wait_start(&held->wait);
    return status;
}

static plait_status post(plait_peer *peer, const struct request *request, plait_transfer **handle)
{
    struct error *error = last_error();
    if (check_options(&request->options, error) || agent_enter(peer->agent, error))
        return error->status;
    struct initiator *initiator = NULL;
    plait_transfer *transfer = NULL;
    plait_status status = request->local ? check_lists(peer, request, error) : PLAIT_OK;
    if (!status)
        status = peer_find_link(peer, request->remote, &initiator, error);
    if (!status && !(transfer = make_transfer(initiator, request))) {
        initiator_release(initiator);
        status = fail_no_memory(error);
    }
    if (!status)
        status = launch(transfer, &request->options, error);
    agent_leave(peer->agent);
    if (!status && handle)
        *handle = transfer;
    else
        plait_transfer_release(transfer);
    return status;
}

static plait_status post_lists(plait_peer *peer, struct request request,
                               const plait_transfer_options *options, plait_transfer **transfer)
{
    if (options_read(&request.options, sizeof request.options, options, last_error()))
        return last_error()->status;
    return post(peer, &request, transfer);
}

plait_status plait_write(plait_peer *peer, plait_pieces *local, plait_pieces *remote,
                         const plait_transfer_options *options, plait_transfer **transfer)
{
    REQUIRE(peer && local && remote);
    return post_lists(peer, (struct request){.op = OP_WRITE, .local = local, .remote = remote},
                      options, transfer);
}

plait_status plait_read(plait_peer *peer, plait_pieces *local, plait_pieces *remote,
                        const plait_transfer_options *options, plait_transfer **transfer)
{
    REQUIRE(peer && local && remote);
    return post_lists(peer, (struct request){.op = OP_READ, .local = local, .remote = remote},
                      options, transfer);
}

plait_status plait_notify(plait_peer *peer, const void *message, size_t size,
                          plait_transfer **transfer)
{
    REQUIRE(peer);
    REQUIRE(message || !size);
    struct request request = {
        .op = OP_WRITE,
        .options = {.notification = message ? message : "", .notification_size = size}};
    return post(peer, &request, transfer);
}
