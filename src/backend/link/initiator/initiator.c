#include "backend/link/initiator/initiator.h"

#include "backend/link/initiator/channel.h"
#include "backend/link/initiator/compression.h"
#include "backend/link/initiator/transfer.h"

#include <limits.h>
#include <stdlib.h>

enum {
    CHUNKS_STAGED_BY_POST = 8,
    FEW_CORES = 4
};

void initiator_release(struct initiator *initiator)
{
    if (!ref_drop(&initiator->base.references))
        return;
    initiator_close_meters(initiator);
    free(initiator->search.pairs.at);
    runtime_release(initiator->runtime);
    free(initiator);
}

/* What is left to do once the lock is free. */
struct deferred_work {
    struct list jobs, spent, ended, forgotten, warnings;
    bool may_send;
    struct initiator_channel *sender;
};

static bool is_lost_reply(const struct link_transfer *transfer)
{
    if (transfer->initiator->key_kind != KEY_REPLY)
        return false;
    plait_status status = transfer->core.error.status;
    /* With no region to be stale, another agent has answered at the address. */
    if (status == PLAIT_ERR_STALE)
        return !transfer->handle.local;
    return status == PLAIT_ERR_UNREACHABLE || status == PLAIT_ERR_UNCONFIRMED ||
           status == PLAIT_ERR_AUTH || status == PLAIT_ERR_PROTOCOL;
}

static void end_transfer(struct link_transfer *transfer, struct deferred_work *deferred,
                         uint64_t now_ns)
{
    if (transfer->hooks)
        transfer->hooks->ended(transfer);
    same_host_note_end(transfer, &deferred->warnings);
    if (is_lost_reply(transfer))
        targets_note_lost_reply(&transfer->initiator->backend->targets,
                                &transfer->initiator->peer.incarnation);
    bool only_notifies = !transfer->handle.local && !transfer->hooks;
    meter_transfer(transfer->initiator->meters, only_notifies, transfer->core.error.status,
                   elapsed_ns(now_ns, transfer->handle.posted_ns));
    handle_end(&transfer->handle, now_ns);
    list_append(&deferred->ended, &transfer->core.member);
}

static void wake_channel(const struct channel *core, struct deferred_work *deferred)
{
    struct initiator_channel *channel = core->connection;
    if (deferred->may_send && !deferred->sender && core->express && list_empty(&core->sent) &&
        channel_borrow(channel))
        deferred->sender = channel;
    else
        actor_wake(&channel->actor);
}

static void act(struct initiator *initiator, const struct action *action,
                struct deferred_work *deferred, uint64_t now_ns)
{
    struct error error;
    struct channel *channel = action->channel;
    switch (action->type) {
    case ACTION_OPEN:
        if (channel->must_close || channel_start(initiator, channel, &error))
            link_closed(&initiator->link, channel, &error, now_ns);
        break;
    case ACTION_WAKE:
        wake_channel(channel, deferred);
        break;
    case ACTION_DISPOSE:
        chunk_release_slot(action->chunk);
        list_append(&deferred->spent, &action->chunk->queued);
        break;
    case ACTION_END:
        end_transfer(container_of(action->transfer, struct link_transfer, core), deferred, now_ns);
        break;
    case ACTION_FORGET:
        list_append(&deferred->forgotten, &action->transfer->queued);
        break;
    case ACTION_REPORT:
        initiator_note_rail(initiator, action->rail, &deferred->warnings);
        break;
    case ACTION_RETIME:
        actor_wake(&initiator->timer);
        break;
    }
}

uint64_t link_lock(struct initiator *initiator)
{
    lock_eagerly(&initiator->lock);
    wakes_hold();
    return clock_now_ns();
}

/* `budget` is the most chunks to stage. */
static void run_actions(struct initiator *initiator, bool may_send, unsigned budget,
                        uint64_t now_ns)
{
    ASSERT_HELD(&initiator->lock);
    struct deferred_work deferred = {.may_send = may_send};
    list_init(&deferred.jobs);
    list_init(&deferred.spent);
    list_init(&deferred.ended);
    list_init(&deferred.forgotten);
    list_init(&deferred.warnings);
    struct logger *logger = &initiator->runtime->logger;
    for (bool staged = !initiator->timer_gone; staged;) {
        for (struct action action; link_next_action(&initiator->link, &action);)
            act(initiator, &action, &deferred, now_ns);
        staged = initiator_stage(initiator, &budget, now_ns);
    }
    if (initiator->link.shut && list_empty(&initiator->link.transfers))
        pthread_cond_broadcast(&initiator->quiet);
    if (initiator->link.shut && !initiator->timer_gone && link_is_empty(&initiator->link))
        actor_wake(&initiator->timer);
    list_move_all(&deferred.jobs, &initiator->unsubmitted);
    lock_release(&initiator->lock);
    jobs_submit(&deferred.jobs);
    wakes_release();

    if (deferred.sender)
        channel_help(deferred.sender, false);
    for (struct link_transfer *ended;
         (ended = list_pop(&deferred.ended, struct link_transfer, core.member));)
        handle_announce(&ended->handle);
    for (struct chunk *chunk; (chunk = list_pop(&deferred.spent, struct chunk, queued));)
        chunk_free(chunk);
    warnings_log(&deferred.warnings, logger);
    for (struct link_transfer *done;
         (done = list_pop(&deferred.forgotten, struct link_transfer, core.queued));)
        plait_transfer_release(&done->handle);
}

void link_run_actions(struct initiator *initiator, uint64_t now_ns)
{
    run_actions(initiator, false, UINT_MAX, now_ns);
}

void link_run_actions_and_send(struct initiator *initiator, uint64_t now_ns)
{
    run_actions(initiator, true, UINT_MAX, now_ns);
}

