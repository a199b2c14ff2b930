/* A stream's life: meeting the far end, watching it, breaking and closing. */
#include "agent/streams/stream.h"

#include "agent/streams/frames.h"
#include "base/crypto.h"
#include "base/fork.h"
#include "base/options.h"

#include <stdlib.h>

#define PROBE_NS SECOND

void stream_release(plait_stream *stream)
{
    if (!stream || !ref_drop(&stream->references))
        return;
    if (stream->initiator)
        initiator_release(stream->initiator);
    agent_release(stream->agent);
    spares_free(&stream->spares);
    free(stream->far);
    free(stream);
}

static void wake_keeper(plait_stream *stream)
{
    if (!stream->keeper_gone)
        actor_wake(&stream->keeper);
}

void stream_break_locked(plait_stream *stream, const struct error *cause, bool ours)
{
    if (!stream->broken) {
        stream->failure = *cause;
        stream->broken = true;
        wake_keeper(stream);
    }
    receives_fail(stream, !ours);
}

void stream_break(plait_stream *stream, const struct error *cause, bool ours)
{
    pthread_mutex_lock(&stream->lock);
    stream_break_locked(stream, cause, ours);
    pthread_mutex_unlock(&stream->lock);
}

void stream_watch_locked(plait_stream *stream)
{
    stream->used = true;
    if (!stream->watching)
        wake_keeper(stream);
    stream->watching = true;
}

void stream_signal_ended(plait_stream *stream, enum stream_kind kind, const struct error *outcome)
{
    pthread_mutex_lock(&stream->lock);
    stream->signals_open[kind]--;
    stream->met |= !outcome->status;
    if (outcome->status) {
        /* A signal changes no memory, so a lost one leaves nothing in doubt. */
        struct error cause;
        fail(&cause,
             outcome->status == PLAIT_ERR_UNCONFIRMED ? PLAIT_ERR_UNREACHABLE : outcome->status,
             "peer \"%.48s\": %s", stream->initiator->peer_name, outcome->text);
        stream_break_locked(stream, &cause, false);
    }
    if (kind == STREAM_CLOSE)
        wake_keeper(stream);
    pthread_mutex_unlock(&stream->lock);
}

static void connect_back(plait_stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    struct stream_address *far = stream->far;
    stream->far = NULL;
    pthread_mutex_unlock(&stream->lock);
    if (!far)
        return;
    struct error error;
    struct initiator *initiator = NULL;
    if (stream_link_join(stream->agent, far, &initiator, &error))
        stream_break(stream, &error, false);
    free(far);
    pthread_mutex_lock(&stream->lock);
    stream->initiator = initiator;
    pthread_mutex_unlock(&stream->lock);
    stream_signal(stream, STREAM_CREDIT);
}

/* A link notices a dead peer only while it is owed an answer, and a stream that waits is owed none.
 * Each probe is a credit, which also mends any that was too small to be sent. */
static void keep_watch(plait_stream *stream)
{
    struct actor *keeper = &stream->keeper;
    if (keeper->alarm_ns != NEVER)
        return;
    bool waits = stream->sends && sends_are_held(stream);
    pthread_mutex_lock(&stream->lock);
    waits |= !list_empty(&stream->receives);
    bool probe = waits && !stream->signals_open[STREAM_CREDIT];
    if ((stream->watching = waits || stream->used))
        actor_alarm(keeper, clock_now_ns() + PROBE_NS);
    else
        spares_free(&stream->spares);
    stream->used = false;
    pthread_mutex_unlock(&stream->lock);
    if (probe)
        stream_signal(stream, STREAM_CREDIT);
}

static void wind_up(plait_stream *stream, bool stopping)
{
    if (stream->sends)
        sends_stop(stream, false);
    if (!stopping)
        stream_signal(stream, STREAM_CLOSE);
    pthread_mutex_lock(&stream->lock);
    /* The link stays until the handle goes, since sends may still be confirmed on it. */
    bool gone = stream->keeper_gone =
        stopping || (stream->closed && !stream->signals_open[STREAM_CLOSE]);
    pthread_mutex_unlock(&stream->lock);
    if (!gone)
        return;
    actor_remove(&stream->keeper);
    stream_table_remove(&stream->agent->streams, stream);
    if (stream->initiator)
        stream_link_leave(&stream->agent->streams, stream->initiator);
    stream_release(stream);
}

static void run_keeper(struct actor *actor)
{
    plait_stream *stream = container_of(actor, plait_stream, keeper);
    bool stopping = actor_must_stop(actor);
    if (stopping) {
        struct error error;
        fail(&error, PLAIT_ERR_CANCELLED, "the agent was destroyed");
        stream_break(stream, &error, true);
    } else {
        connect_back(stream);
    }
    if (stream->broken)
        wind_up(stream, stopping);
    else
        keep_watch(stream);
}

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
    const uint8_t *bytes = read_view(body, PLAIT_ADDRESS_SIZE);
    if (!bytes)
        return fail(error, PLAIT_ERR_PROTOCOL, "a stream is opened from nowhere");
    /* A signal acts before its trailer is read, so one that was cut there comes again. */
    if (stream->met)
        return PLAIT_OK;
    struct stream_address *far = malloc(sizeof *far);
    if (far ? stream_address_read(bytes, far, error) : fail_no_memory(error)) {
        free(far);
        return error->status;
    }
    stream->far = far;
    stream->met = true;
    wake_keeper(stream);
    return PLAIT_OK;
}

