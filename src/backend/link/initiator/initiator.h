/* Drives one link with real connections and GPUs.
 *
 * The link is a monitor. Whichever thread has an event for it calls link_lock(), reports the event
 * to the engine, and calls link_run_actions(). Sockets are their channels' alone, and the GPU's
 * thread touches none. While a thread has joined `posts` or `copies`, those events wait there for
 * it. */
#ifndef PLAIT_BACKEND_LINK_INITIATOR_INITIATOR_H
#define PLAIT_BACKEND_LINK_INITIATOR_INITIATOR_H

#include "backend/link/initiator/pair_search.h"
#include "backend/link/initiator/same_host.h"
#include "backend/link/link_backend.h"
#include "base/mpsc_queue.h"
#include "control/greeting.h"
#include "link/link.h"

/* What compressing a transfer would take. */
enum transfer_ends {
    ENDS_IN_HOST,    /* both CPUs */
    ENDS_ON_A_GPU,   /* a CPU, or a kernel that it would not need otherwise */
    ENDS_IN_KERNELS, /* only the gather and the scatter that it has anyway */
    ENDS_COUNT
};

struct initiator {
    struct backend_peer base;
    struct link_backend *backend;
    struct runtime *runtime;
    char peer_name[PLAIT_MAX_NAME + 1], peer_host[PLAIT_MAX_NAME + 1];
    struct identity peer;
    enum key_kind key_kind; /* of its token */
    struct id link_id;
    struct routes routes; /* by rail; one that has channels may be read without the lock */
    struct placement placement;
    struct meter meters[PLAIT_MAX_RAILS]; /* by rail; all lead to the same peer */

    struct lock lock;
    CACHE_LINE_GAP(after_lock); /* since those that wait for it keep taking its line */
    struct link link;
    struct actor timer;
    bool timer_gone;
    pthread_cond_t quiet;                         /* once shut: every transfer has ended */
    struct staging_account accounts[OP_COUNT][2]; /* by operation, then express */
    struct staging_waiter waiters[OP_COUNT][2];
    bool waits_for_slot[OP_COUNT][2];
    bool gathers;            /* the latest WRITE of a large chunk went through the kernel */
    struct list unsubmitted; /* jobs of whoever holds the lock */

    struct governor governors[OP_COUNT][ENDS_COUNT];
    bool knows_bulk_path, may_compress; /* from the latest bulk channel to open */

    bool batching; /* the timer takes from both queues */
    struct mpsc_queue posts, copies;
    struct same_host_state same_host;
    struct pair_search search;
    struct rail rails[PLAIT_MAX_RAILS];
};

static inline struct initiator *initiator_of(struct backend_peer *peer)
{
    return container_of(peer, struct initiator, base);
}

enum {
    MAX_BATCHED_BYTES = 128 * KIB /* of a transfer whose post may wait in the queue */
};

/* The slot behind `chunk->staging`. */
struct staged_chunk {
    struct initiator *initiator;
    struct chunk *chunk;
    struct gpu *gpu;
    bool in_place;             /* the path reads the job's layout itself */
    struct held_arrival *held; /* what the job reads */
    struct copy_job job;
};

plait_status initiator_start(struct link_backend *backend, const struct metadata *peer,
                             const struct address *dialled, struct initiator **initiator,
                             struct error *error);
/* Closes its channels and stops its transfers, without waiting for either. */
void initiator_shut(struct initiator *initiator, plait_status status, const char *reason);
/* The backend's close_peer(). */
void initiator_close(struct backend_peer *peer, plait_status status, const char *reason);
void initiator_release(struct initiator *initiator);

/* Every event for the link goes between these two. The first returns the time. The second
 * carries out the engine's actions, and releases the lock. */
uint64_t link_lock(struct initiator *initiator);
void link_run_actions(struct initiator *initiator, uint64_t now_ns);
/* The same, but a quiet express channel sends on this thread, which saves waking its own. */
void link_run_actions_and_send(struct initiator *initiator, uint64_t now_ns);
/* The same again, and all but the start of the staging is left to others. */
void link_run_actions_after_post(struct initiator *initiator, uint64_t now_ns);

/* batching.c, under the lock. */
/* After a small transfer was posted. */
void initiator_consider_batching(struct initiator *initiator);
/* After either, the link knows of every transfer that was posted. */
void initiator_take_batch(struct initiator *initiator, uint64_t now_ns);
void initiator_end_batching(struct initiator *initiator, uint64_t now_ns);

/* rails.c */
/* For a rail that has a new route. */
void initiator_open_meter(struct initiator *initiator, unsigned rail);
void initiator_close_meters(struct initiator *initiator);
/* Under the lock, after a channel has opened, closed or been fenced. */
void initiator_update_meters(struct initiator *initiator);
plait_status initiator_describe_rail(struct initiator *initiator, size_t index,
                                     plait_rail_info *info, struct error *error);
/* Under the lock: adds a warning that the rail went down or came back. */
void initiator_note_rail(const struct initiator *initiator, unsigned index, struct list *warnings);
void initiator_note_slow_path(const struct initiator *initiator, plait_log_level level,
                              const char *reason, struct list *warnings);
void warnings_log(struct list *warnings, struct logger *logger);

/* staging.c, under the lock. */
void initiator_staging_start(struct initiator *initiator);
void initiator_staging_stop(struct initiator *initiator);
/* Gives slots to at most `*budget` chunks, and counts them off; false if none got one. */
bool initiator_stage(struct initiator *initiator, unsigned *budget, uint64_t now_ns);
/* Starts the chunk's job once the lock is free. */
void initiator_copy(struct initiator *initiator, struct staged_chunk *staged);
/* Reports the finished copies that wait in the queue. */
void initiator_take_copies(struct initiator *initiator, uint64_t now_ns);
void chunk_release_slot(struct chunk *chunk);

/* The rest of that file, without the lock. */
void jobs_submit(struct list *jobs);
void chunk_free(struct chunk *chunk);
/* Of a list in GPU memory that is not empty. Judged by its first chunk, at the smallest that that
 * may be. */
bool staging_needs_kernel(const plait_pieces *pieces);

#endif