void link_run_actions_after_post(struct initiator *initiator, uint64_t now_ns)
{
    /* The first event of these chunks stages the rest. */
    run_actions(initiator, true, CHUNKS_STAGED_BY_POST, now_ns);
}

static void shut(struct initiator *initiator, plait_status status, const char *reason,
                 uint64_t now_ns)
{
    initiator_end_batching(initiator, now_ns);
    struct error error;
    fail(&error, status, "%s", reason);
    link_shut(&initiator->link, &error, now_ns);
}

void initiator_shut(struct initiator *initiator, plait_status status, const char *reason)
{
    uint64_t now_ns = link_lock(initiator);
    shut(initiator, status, reason, now_ns);
    link_run_actions(initiator, now_ns);
}

void initiator_close(struct backend_peer *peer, plait_status status, const char *reason)
{
    struct initiator *initiator = initiator_of(peer);
    initiator_shut(initiator, status, reason);
    lock_acquire(&initiator->lock);
    while (!list_empty(&initiator->link.transfers))
        lock_wait(&initiator->lock, &initiator->quiet);
    lock_release(&initiator->lock);
    initiator_release(initiator);
}

static void run_timer(struct actor *actor)
{
    struct initiator *initiator = container_of(actor, struct initiator, timer);
    uint64_t now_ns = link_lock(initiator);
    initiator_take_batch(initiator, now_ns);
    bool gone = initiator->link.shut && link_is_empty(&initiator->link);
    bool due = now_ns >= initiator->link.tick_due_ns;
    if (gone) {
        trials_cancel(initiator, &initiator->search.pairs);
        initiator_staging_stop(initiator);
        actor_remove(actor);
        initiator->timer_gone = true;
    } else if (actor_must_stop(actor)) {
        shut(initiator, PLAIT_ERR_CANCELLED, "the agent was destroyed", now_ns);
    } else {
        if (due)
            link_tick(&initiator->link, now_ns);
        if (initiator->link.shut)
            initiator->search.due_ns = NEVER;
        else if (due || now_ns >= initiator->search.due_ns)
            pair_search_run(initiator, now_ns);
        actor_alarm(actor, min_u64(initiator->link.tick_due_ns, initiator->search.due_ns));
    }
    if (due || initiator->link.shut)
        initiator_update_meters(initiator);
    link_run_actions(initiator, now_ns);
    if (gone)
        initiator_release(initiator);
}

static void init_link(struct initiator *initiator)
{
    const struct settings *settings = &initiator->runtime->settings;
    struct link_config config = {.channels = (unsigned)settings->channels,
                                 .workers = initiator->runtime->loop_count - 1,
                                 .window_bytes = settings->window_bytes,
                                 .round_robin = settings->round_robin != 0,
                                 .connect_timeout_ns = settings->connect_timeout_ns,
                                 .peer_timeout_ns = settings->peer_timeout_ns,
                                 .idle_timeout_ns = settings->idle_timeout_ns};
    const struct path_provider *best = initiator->backend->paths.at[0];
    config.expects_wide = best->same_host && initiator->routes.at[0].same_host;
    if (!best->in_band && !best->same_host) {
        config.connect_timeout_ns += best->connect_ns;
        config.express_never_bulk = true;
    } else if (initiator->routes.at[0].same_host && usable_cpu_count() <= FEW_CORES) {
        /* The ends take turns on a core, so what one has sent should still be in its cache. */
        config.base_window_bytes = 2ULL * MAX_CHUNK_BYTES;
        config.without_distance = true;
    } else if (settings->encrypt) {
        /* A chunk also spends time in the cipher, at both ends. */
        config.base_window_bytes = 8ULL * MAX_CHUNK_BYTES;
    }
    link_init(&initiator->link, &config, initiator->rails, initiator->routes.count, clock_now_ns());
    for (unsigned i = 0; i < initiator->routes.count; i++)
        initiator_open_meter(initiator, i);
    initiator_staging_start(initiator);
    compression_start(initiator);
}

plait_status initiator_start(struct link_backend *backend, const struct metadata *peer,
                             const struct address *dialled, struct initiator **initiator,
                             struct error *error)
{
    struct initiator *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory(error);
    /* Most rails are never added, and their pages stay untouched. */
    _Static_assert(offsetof(struct initiator, rails) + sizeof made->rails == sizeof *made,
                   "the rails come last");
    memset(made, 0, offsetof(struct initiator, rails));
    made->base.references = 2; /* the caller's and the timer's */
    struct runtime *runtime = backend->base.runtime;
    made->base.ops = backend->base.ops;
    made->backend = backend;
    made->runtime = runtime;
    made->peer = peer->identity;
    made->key_kind = peer->from_return_address ? KEY_REPLY : KEY_TOKEN;
    if (pair_search_start(made, &peer->endpoints, dialled, error)) {
        if (peer->from_return_address)
            targets_note_lost_reply(&backend->targets, &peer->identity.incarnation);
        free(made);
        return fail(error, error->status, "peer \"%.64s\": %s", peer->name, error->text);
    }
    memcpy(made->peer_name, peer->name, sizeof made->peer_name);
    memcpy(made->peer_host, peer->host_name, sizeof made->peer_host);
    lock_init(&made->lock, RANK_LINK);
    pthread_cond_init(&made->quiet, NULL);
    mpsc_queue_init(&made->posts);
    mpsc_queue_init(&made->copies);
    init_link(made);
    if (random_fill(&made->link_id, ID_SIZE, error) ||
        loop_add(&runtime->loops[0], &made->timer, run_timer, -1, error)) {
        initiator_close_meters(made);
        free(made->search.pairs.at);
        free(made);
        return error->status;
    }
    ref_take(&runtime->references);
    *initiator = made;
    return PLAIT_OK;
}
