/* Checks a transfer and hands it to a backend. Nothing here depends on the size of the lists. */
#include "agent/peer.h"
#include "base/options.h"

#include <inttypes.h>

static plait_status check_lists(const plait_peer *peer, const struct posting *posting,
                                struct error *error)
{
    const plait_pieces *local = posting->local;
    if (local->sample && region_is_remote(local->sample))
        return fail(error, PLAIT_ERR_INVALID,
                    "the local pieces are in a peer's memory; the local list comes first");
    if (local->sample && local->sample->owner.serial != peer->agent->runtime.serial)
        return fail(error, PLAIT_ERR_INVALID, "the local pieces are in another agent's regions");
    if (local->bytes != posting->remote->bytes)
        return fail(error, PLAIT_ERR_INVALID,
                    "the totals differ: %" PRIu64 " local bytes and %" PRIu64 " remote",
                    local->bytes, posting->remote->bytes);
    if (posting->op == OP_READ && local->read_only)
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
    if (options->cuda_stream && !options->after_stream)
        return fail(error, PLAIT_ERR_INVALID, "`cuda_stream` is set but `after_stream` is not");
    return PLAIT_OK;
}

/* Waiting costs a trip through the GPU's thread, which an idle stream is spared. */
static plait_status skip_idle_cuda_stream(plait_agent *agent, struct posting *posting,
                                          struct error *error)
{
    plait_transfer_options *options = &posting->options;
    const plait_region *sample = posting->local->sample;
    return cuda_stream_is_busy(&agent->runtime.gpus, sample ? sample->gpu : NULL,
                               options->cuda_stream, &options->after_stream, error);
}

static plait_status post(plait_peer *peer, struct posting *posting, plait_transfer **handle)
{
    struct error *error = last_error();
    if (check_options(&posting->options, error) || agent_enter(peer->agent, error))
        return error->status;
    struct backend_peer *backend = NULL;
    plait_transfer *transfer = NULL;
    plait_status status = posting->local ? check_lists(peer, posting, error) : PLAIT_OK;
    if (!status && posting->local && posting->options.after_stream)
        status = skip_idle_cuda_stream(peer->agent, posting, error);
    if (!status)
        status = peer_choose_backend(peer, posting, &backend, error);
    if (!status)
        status = backend->ops->post(backend, posting, &transfer, error);
    agent_leave(peer->agent);
    if (!status && handle)
        *handle = transfer;
    else
        plait_transfer_release(transfer);
    return status;
}

static plait_status post_lists(plait_peer *peer, struct posting posting,
                               const plait_transfer_options *options, plait_transfer **transfer)
{
    if (options_read(&posting.options, sizeof posting.options, options, last_error()))
        return last_error()->status;
    return post(peer, &posting, transfer);
}

plait_status plait_write(plait_peer *peer, plait_pieces *local, plait_pieces *remote,
                         const plait_transfer_options *options, plait_transfer **transfer)
{
    REQUIRE(peer && local && remote);
    return post_lists(peer, (struct posting){.op = OP_WRITE, .local = local, .remote = remote},
                      options, transfer);
}

plait_status plait_read(plait_peer *peer, plait_pieces *local, plait_pieces *remote,
                        const plait_transfer_options *options, plait_transfer **transfer)
{
    REQUIRE(peer && local && remote);
    return post_lists(peer, (struct posting){.op = OP_READ, .local = local, .remote = remote},
                      options, transfer);
}

plait_status plait_notify(plait_peer *peer, const void *message, size_t size,
                          plait_transfer **transfer)
{
    return plait_queue_notify(peer, 0, message, size, transfer);
}

plait_status plait_queue_notify(plait_peer *peer, unsigned queue, const void *message, size_t size,
                                plait_transfer **transfer)
{
    REQUIRE(peer);
    REQUIRE(message || !size);
    REQUIRE(queue < PLAIT_QUEUE_COUNT);
    struct posting posting = {
        .op = OP_WRITE,
        .options = {.notification = message ? message : "", .notification_size = size},
        .queue = (uint8_t)queue};
    return post(peer, &posting, transfer);
}

plait_status plait_ping(plait_peer *peer, plait_transfer **transfer)
{
    REQUIRE(peer);
    struct posting posting = {.op = OP_WRITE, .options.notification = "", .pings = true};
    return post(peer, &posting, transfer);
}
