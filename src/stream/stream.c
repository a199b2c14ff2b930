/* A stream's life: starting, breaking and closing. */
#include "stream/stream.h"

#include "base/crypto.h"
#include "base/fork.h"
#include "base/options.h"

#include <stdlib.h>

void stream_release(plait_stream *stream)
{
    if (!stream || !ref_drop(&stream->references))
        return;
    if (stream->initiator)
        initiator_release(stream->initiator);
    runtime_release(stream->runtime);
    spares_free(&stream->spares);
    free(stream->far);
    free(stream);
}

void stream_break_locked(plait_stream *stream, const struct error *cause, bool ours)
{
    ASSERT_HELD(&stream->lock);
    if (!stream->broken) {
        stream->failure = *cause;
        stream->broken = true;
        stream_timer_wake(stream);
    }
    receives_fail(stream, !ours);
}

void stream_break(plait_stream *stream, const struct error *cause, bool ours)
{
    lock_acquire(&stream->lock);
    stream_break_locked(stream, cause, ours);
    lock_release(&stream->lock);
}

void stream_signal_ended(plait_stream *stream, enum stream_kind kind, const struct error *outcome)
{
    lock_acquire(&stream->lock);
    stream->signals_open[kind]--;
    stream->met |= !outcome->status;
    if (outcome->status) {
        /* A signal changes no memory, so a lost one leaves nothing in doubt. */
        struct error cause;
        fail(&cause,
             outcome->status == PLAIT_ERR_UNCONFIRMED ? PLAIT_ERR_UNREACHABLE : outcome->status,
             "peer \"%.48s\": %s", stream->initiator->peer_name, outcome->text);
        cause.peer_gone = outcome->peer_gone;
        stream_break_locked(stream, &cause, false);
    }
    if (kind == STREAM_CLOSE)
        stream_timer_wake(stream);
    lock_release(&stream->lock);
}

static plait_status give_address(plait_stream *stream, struct error *error)
{
    struct runtime *runtime = stream->runtime;
    while (!stream->key)
        if (random_fill(&stream->key, sizeof stream->key, error))
            return error->status;
    struct contact address = {runtime->identity, stream->key, stream->ahead_bytes,
                              runtime_endpoints(runtime)};
    unsigned left_out = contact_write(&address, stream->address);
    if (left_out)
        log_line(&stream->runtime->logger, PLAIT_LOG_WARN,
                 "%u NICs do not fit in a stream's address and go unused; choose with `rails`",
                 left_out);
    return PLAIT_OK;
}

static plait_status join(plait_stream *stream, const struct contact *far, struct error *error)
{
    if (stream_address_seal(stream->address, &far->identity.token, far->key, stream->key, error))
        return error->status;
    return stream_link_join(stream->table, far, &stream->initiator, error);
}

plait_status stream_start(struct stream_table *table, const struct contact *far,
                          plait_stream **made, struct error *error)
{
    struct runtime *runtime = table->backend->base.runtime;
    plait_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fail_no_memory(error);
    ref_take(&runtime->references);
    stream->references = 1;
    stream->runtime = runtime;
    stream->table = table;
    stream->sends = far != NULL;
    stream->far_key = far ? far->key : 0;
    stream->ahead_bytes = far ? far->ahead_bytes : (uint32_t)runtime->settings.stream_ahead_bytes;
    lock_init(&stream->lock, RANK_STREAM);
    pthread_cond_init(&stream->drained, NULL);
    list_init(&stream->receives);
    list_init(&stream->early);
    spares_init(&stream->spares, stream->ahead_bytes);
    list_init(&stream->running);
    list_init(&stream->uncredited);
    if (give_address(stream, error) || (far && join(stream, far, error))) {
        stream_release(stream);
        return error->status;
    }
    ref_take(&stream->references);
    stream_table_add(table, stream);
    /* With no descriptor to watch, this cannot fail. */
    loop_add(&runtime->loops[0], &stream->timer, stream_timer_run, -1, error);
    *made = stream;
    return PLAIT_OK;
}

plait_status plait_stream_status(plait_stream *stream)
{
    REQUIRE(stream);
    if (fork_check(stream->runtime->fork_epoch, last_error()))
        return PLAIT_ERR_FORKED;
    lock_acquire(&stream->lock);
    plait_status status = stream->met ? PLAIT_OK : PLAIT_PENDING;
    if (stream->broken && list_empty(&stream->early))
        status = (*last_error() = stream->failure).status;
    lock_release(&stream->lock);
    return status;
}

void plait_stream_close(plait_stream *stream)
{
    if (!stream || stream->runtime->fork_epoch != fork_epoch())
        return;
    struct error error;
    fail(&error, PLAIT_ERR_CANCELLED, "the stream was closed");
    stream_break(stream, &error, true);
    if (stream->sends)
        sends_stop(stream, true);
    /* Said here rather than by the timer, since the agent may be destroyed next. */
    if (!runtime_enter(stream->runtime, &error)) {
        stream_signal(stream, STREAM_CLOSE);
        runtime_leave(stream->runtime);
    }
    lock_acquire(&stream->lock);
    stream->closed = true;
    stream_timer_wake(stream);
    lock_release(&stream->lock);
    stream_release(stream);
}
