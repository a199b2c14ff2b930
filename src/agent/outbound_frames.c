/* Turns the link's chunks into requests, and the answers into its events. */
#include "agent/outbound.h"

#include "agent/link_transfer.h"
#include "agent/streams/frames.h"

#include <inttypes.h>

static void stop_transfer(struct outbound *connection, struct chunk *chunk,
                          const struct error *error)
{
    uint64_t now_ns = initiator_lock(connection->initiator);
    link_stop(&connection->initiator->link, chunk->transfer, error, now_ns);
    initiator_unlock(connection->initiator, now_ns);
}

static plait_status fail_spoiled(struct error *error)
{
    return fail(error, PLAIT_ERR_STALE, "a local region was closed while the transfer ran");
}

plait_status chunk_lay_out(struct chunk *chunk, struct layout *layout, struct error *error)
{
    struct link_transfer *transfer = transfer_of(chunk);
    struct staged_chunk *staged = chunk->staging;
    if (staged)
        return layout_add_buffer(layout, slot_bytes(&staged->job.slot), chunk->bytes, error);
    if (!chunk->bytes)
        return PLAIT_OK;
    if (transfer->stream)
        return layout_add_buffer(layout, transfer->message + chunk->position, chunk->bytes, error);
    return layout_add_pieces(layout, transfer->local, chunk->position, chunk->bytes, error);
}

static plait_status lay_out(const struct outbound *connection, struct layout *layout,
                            struct chunk *chunk, struct error *error)
{
    if (chunk_lay_out(chunk, layout, error))
        return error->status;
    if (chunk->bytes && !chunk->staging)
        transfer_note_paths(transfer_of(chunk),
                            connection->plugin ? PLAIT_PATH_PACKED : tcp_path(layout), 0);
    return PLAIT_OK;
}

/* A lent chunk can arrive with other contents if its transfer ends unconfirmed, and no notification
 * may ever vouch for those. */
static bool try_lending(struct outbound *connection, struct chunk *chunk)
{
    struct staged_chunk *staged = chunk->staging;
    if (!staged || chunk->notifies || connection->channel->express ||
        chunk->bytes < MIN_LENT_BYTES || !connection->initiator->agent->settings.lend ||
        !tcp_can_lend(connection->stream) || !slot_lend(&staged->job.slot))
        return false;
    transfer_note_paths(transfer_of(chunk), PLAIT_PATH_LENT, 0);
    return true;
}

static void queue_payload(struct outbound *connection, struct chunk *chunk,
                          const struct frame *frame)
{
    struct layout *layout = &connection->out_layout;
    struct error error;
    if (lay_out(connection, layout, chunk, &error) ||
        layout_add_buffer(layout, transfer_of(chunk)->message, frame->message_size, &error)) {
        stop_transfer(connection, chunk, &error);
        layout = NULL;
    }
    connection->sending = chunk;
    connection->out_payload = (struct payload){.layout = layout,
                                               .stopped = &chunk->transfer->stopped,
                                               .left = frame->data_size + frame->message_size,
                                               .lend = layout && try_lending(connection, chunk)};
    tcp_queue_payload(connection->stream, &connection->out_payload);
}

/* Only the message and the trailer take the socket. The trailer says whether data will come, so
 * nothing may spoil it later. */
static void queue_cargo(struct outbound *connection, struct chunk *chunk, const struct frame *frame)
{
    struct layout *layout = &connection->out_layout;
    struct error error;
    bool carried = !chunk->bytes || !outbound_carry(connection, chunk, &error);
    if (carrier_error(connection->plugin->carrier))
        return;
    if (!carried && error.status != PLAIT_ERR_STALE)
        stop_transfer(connection, chunk, &error);
    layout_add_buffer(layout, transfer_of(chunk)->message, frame->message_size, &error);
    connection->sending = chunk;
    connection->out_payload =
        (struct payload){.layout = carried ? layout : NULL, .left = frame->message_size};
    tcp_queue_payload(connection->stream, &connection->out_payload);
}

static void note_payload_sent(struct outbound *connection)
{
    if (!connection->sending || connection->stream->sending)
        return;
    if (connection->out_payload.spoiled) {
        struct error error;
        fail_spoiled(&error);
        stop_transfer(connection, connection->sending, &error);
    }
    layout_clear(&connection->out_layout);
    connection->sending = NULL;
}

