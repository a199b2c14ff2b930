/* The initiator's side of a link. It does no I/O and reads no clock: its driver reports events with
 * the time, then takes actions until there are none. The driver holds one lock around all of it. */
#ifndef PLAIT_LINK_LINK_H
#define PLAIT_LINK_LINK_H

#include "base/clock.h"
#include "link/governor.h"
#include "link/health.h"
#include "link/wire.h"

enum operation {
    OP_WRITE,
    OP_READ,
    OP_COUNT
};

/* Express transfers have a channel to themselves. Short and long ones take turns on the others. */
enum size_class {
    CLASS_EXPRESS,
    CLASS_SHORT,
    CLASS_LONG,
    CLASS_COUNT
};

struct transfer {
    /* Set by the driver before link_post(); the rest must be zero. */
    enum operation op;
    uint64_t bytes;
    const plait_pieces *local, *remote; /* optional; they bound the entries in a chunk */
    bool notifies;
    bool pings; /* its notification is empty, and goes to no queue */
    uint8_t queue;
    uint32_t message_size;
    bool staged; /* its local memory is on a GPU */
    bool wide; /* so is the peer's, and it asks for wide chunks; the link clears it if they fail */
    bool held; /* until link_release_hold() */
    uint64_t deadline_ns;

    /* Whoever touches local memory reads this first, without the lock. */
    atomic_bool stopped;
    uint64_t placed;
    uint64_t saved; /* of those bytes, by compression */
    uint32_t rails;
    bool bulk_went_express;

    enum size_class size_class;
    uint64_t serial, split_bytes, unsent, give_up_ns;
    uint32_t chunk_bytes;
    unsigned chunks;   /* that exist */
    unsigned sent;     /* of those, unanswered */
    unsigned in_doubt; /* of those, able to change something at the peer */
    unsigned touching; /* using local memory now */
    bool notified, lost, gave_up, ended;
    struct list member, queued;
    struct error error; /* the outcome, once it has ended */
};

/* Before its transfer falls back to ordinary chunks. A path that could not map the source has its
 * own memory left to try. */
enum {
    MAX_WIDE_ATTEMPTS = 2
};

struct chunk {
    struct transfer *transfer;
    uint64_t position;
    uint32_t bytes;
    uint32_t wire_bytes; /* what it counts for in windows and rates */
    bool notifies;
    bool wide;     /* it has no slot, and only the link's wide channel takes it */
    void *staging; /* the driver's; a staged transfer's bytes have it before they are sent */
    /* The driver's too. */
    enum chunk_plan plan;
    uint32_t payload_bytes; /* what it took on the wire, once that is known */
    uint32_t sampled_bytes; /* what a sample says that it would shrink to, or 0 */

    uint64_t number, ready_ns, sent_ns;
    unsigned attempts;
    uint64_t first_lost_ns; /* or 0 */
    uint8_t rail;
    bool touching;
    bool with_path; /* the driver's: its payload is still being sent */
    bool ahead;     /* staged, and not yet sent */
    struct list queued;
};

/* Whether it can change anything at the peer. */
static inline bool chunk_changes_peer(const struct chunk *chunk)
{
    return chunk->transfer->op == OP_WRITE || chunk->notifies;
}

/* Whether so much of the transfer comes after it that a short wait for a GPU launch costs nothing.
 */
static inline bool chunk_has_followers(const struct chunk *chunk)
{
    return chunk->transfer->bytes - chunk->position > 16 * (uint64_t)MAX_CHUNK_BYTES;
}

enum channel_state {
    CHANNEL_OPENING,
    CHANNEL_OPEN,
    CHANNEL_CLOSING,
    CHANNEL_FENCING
};

struct channel {
    uint64_t id, generation;
    uint8_t index, rail;
    bool express;
    bool small_segments; /* its rail drops large packets, and there is no other */
    void *connection;    /* the driver's */
    bool takes_wide;     /* set by the driver before link_opened() */
    /* The driver uses these without the lock. */
    _Atomic uint64_t heard_ns; /* it sets this whenever bytes arrive */
    atomic_bool must_close;    /* it should close the socket and call link_closed() */
    atomic_bool must_let_go;   /* it should call link_let_go() */
    atomic_bool must_spill;    /* it should clear this, and spill the slots of what it has sent */
    atomic_bool must_inspect;  /* it should call link_inspected() */

    enum channel_state state;
    uint64_t record_id;
    struct list sent; /* unanswered chunks, oldest first */
    uint64_t last_number, bytes_in_flight;
    struct chunk *sending, *receiving; /* chunks that touch local memory through it */
    uint64_t started_ns, used_ns, answered_ns, owed_since_ns, contradicted_ns;
    uint64_t expected_ns; /* since when it is about to ask for a chunk, or 0 */
    unsigned questions;   /* unanswered pings and fences */
    bool holds_slots;     /* perhaps */
    bool idle, retiring, ping_due, pinged;
    bool fence_due, fence_asked;
    unsigned fence_tries;
    struct channel_health health;
    struct list member, flagged;
};

