/* The target's end of one channel: it drives a responder with a real connection, memory and GPU.
 * All but `finished`, `runs_soon` and `evicted` is its loop's. */
#ifndef PLAIT_BACKEND_LINK_TARGET_CHANNEL_H
#define PLAIT_BACKEND_LINK_TARGET_CHANNEL_H

#include "backend/link/compressing.h"
#include "backend/link/framing.h"
#include "backend/link/link_backend.h"
#include "link/responder.h"

/* The job's layout and error serve requests for host memory too. */
struct target_request {
    struct request core;
    struct target_channel *channel;
    struct copy_job job;
    struct notification *notification;
    void *stream_receive;      /* if it is part of a stream's message */
    struct held_arrival *held; /* while the GPU reads it */
    bool has_slot;
    uint8_t path_bits;
    uint64_t submitted_ns;
    uint32_t gpu_wait_us;
};

struct target_channel {
    struct actor actor;
    struct link_backend *backend;
    struct tcp_connection *connection; /* NULL once closed, while GPU work finishes */
    struct payload_path *path;
    struct hello hello;
    struct target *target;
    atomic_bool evicted;
    struct meter meter;
    struct responder responder;

    bool explains_failure; /* a path was offered, and its failures do not show on the connection */
    unsigned delivered;    /* a bit for each queue with a notification that was not announced */
    struct staging_waiter waiters[DIRECTION_COUNT];
    unsigned slots_held[DIRECTION_COUNT];
    bool waits_for_slot[DIRECTION_COUNT];
    uint64_t answered_ns; /* when an express channel last had nothing left to answer */
    bool in_quick_series; /* the request after that came at once */

    struct payload receiving;     /* its owner is NULL between payloads */
    uint64_t bytes_in, bytes_out; /* at the last heartbeat */
    struct codec_buffer compressed_in, compressed_out;

    struct lock lock;
    struct list finished;  /* jobs that the GPU's thread is done with */
    atomic_bool runs_soon; /* for the rest of a payload, so finished bulk jobs need not wake it */
};

static inline struct target_request *request_of(const struct request *core)
{
    return container_of(core, struct target_request, core);
}

/* Takes the connection, whose next message is the welcome. */
void target_channel_start(struct link_backend *backend, struct tcp_connection *connection,
                          const struct hello *hello);
/* Replaces the channel's path. `offer` is NULL for the socket. */
plait_status target_open_path(struct target_channel *channel, struct path_provider *provider,
                              struct reader *offer, struct error *error);

/* frames.c. IO_DONE means that there is more to read. */
enum io_result target_receive(struct target_channel *channel);

/* requests.c */
extern const struct responder_callbacks target_callbacks;
/* Checks a request's memory, and gives it to the responder. A failure closes the channel. */
plait_status request_begin(struct target_channel *channel, const struct frame *frame,
                           struct reader *body, struct error *error);
/* Takes the data of the WRITE that is next, and applies it. */
enum io_result request_receive(struct target_request *request);
/* Takes finished jobs, and starts those READs that can have a slot. */
void target_advance_jobs(struct target_channel *channel);

/* answers.c */
enum io_result target_send(struct target_channel *channel, bool *more);
/* Whether an answer would have to wait for the peer. */
bool target_is_backed_up(const struct target_channel *channel);

#endif