static bool queue_frame(struct outbound *connection)
{
    struct writer out = tcp_message(connection->stream);
    struct frame frame = {.type = FRAME_RECEIPT};
    struct chunk *chunk = NULL;
    struct carrier *carrier = connection->plugin ? connection->plugin->carrier : NULL;
    if (carrier && companion_speak(carrier, connection->stream))
        return true;
    if (carrier && (!carrier_has_room(carrier) || carrier_error(carrier)))
        return false;
    if (connection->receipt_count) {
        frame.number = connection->receipts[--connection->receipt_count];
    } else {
        struct initiator *initiator = connection->initiator;
        uint64_t now_ns = initiator_lock(initiator);
        bool any = link_next_frame(&initiator->link, connection->channel, now_ns, &frame, &chunk);
        initiator_unlock(initiator, now_ns);
        if (!any)
            return false;
    }
    struct writer header = frame_begin(&out);
    if (chunk && transfer_of(chunk)->stream) {
        frame.flags = (frame.flags & ~FRAME_NOTIFIES) | FRAME_STREAMED;
        parcel_write_body(&out, transfer_of(chunk), chunk);
    } else if (chunk && chunk->bytes) {
        runs_write(&out, chunk->transfer->remote, chunk->position, chunk->bytes);
    }
    frame_finish(&header, &out, &frame);
    tcp_queue(connection->stream, &out);
    if (chunk && frame.type == FRAME_WRITE) {
        (carrier ? queue_cargo : queue_payload)(connection, chunk, &frame);
        note_payload_sent(connection);
    }
    return true;
}

enum io_result outbound_send(struct outbound *connection, bool *more)
{
    struct tcp_stream *stream = connection->stream;
    uint64_t turn_ends = stream->bytes_out + TCP_TURN_BYTES;
    for (bool hungry = false; !hungry;) {
        while (tcp_can_queue(stream) && !hungry)
            hungry = !queue_frame(connection);
        /* The last frame may be incomplete, and the channel is about to close. */
        if (connection->plugin && carrier_error(connection->plugin->carrier))
            return IO_BLOCKED;
        enum io_result result = tcp_send(stream);
        note_payload_sent(connection);
        if (result != IO_DONE)
            return result;
        if ((*more = !hungry && stream->bytes_out >= turn_ends))
            break;
    }
    return IO_DONE;
}

static enum io_result violation(struct outbound *connection, const char *what)
{
    fail(&connection->error, PLAIT_ERR_PROTOCOL, "the peer sent %s (frame %u, number %" PRIu64 ")",
         what, connection->frame.type, connection->frame.number);
    return IO_FAILED;
}

/* Under the initiator's lock. */
static void report_answer(struct outbound *connection, struct chunk *chunk, uint64_t now_ns)
{
    struct link *link = &connection->initiator->link;
    struct tally *tally = connection->initiator->meters[connection->channel->rail].rail;
    tally_latency(tally, elapsed_ns(now_ns, chunk->sent_ns));
    if (!connection->outcome.status)
        tally_bytes(tally, chunk->transfer->op == OP_WRITE, chunk->bytes);
    link_note_gpu_wait(link, connection->channel, connection->frame.gpu_wait_us * MICROSECOND);
    if (connection->frame.flags & FRAME_LENT && elapsed_ns(now_ns, chunk->sent_ns) > LEASE_NS)
        link_answer_expired(link, connection->channel, chunk, now_ns);
    else if (link_answered(link, connection->channel, chunk, &connection->outcome, now_ns))
        gpu_submit(transfer_of(chunk)->gpu, &((struct staged_chunk *)chunk->staging)->job);
}

static bool answer_fits(const struct outbound *connection, const struct chunk *chunk)
{
    const struct frame *frame = &connection->frame;
    bool has_data = !chunk_changes_peer(chunk) && !frame->status;
    if (connection->plugin &&
        (frame->flags & FRAME_LENT || carrier_is_sending(connection->plugin->carrier, chunk)))
        return false;
    return chunk != connection->sending && frame->data_size == (has_data ? chunk->bytes : 0) &&
           (!(frame->flags & FRAME_LENT) || (has_data && connection->receipt_count < FRAME_WINDOW));
}

