/* One end of a stream. A message is a WRITE that names its stream and its number instead of a
 * region, so it is cut, spread, fenced and sent again like any other. The receiver says how many
 * receives it has posted, over a link of its own, and the sender runs only so far ahead of that. */
#ifndef PLAIT_STREAM_STREAM_H
#define PLAIT_STREAM_STREAM_H

#include "backend/link/initiator/transfer.h"
#include "stream/address.h"
#include "stream/spares.h"
#include "stream/table.h"

/* What a message counts for against `ahead_bytes`, so that empty ones are bounded too. */
static inline uint64_t message_cost(uint64_t size)
{
    return min_u64(size, UINT32_MAX) + 1024;
}

struct plait_stream {
    atomic_size_t references;
    struct runtime *runtime;
    struct stream_table *table;
    bool sends;
    uint64_t key;
    uint32_t ahead_bytes;                 /* the receiver's */
    uint8_t address[SEALED_ADDRESS_SIZE]; /* a sender's is sealed */
    struct list member;                   /* under the table's lock */

    struct lock lock;
    struct initiator *initiator; /* set once: at the start, or when the receiver is told where */
    uint64_t far_key;            /* 0 until known */
    struct contact *far;         /* from its arrival until the timer has connected */
    bool met, closed;
    atomic_bool broken;
    struct error failure; /* unchanging once broken */

    struct actor timer;
    bool timer_gone, watching, used, said_close;
    unsigned signals_open[STREAM_KIND_COUNT];

    /* The receiving end. Both lists are in order of number. */
    struct list receives; /* posted and not ended */
    struct list early;    /* messages that have no receive yet */
    uint64_t posted, early_cost, untold_cost;
    struct spares spares;
    bool arrived_unsealed; /* a message did, by a path that does not encrypt */

    /* The sending end, under the initiator's lock. */
    struct list running;    /* not ended */
    struct list uncredited; /* past `credit`, with a reference each; those held back come last */
    struct stream_send *first_held;
    uint64_t sent, credit, ahead_cost;
    /* `ahead_bytes`, but 0 until the receiver knows where we are. One that had a message before
     * that could never learn that we have gone. */
    uint32_t allowed_ahead;
    pthread_cond_t drained;
};

/* A transfer on a stream: a message, or a signal to the far end. */
struct stream_send {
    struct link_transfer transfer;
    plait_stream *stream;
    struct stream_header header;
    struct list running, uncredited;
};

/* stream.c */
/* `far` is NULL for the receiving end. Between runtime_enter() and runtime_leave(). */
plait_status stream_start(struct stream_table *table, const struct contact *far,
                          plait_stream **made, struct error *error);
void stream_release(plait_stream *stream);
/* Only the first cause counts. Unless it is `ours`, messages that came whole can still be taken. */
void stream_break(plait_stream *stream, const struct error *cause, bool ours);
void stream_break_locked(plait_stream *stream, const struct error *cause, bool ours);
void stream_signal_ended(plait_stream *stream, enum stream_kind kind, const struct error *outcome);

/* timer.c */
void stream_timer_run(struct actor *actor);
/* Under the stream's lock. */
void stream_timer_wake(plait_stream *stream);
/* Something now waits for the far end. */
void stream_watch_locked(plait_stream *stream);

/* sending.c. Not under the stream's lock. */
/* Does nothing while the far end's address is unknown. */
void stream_signal(plait_stream *stream, enum stream_kind kind);
void sends_take_credit(plait_stream *stream, uint64_t credit);
bool sends_are_held(plait_stream *stream);
/* Of a broken stream. With `wait`, returns when all have ended, for which it asks no peer. */
void sends_stop(plait_stream *stream, bool wait);

/* receiving.c. Under the stream's lock. */
void receives_fail(plait_stream *stream, bool keep_whole_messages);

#endif
