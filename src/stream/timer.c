/* What a stream does in the background: connecting back, probing the far end and winding up. */
#include "stream/stream.h"

#include <stdlib.h>

#define PROBE_NS SECOND

void stream_timer_wake(plait_stream *stream)
{
    if (!stream->timer_gone)
        actor_wake(&stream->timer);
}

void stream_watch_locked(plait_stream *stream)
{
    ASSERT_HELD(&stream->lock);
    stream->used = true;
    if (!stream->watching)
        stream_timer_wake(stream);
    stream->watching = true;
}

static void connect_back(plait_stream *stream)
{
    lock_acquire(&stream->lock);
    struct contact *far = stream->far;
    stream->far = NULL;
    lock_release(&stream->lock);
    if (!far)
        return;
    struct error error;
    struct initiator *initiator = NULL;
    if (stream_link_join(stream->table, far, &initiator, &error))
        stream_break(stream, &error, false);
    free(far);
    lock_acquire(&stream->lock);
    stream->initiator = initiator;
    lock_release(&stream->lock);
    stream_signal(stream, STREAM_CREDIT);
}

/* A link notices a dead peer only while it is owed an answer, and a stream that waits is owed none.
 * Each probe is a credit, which also mends any that was too small to be sent. */
static void keep_watch(plait_stream *stream)
{
    struct actor *timer = &stream->timer;
    if (timer->alarm_ns != NEVER)
        return;
    bool waits = stream->sends && sends_are_held(stream);
    lock_acquire(&stream->lock);
    waits |= !list_empty(&stream->receives);
    bool probe = waits && !stream->signals_open[STREAM_CREDIT];
    stream->watching = waits || stream->used;
    if (stream->watching)
        actor_alarm(timer, clock_now_ns() + PROBE_NS);
    else
        spares_free(&stream->spares);
    stream->used = false;
    lock_release(&stream->lock);
    if (probe)
        stream_signal(stream, STREAM_CREDIT);
}

static void wind_up(plait_stream *stream, bool stopping)
{
    if (stream->sends)
        sends_stop(stream, false);
    if (!stopping)
        stream_signal(stream, STREAM_CLOSE);
    lock_acquire(&stream->lock);
    /* The link stays until the handle goes, since sends may still be confirmed on it. */
    bool gone = stream->timer_gone =
        stopping || (stream->closed && !stream->signals_open[STREAM_CLOSE]);
    lock_release(&stream->lock);
    if (!gone)
        return;
    actor_remove(&stream->timer);
    stream_table_remove(stream->table, stream);
    if (stream->initiator)
        stream_link_leave(stream->table, stream->initiator);
    stream_release(stream);
}

void stream_timer_run(struct actor *actor)
{
    plait_stream *stream = container_of(actor, plait_stream, timer);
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