plait_status stream_chunk_begins(plait_agent *agent, struct reader *body, const struct frame *frame,
                                 struct layout *layout, struct receive **receive,
                                 struct error *error)
{
    struct stream_header header;
    if (stream_header_read(body, frame, &header, error))
        return error->status;
    plait_stream *stream = stream_table_find(&agent->streams, header.to);
    if (!stream)
        return fail(error, PLAIT_ERR_STALE, "its end of the stream was closed");
    pthread_mutex_lock(&stream->lock);
    plait_status status = admit(stream, &header, error);
    if (!status && header.kind == STREAM_MESSAGE) {
        status = receive_find_place(stream, &header, frame->data_size, layout, receive, error);
    } else if (!status && header.kind == STREAM_OPEN) {
        status = take_open(stream, body, error);
    } else if (!status && header.kind == STREAM_CLOSE) {
        struct error cause;
        fail(&cause, PLAIT_ERR_STALE, "the other end of the stream was closed, or broke");
        stream->said_close = true;
        stream_break_locked(stream, &cause, false);
    }
    bool owes_credit = stream->untold_cost > 0;
    pthread_mutex_unlock(&stream->lock);
    if (!status && header.kind == STREAM_CREDIT) {
        if (stream->sends)
            sends_take_credit(stream, header.number);
        else if (owes_credit) /* a sender probes only while it is held back */
            stream_signal(stream, STREAM_CREDIT);
    }
    stream_release(stream);
    return status;
}

static plait_status give_address(plait_stream *stream, struct error *error)
{
    const plait_agent *agent = stream->agent;
    while (!stream->key)
        if (random_fill(&stream->key, sizeof stream->key, error))
            return error->status;
    struct stream_address address = {agent->identity, stream->key, stream->ahead_bytes,
                                     agent->endpoints};
    unsigned left_out = stream_address_write(&address, stream->address);
    if (left_out)
        log_line(&stream->agent->logger, PLAIT_LOG_WARN,
                 "%u NICs do not fit in a stream's address and go unused; choose with `rails`",
                 left_out);
    return PLAIT_OK;
}

/* `far` is NULL for the receiving end. Between agent_enter() and agent_leave(). */
static plait_status start(plait_agent *agent, const struct stream_address *far, plait_stream **made,
                          struct error *error)
{
    plait_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fail_no_memory(error);
    ref_take(&agent->references);
    stream->references = 1;
    stream->agent = agent;
    stream->sends = far != NULL;
    stream->far_key = far ? far->key : 0;
    stream->ahead_bytes = far ? far->ahead_bytes : (uint32_t)agent->settings.stream_ahead_bytes;
    pthread_mutex_init(&stream->lock, NULL);
    pthread_cond_init(&stream->drained, NULL);
    list_init(&stream->receives);
    list_init(&stream->early);
    spares_init(&stream->spares, stream->ahead_bytes);
    list_init(&stream->running);
    list_init(&stream->uncredited);
    if (give_address(stream, error) ||
        (far && stream_link_join(agent, far, &stream->initiator, error))) {
        stream_release(stream);
        return error->status;
    }
    ref_take(&stream->references);
    stream_table_add(&agent->streams, stream);
    /* With no descriptor to watch, this cannot fail. */
    loop_add(&agent->loops[0], &stream->keeper, run_keeper, -1, error);
    *made = stream;
    return PLAIT_OK;
}

plait_status plait_stream_listen(plait_agent *agent, uint8_t address[PLAIT_ADDRESS_SIZE],
                                 plait_stream **stream)
{
    REQUIRE(agent && address && stream);
    if (agent_enter(agent, last_error()))
        return last_error()->status;
    plait_status status = start(agent, NULL, stream, last_error());
    agent_leave(agent);
    if (!status)
        memcpy(address, (*stream)->address, PLAIT_ADDRESS_SIZE);
    return status;
}

plait_status plait_stream_connect(plait_agent *agent, const uint8_t address[PLAIT_ADDRESS_SIZE],
                                  plait_stream **stream)
{
    REQUIRE(agent && address && stream);
    struct stream_address far;
    if (stream_address_read(address, &far, last_error()) || agent_enter(agent, last_error()))
        return last_error()->status;
    plait_status status = start(agent, &far, stream, last_error());
    if (!status)
        stream_signal(*stream, STREAM_OPEN);
    agent_leave(agent);
    return status;
}

plait_status plait_stream_status(plait_stream *stream)
{
    REQUIRE(stream);
    if (fork_check(stream->agent->fork_epoch, last_error()))
        return PLAIT_ERR_FORKED;
    pthread_mutex_lock(&stream->lock);
    plait_status status = stream->met ? PLAIT_OK : PLAIT_PENDING;
    if (stream->broken && list_empty(&stream->early))
        status = (*last_error() = stream->failure).status;
    pthread_mutex_unlock(&stream->lock);
    return status;
}

void plait_stream_close(plait_stream *stream)
{
    if (!stream || stream->agent->fork_epoch != fork_epoch())
        return;
    struct error error;
    fail(&error, PLAIT_ERR_CANCELLED, "the stream was closed");
    stream_break(stream, &error, true);
    if (stream->sends)
        sends_stop(stream, true);
    /* Said here rather than by the keeper, since the agent may be destroyed next. */
    if (!agent_enter(stream->agent, &error)) {
        stream_signal(stream, STREAM_CLOSE);
        agent_leave(stream->agent);
    }
    pthread_mutex_lock(&stream->lock);
    stream->closed = true;
    wake_keeper(stream);
    pthread_mutex_unlock(&stream->lock);
    stream_release(stream);
}