struct rail {
    bool spare;                 /* set by the driver after link_init() */
    bool retired;               /* it opens no channel, and counts for nothing */
    uint64_t base_window_bytes; /* set by the driver if its payload path asks for one */
    plait_rail_state state;
    bool verified;
    bool refused; /* its latest connection attempt failed */
    bool reported_down, changed;
    struct error error;
    uint64_t down_since_ns, retry_ns, backoff_ns, round_trip_ns;
    uint64_t bytes, failures, resent_bytes;
    struct rail_health health;

    /* Its rate is sample_bytes over sample_ns, counting only time with bulk in flight. */
    uint64_t bytes_in_flight, sample_bytes, sample_ns, sampled_ns;
};

struct link_config {
    unsigned channels; /* 0: one for each worker and rail */
    unsigned workers;
    uint64_t window_bytes;
    uint64_t base_window_bytes; /* 0: what suits TCP */
    bool without_distance; /* a round trip is only waiting for a core, which no window covers */
    bool express_never_bulk;
    bool expects_wide; /* so wide transfers wait for the first bulk channel, and are not staged */
    bool round_robin;
    uint64_t connect_timeout_ns, peer_timeout_ns, idle_timeout_ns; /* the last two: 0 is never */
};

/* The chunks of bulk or of express transfers that are staged ahead of the channels. */
struct lookahead {
    unsigned staged;
    unsigned most; /* 0 once they have waited in vain, and one more with each answer */
    uint64_t sent_ns;
    struct list restage[OP_COUNT]; /* chunks that have given their slots back */
};

struct link {
    struct link_config config;
    struct rail *rails;
    unsigned rail_count;
    uint64_t generation, last_channel_id, last_serial;
    bool index_taken[CHANNEL_INDEXES];
    struct list channels, fences;
    struct channel *express;
    struct channel *wide; /* one is enough for a GPU, and each would need its own shared memory */
    bool awaits_wide;
    unsigned fence_count, express_fences;
    bool warming, express_carries_bulk;
    bool stalled; /* the peer has been silent too long to be given more slots */
    bool shut;
    bool searching; /* set by the driver while it may yet find a rail, which holds off giving up */

    struct list transfers;                       /* until they end */
    unsigned transfer_count;                     /* until they are forgotten */
    struct list unsplit[CLASS_COUNT];            /* transfers in host memory */
    struct list unstaged[CLASS_COUNT][OP_COUNT]; /* transfers that wait for slots */
    struct list ready[CLASS_COUNT];              /* chunks */
    struct lookahead lookahead[2];               /* by whether express */
    struct list draining;                        /* stopped transfers */
    uint64_t express_bytes;                      /* of express transfers that have not ended */
    uint64_t unsent_bulk, last_turn, peer_gpu_wait_ns;
    bool long_sends_next, long_stages_next[OP_COUNT];

    uint64_t proof_ns; /* the peer ran at some time after this */
    uint64_t heard_ns, answered_ns, busy_since_ns, busy_until_ns, cut_off_since_ns, express_seen_ns;
    uint64_t bulk_refused_since_ns; /* or 0 */
    uint64_t next_deadline_ns, ticked_ns, planned_ns;
    uint64_t tick_due_ns; /* when to call link_tick() */

    struct list spent, ended, forgotten, flagged;
    bool tick_moved, rails_changed;
};

enum action_type {
    ACTION_OPEN,    /* connect `channel`, then report link_opened() or link_closed() */
    ACTION_WAKE,    /* `channel` has something to send, must close, or must let go of memory */
    ACTION_DISPOSE, /* release `chunk`'s staging and free() it */
    ACTION_END,     /* `transfer` has its outcome and is done with local memory */
    ACTION_FORGET,  /* the link no longer points to `transfer` */
    ACTION_REPORT,  /* `rail` went down while the peer lives, or came back */
    ACTION_RETIME,  /* tick_due_ns moved closer */
};

struct action {
    enum action_type type;
    struct channel *channel;
    struct chunk *chunk;
    struct transfer *transfer;
    unsigned rail;
};

/* `rails` is zeroed memory that outlives the link, with room for any that join later. The link
 * connects at its first tick. */
void link_init(struct link *link, const struct link_config *config, struct rail *rails,
               unsigned rail_count, uint64_t now_ns);
bool link_next_action(struct link *link, struct action *action);
void link_tick(struct link *link, uint64_t now_ns);
/* Stops every transfer without waiting for the peer, and closes every channel. A later post starts
 * a new generation. */
void link_abort(struct link *link, const struct error *error, uint64_t now_ns);
/* The same, for good: it opens no channel again, and nothing more may be posted. */
void link_shut(struct link *link, const struct error *error, uint64_t now_ns);
/* Whether it holds no channel and no transfer, and so needs no cleaning up. */
bool link_is_empty(const struct link *link);

/* ---- Rails ---- */