enum io_result outbound_begin_answer(struct outbound *connection, const struct reader *body)
{
    struct initiator *initiator = connection->initiator;
    const struct frame *frame = &connection->frame;
    connection->outcome.status = PLAIT_OK;
    if (frame->status)
        fail(&connection->outcome, frame->status, "the peer refused: %.*s", (int)body->left,
             (const char *)body->at);
    uint64_t now_ns = initiator_lock(initiator);
    struct chunk *chunk = link_answer_begins(&initiator->link, connection->channel, frame->number);
    bool valid = chunk && answer_fits(connection, chunk);
    if (valid)
        transfer_note_paths(transfer_of(chunk), 0, frame->path);
    if (valid && !frame->data_size)
        report_answer(connection, chunk, now_ns);
    initiator_unlock(initiator, now_ns);
    if (!valid)
        return violation(connection, "an answer that fits no request");
    if (frame->data_size) {
        bool placeable = !lay_out(connection, &connection->in_layout, chunk, &connection->outcome);
        connection->receiving = chunk;
        connection->in_payload =
            (struct payload){.layout = placeable ? &connection->in_layout : NULL,
                             .stopped = &chunk->transfer->stopped,
                             .left = frame->data_size};
    }
    return IO_DONE;
}

void outbound_end_answer(struct outbound *connection)
{
    const struct payload *payload = &connection->in_payload;
    if (payload->spoiled_by_sender)
        fail(&connection->outcome, PLAIT_ERR_STALE,
             "the peer closed the region or revoked its grant while the transfer ran");
    else if (payload->spoiled && !connection->outcome.status)
        fail_spoiled(&connection->outcome);
    if (connection->frame.flags & FRAME_LENT)
        connection->receipts[connection->receipt_count++] = connection->frame.number;
    layout_clear(&connection->in_layout);
    uint64_t now_ns = initiator_lock(connection->initiator);
    connection->channel->heard_ns = now_ns;
    report_answer(connection, connection->receiving, now_ns);
    initiator_unlock(connection->initiator, now_ns);
    connection->receiving = NULL;
}

static enum io_result finish_answer(struct outbound *connection)
{
    enum io_result result = tcp_read_payload(connection->stream, &connection->in_payload);
    if (result == IO_DONE)
        outbound_end_answer(connection);
    return result;
}

static enum io_result take_reply(struct outbound *connection, struct reader *body)
{
    struct initiator *initiator = connection->initiator;
    const struct frame *frame = &connection->frame;
    struct fence_report report;
    if (frame->type == FRAME_FENCED && !frame->status &&
        fence_report_read(body, &report, &connection->error))
        return IO_FAILED;
    uint64_t now_ns = initiator_lock(initiator);
    connection->channel->heard_ns = now_ns;
    bool expected = frame->type == FRAME_PONG
                        ? link_ponged(&initiator->link, connection->channel, frame->number, now_ns)
                        : link_fenced(&initiator->link, connection->channel, frame->number,
                                      frame->status, &report, now_ns);
    initiator_update_meters(connection->initiator);
    initiator_unlock(initiator, now_ns);
    return expected ? IO_DONE : violation(connection, "a reply to no question");
}

static enum io_result take_frame(struct outbound *connection)
{
    struct reader in;
    enum io_result result = read_frame(connection->stream, &connection->frame, &in);
    if (result != IO_DONE)
        return result;
    switch (connection->frame.type) {
    case FRAME_ANSWER:
        if (connection->plugin && connection->frame.data_size)
            return outbound_await_cargo(connection);
        return outbound_begin_answer(connection, &in);
    case FRAME_OFFER:
    case FRAME_SENT:
    case FRAME_FAULT:
        return companion_take(connection->plugin ? connection->plugin->carrier : NULL,
                              connection->stream, &connection->frame, &in);
    case FRAME_HEARTBEAT:
        return IO_DONE;
    case FRAME_PONG:
    case FRAME_FENCED:
        return take_reply(connection, &in);
    default:
        return violation(connection, "a request where only answers belong");
    }
}

enum io_result outbound_receive(struct outbound *connection)
{
    uint64_t turn_ends = connection->stream->bytes_in + TCP_TURN_BYTES;
    enum io_result result = IO_DONE;
    while (result == IO_DONE && connection->stream->bytes_in < turn_ends)
        result = connection->receiving ? finish_answer(connection) : take_frame(connection);
    return result;
}
