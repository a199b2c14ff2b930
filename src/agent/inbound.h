/* The target's end of one channel. Everything but `finished` and `evicted` is its loop's. */
#ifndef PLAIT_AGENT_INBOUND_H
#define PLAIT_AGENT_INBOUND_H

#include "agent/agent.h"
#include "agent/framing.h"

/* A frame from the initiator, until it has been answered. The job's layout and error serve requests
 * for host memory too. */
struct request {
    struct inbound *connection;
    struct frame frame;
    struct copy_job job;
    struct letter *letter;
    struct receive *receive; /* if it is part of a stream's message */
    uint64_t submitted_ns;
    uint32_t gpu_wait_us;
    struct list queued;
};

struct inbound {
    struct actor actor;
    plait_agent *agent;
    struct tcp_stream *stream; /* NULL once closed, while GPU work finishes */
    struct handshake handshake;
    struct target *target;
    struct channel_record *record; /* NULL until admitted */
    atomic_bool evicted;
    struct meter meter;

    bool delivered; /* a notification that has not been announced */
    uint64_t last_number;
    unsigned request_count, unanswered_count, job_count;
    struct list unstaged; /* READs that wait for a slot */
    struct list answers;  /* ready to go */
    struct list lent;     /* answered, and waiting for their receipts */
    struct staging_waiter waiters[DIRECTION_COUNT];
    unsigned slots_held[DIRECTION_COUNT];
    bool waits_for_slot[DIRECTION_COUNT];

    struct request *receiving, *answering;
    bool needs_slot; /* `receiving` does, and until then nothing is read */
    struct layout in_layout, out_layout;
    struct payload in_payload, out_payload;

    /* How things stood at the last heartbeat. */
    uint64_t moved_ns, bytes_in, bytes_out;

    pthread_mutex_t lock;
    struct list finished; /* jobs that the GPU thread is done with */
};

/* The listener's `admit`; the context is the agent. */
void inbound_start(void *context, struct tcp_stream *stream, const struct handshake *handshake);

/* inbound_requests.c. IO_DONE means that there is more to read. */
enum io_result inbound_receive(struct inbound *connection);
/* Takes finished jobs, and starts those READs that can have a slot. */
void inbound_advance_jobs(struct inbound *connection);
/* `settled` as for slot_release(). */
void request_free(struct request *request, bool settled);

/* inbound_answers.c */
enum io_result inbound_send(struct inbound *connection, bool *more);

#endif