/* Takes a retired rail back, or with the index `rail_count` adds one. */
void link_use_rail(struct link *link, unsigned index, bool spare, uint64_t now_ns);
void link_retire_rail(struct link *link, unsigned index, uint64_t now_ns);
/* Clears a retired rail for another route. False while it is not retired or has channels. */
bool link_forget_rail(struct link *link, unsigned index);

/* ---- Transfers ---- */

/* On an idle link smaller chunks spread a short transfer over more channels. */
uint32_t link_idle_chunk_bytes(uint64_t transfer_bytes);
void link_post(struct link *link, struct transfer *transfer, uint64_t now_ns);
/* These three may be called at any time after the post, even on a forgotten transfer. */
void link_release_hold(struct link *link, struct transfer *transfer, uint64_t now_ns);
void link_stop(struct link *link, struct transfer *transfer, const struct error *error,
               uint64_t now_ns);
/* Stops it, and ends it without waiting for the peer's answers. */
void link_abandon(struct link *link, struct transfer *transfer, const struct error *error,
                  uint64_t now_ns);

/* ---- Staging ---- */

/* The transfer that should get the next slot, or NULL. A long one is passed over while it has
 * `most_lead_bytes` staged and not sent. */
struct transfer *link_next_to_stage(struct link *link, enum operation op, bool express,
                                    uint64_t most_lead_bytes, uint64_t now_ns);
/* Whether its next chunk will be wide. That needs no slot, and a WRITE's is staged at once. */
static inline bool link_stages_wide(const struct link *link, const struct transfer *transfer)
{
    return transfer->wide && link->wide;
}

/* Gives that transfer's next chunk a slot. For a WRITE the driver fills it and reports
 * link_staged(), and may release it once the chunk is sent. NULL without memory, which stops the
 * transfer. */
struct chunk *link_stage(struct link *link, struct transfer *transfer, void *staging,
                         uint64_t now_ns);
/* The GPU has filled a WRITE's slot, or emptied a READ's. */
void link_staged(struct link *link, struct chunk *chunk, const struct error *outcome,
                 uint64_t now_ns);

/* Whether the peer has answered a request just now. */
bool link_is_answered(const struct link *link, uint64_t now_ns);

/* ---- Channels ---- */

/* What the transport knows of the channel's connection. */
void link_inspected(struct link *link, struct channel *channel,
                    const struct transport_sample *sample, uint64_t now_ns);
/* The handshake is done, but the echo of the channel's full-size probe has not come. */
void link_probing(struct channel *channel, uint64_t now_ns);
/* For a bulk channel this says that full-size packets have passed both ways. */
void link_opened(struct link *link, struct channel *channel, uint64_t record_id, bool verified,
                 uint64_t now_ns);
/* Before link_closed(): another channel may do better, so its rail is not to blame. */
void link_replace(struct link *link, struct channel *channel);
/* The socket is closed and the driver is done with `channel`. `error` is ignored if the link asked
 * for the closing. PLAIT_ERR_STALE has an open channel replaced, with no blame on its rail. */
void link_closed(struct link *link, struct channel *channel, const struct error *error,
                 uint64_t now_ns);

/* The next frame for an open channel that has sent all the earlier ones, with `*chunk` for a WRITE
 * or READ. After false the channel is woken when there is one. */
bool link_next_frame(struct link *link, struct channel *channel, uint64_t now_ns,
                     struct frame *frame, struct chunk **chunk);
/* Whether a chunk that was sent goes on using local memory, past the next frame and even when its
 * transfer stops. link_closed() ends that too. */
void link_keep_touching(struct link *link, struct channel *channel, struct chunk *chunk, bool keep);
/* The unanswered chunk of that number, or NULL. */
struct chunk *link_find_sent(struct channel *channel, uint64_t number);
/* The chunk that an answer is for, or NULL. A READ may then be received into local memory. */
struct chunk *link_answer_begins(struct link *link, struct channel *channel, uint64_t number);
/* The whole answer is in. True for a staged READ, which the driver now places and reports with
 * link_staged(). */
bool link_answered(struct link *link, struct channel *channel, struct chunk *chunk,
                   const struct error *outcome, uint64_t now_ns);
/* How many bytes a chunk that is unanswered takes on the wire, if not as many as in memory. */
void link_note_wire_size(struct link *link, struct channel *channel, struct chunk *chunk,
                         uint32_t size);
/* How long the peer says that a chunk waited for its GPU. Windows grow to cover that. */
void link_note_gpu_wait(struct link *link, const struct channel *channel, uint64_t wait_ns);
/* The driver will check `stopped` before it next touches memory through this channel. */
void link_let_go(struct link *link, struct channel *channel);
/* These two are false if nothing like it was asked. `report` is used with PLAIT_OK. */
bool link_ponged(struct link *link, struct channel *channel, uint64_t sent_ns, uint64_t now_ns);
bool link_fenced(struct link *link, struct channel *channel, uint64_t fenced_id,
                 plait_status status, const struct fence_report *report, uint64_t now_ns);

#endif
