/* Lets a chunk into its stream, and acts on the far end's signals. */
#include "stream/frames.h"
#include "stream/stream.h"

#include <stdlib.h>

/* The first sender to be heard keeps the stream. */
static plait_status admit(plait_stream *stream, const struct stream_header *header,
                          struct error *error)
{
    if (stream->far_key && stream->far_key != header->from)
        return fail(error, PLAIT_ERR_ACCESS, "the stream has another sender");
    if (stream->broken)
        return fail(error, PLAIT_ERR_STALE, "its end of the stream is over: %s",
                    stream->failure.text);
    if (stream->sends && header->kind <= STREAM_OPEN)
        return fail(error, PLAIT_ERR_INVALID, "that end of the stream does not receive");
    if (!stream->far_key) /* a sender reads it without the lock */
        stream->far_key = header->from;
    return PLAIT_OK;
}

static plait_status take_open(plait_stream *stream, struct reader *body, struct error *error)
{
    uint8_t bytes[SEALED_ADDRESS_SIZE];
    read_bytes(body, bytes, sizeof bytes);
    if (body->overrun)
        return fail(error, PLAIT_ERR_PROTOCOL, "a stream is opened from nowhere");
    /* A signal acts as it is read, and one on a channel that is lost just then comes again. */
    if (stream->met)
        return PLAIT_OK;
    if (stream_address_unseal(bytes, &stream->runtime->identity.token, stream->key, stream->far_key,
                              error))
        return error->status;
    struct contact *far = malloc(sizeof *far);
    if (far ? contact_read(bytes, far, error) : fail_no_memory(error)) {
        free(far);
        return error->status;
    }
    stream->far = far;
    stream->met = true;
    stream_timer_wake(stream);
    return PLAIT_OK;
}

plait_status stream_chunk_begins(void *table, struct reader *body, const struct frame *frame,
                                 bool sealed, struct layout *layout, void **receiving,
                                 struct error *error)
{
    struct stream_header header;
    if (stream_header_read(body, frame, &header, error))
        return error->status;
    plait_stream *stream = stream_table_find(table, header.to);
    if (!stream)
        return fail(error, PLAIT_ERR_STALE, "its end of the stream was closed");
    lock_acquire(&stream->lock);
    plait_status status = admit(stream, &header, error);
    if (!status && header.kind == STREAM_MESSAGE) {
        struct receive *receive = NULL;
        stream->arrived_unsealed |= !sealed;
        status = receive_lay_out(stream, &header, frame->data_size, layout, &receive, error);
        *receiving = receive;
    } else if (!status && header.kind == STREAM_OPEN) {
        status = take_open(stream, body, error);
    } else if (!status && header.kind == STREAM_CLOSE) {
        struct error cause;
        fail(&cause, PLAIT_ERR_STALE, "the other end of the stream was closed, or broke");
        stream->said_close = true;
        stream_break_locked(stream, &cause, false);
    }
    bool owes_credit = stream->untold_cost > 0;
    lock_release(&stream->lock);
    if (!status && header.kind == STREAM_CREDIT) {
        if (stream->sends)
            sends_take_credit(stream, header.number);
        else if (owes_credit) /* a sender probes only while it is held back */
            stream_signal(stream, STREAM_CREDIT);
    }
    stream_release(stream);
    return status;
}
