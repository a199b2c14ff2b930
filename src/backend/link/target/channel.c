/* A target channel's life: admission, heartbeats, and closing. */
#include "backend/link/target/channel.h"

#include "channel/linger.h"
#include "channel/tcp/socket.h"
#include "topology/kernel_id.h"

#include <stdlib.h>

#define QUICK_SERIES_NS (80 * MICROSECOND)
#define ADMISSION_RETRY_NS MILLISECOND

/* Under the targets' lock, which keeps the channel from leaving meanwhile. */
static void evict(void *argument)
{
    struct target_channel *channel = argument;
    ASSERT_HELD(&channel->backend->targets.lock);
    if (!atomic_exchange(&channel->evicted, true))
        counter_add(&channel->meter.rail->failures, 1);
    actor_wake(&channel->actor);
}

static void send_welcome(struct link_backend *backend, struct tcp_connection *connection,
                         const struct hello *hello, plait_status status, uint64_t record_id)
{
    struct runtime *runtime = backend->base.runtime;
    uint32_t features = paths_features(&backend->paths) | compression_features(&runtime->settings);
    struct welcome welcome = {.status = status,
                              .features = hello->features & features,
                              .record_id = record_id,
                              .same_kernel = kernel_may_be_ours(&hello->kernel),
                              .plaintext = !runtime->settings.encrypt,
                              .seen_from = tcp_peer_address(connection->fd)};
    pthread_rwlock_rdlock(&runtime->host_lock);
    welcome.through_own_nic = tcp_answers_through_own_nic(connection->fd, &runtime->host);
    pthread_rwlock_unlock(&runtime->host_lock);
    struct writer out = tcp_message(connection);
    welcome_write(&out, &welcome);
    tcp_queue(connection, &out);
    if (welcome.plaintext && !status) {
        tcp_stop_sealing(connection);
        tcp_stop_opening(connection);
    }
    tcp_flush(connection);
}

/* PLAIT_PENDING while an older channel is still being evicted. */
static plait_status seek_admission(struct target_channel *channel)
{
    const struct hello *hello = &channel->hello;
    plait_status status = targets_admit(&channel->backend->targets, channel->target, hello, channel,
                                        &channel->responder.record);
    if (status == PLAIT_PENDING)
        actor_alarm(&channel->actor, clock_now_ns() + ADMISSION_RETRY_NS);
    else
        send_welcome(channel->backend, channel->connection, hello, status,
                     channel->target->record_id);
    return status;
}

plait_status target_open_path(struct target_channel *channel, struct path_provider *provider,
                              struct reader *offer, struct error *error)
{
    struct runtime *runtime = channel->backend->base.runtime;
    struct address local = tcp_local_address(channel->connection->fd);
    struct interface nic = runtime_find_interface(runtime, &local);
    struct path_config config = {.connection = channel->connection,
                                 .owner = &channel->actor,
                                 .nic = nic.name,
                                 .logger = &runtime->logger};
    channel->explains_failure = offer != NULL;
    return replace_path(&channel->path, provider, &config, offer, error);
}

/* False when the initiator has left something unfinished for too long. */
static bool look(struct target_channel *channel, uint64_t now_ns)
{
    struct tcp_connection *connection = channel->connection;
    struct payload_path *path = channel->path;
    struct activity activity = {
        .heard = connection->bytes_in != channel->bytes_in,
        .spoke = connection->bytes_out != channel->bytes_out,
        .backed_up = target_is_backed_up(channel),
        .path_is_busy = path->ops->is_busy(path),
        .needs_slot = {channel->waits_for_slot[FROM_GPU], channel->waits_for_slot[TO_GPU]}};
    struct verdict verdict = responder_look(&channel->responder, &activity, now_ns);
    if (verdict.spill_input)
        path->ops->spill(path, TO_GPU);
    if (verdict.spill_output) {
        path->ops->spill(path, FROM_GPU);
        lent_slots_mark_overdue(&path->loans);
    }
    if (verdict.beat && tcp_can_queue(connection)) {
        struct writer out = tcp_message(connection);
        frame_write(&out, (struct frame){.type = FRAME_HEARTBEAT});
        tcp_queue(connection, &out);
        tcp_flush(connection);
    }
    channel->bytes_in = connection->bytes_in;
    channel->bytes_out = connection->bytes_out;
    return !verdict.timed_out;
}

static bool keep_watch(struct target_channel *channel)
{
    struct actor *actor = &channel->actor;
    const struct payload_path *path = channel->path;
    bool unfinished = channel->responder.request_count || !list_empty(&path->loans) ||
                      tcp_has_input(channel->connection) || channel->connection->sending ||
                      path->ops->is_busy(path);
    /* What the peer read before a pause does not show that it reads after it. */
    channel->responder.sent_data &= unfinished;
    if (!unfinished || actor->alarm_ns != NEVER)
        return true;
    uint64_t now_ns = clock_now_ns();
    actor_alarm(actor, now_ns + HEARTBEAT_NS);
    return look(channel, now_ns);
}

/* A peer that posts one small transfer after another would wait for this thread at each. */
static void stay_awake(struct target_channel *channel, bool was_idle)
{
    uint64_t now_ns = clock_now_ns();
    if (was_idle)
        channel->in_quick_series = now_ns - channel->answered_ns < QUICK_SERIES_NS;
    if (channel->responder.request_count)
        return;
    channel->answered_ns = now_ns;
    if (channel->in_quick_series)
        actor_stay_awake(&channel->actor, now_ns + QUICK_SERIES_NS);
}

/* False when the connection should close. */
static bool exchange(struct target_channel *channel)
{
    struct actor *actor = &channel->actor;
    struct tcp_connection *connection = channel->connection;
    const struct responder *responder = &channel->responder;
    /* An agent often ends as soon as it has a notification, whose answer must still get out. */
    bool stopping = actor_must_stop(actor);
    bool was_idle = !responder->request_count;
    uint64_t last_number = responder->last_number;
    listen_on_alarm(connection, actor);
    enum io_result received = stopping ? IO_BLOCKED : target_receive(channel);
    channel->runs_soon = !stopping && channel->receiving.owner && tcp_is_waiting(connection);
    target_advance_jobs(channel);
    bool more = false;
    if (target_send(channel, &more) == IO_FAILED || received == IO_FAILED ||
        channel->path->ops->status(channel->path, &connection->error) < 0)
        return false;
    if (stopping)
        return responder->copy_count > 0;
    if (channel->hello.express && (!was_idle || responder->last_number != last_number))
        stay_awake(channel, was_idle);
    if (more || received == IO_DONE)
        actor_wake(actor);
    return keep_watch(channel);
}

/* False when the connection should close. */
static bool serve(struct target_channel *channel)
{
    tcp_take_events(channel->connection, &channel->actor.events);
    if (channel->evicted)
        return false;
    if (channel->responder.record)
        return exchange(channel);
    if (channel->connection->hung_up || actor_must_stop(&channel->actor))
        return false;
    plait_status status = seek_admission(channel);
    return status ? status == PLAIT_PENDING : exchange(channel);
}

/* Tells the initiator why, if that can be done without waiting. */
static void explain_failure(struct tcp_connection *connection)
{
    const struct error *error = &connection->error;
    if (!error->status || !tcp_can_queue(connection))
        return;
    struct writer out = tcp_message(connection);
    struct writer header = frame_begin(&out);
    write_bytes(&out, error->text, strlen(error->text));
    frame_finish(&header, &out, &(struct frame){.type = FRAME_FAULT, .status = error->status});
    tcp_queue(connection, &out);
    tcp_flush(connection);
}

static void stop_serving(struct target_channel *channel)
{
    struct tcp_connection *connection = channel->connection;
    if (connection->damaged)
        counter_add(&channel->meter.rail->damaged_frames, 1);
    if (connection->damaged || connection->error.status == PLAIT_ERR_PROTOCOL)
        log_line(&channel->backend->base.runtime->logger, PLAIT_LOG_WARN,
                 "dropped a channel of \"%s\": %s", channel->hello.name, connection->error.text);
    if (channel->explains_failure)
        explain_failure(connection);
    if (connection->sending)
        tcp_reset_on_close(connection->fd);
    channel->evicted = true;
    channel->runs_soon = false;
    actor_watch(&channel->actor, -1, NULL);
    actor_alarm(&channel->actor, NEVER);
    for (unsigned direction = 0; direction < DIRECTION_COUNT; direction++)
        staging_stop_waiting(&channel->waiters[direction]);
    responder_close(&channel->responder);
}

static void close_connection(struct target_channel *channel)
{
    linger_close(channel->actor.loop,
                 &(struct closing){.connection = channel->connection,
                                   .path = channel->path,
                                   .same_kernel = kernel_may_be_ours(&channel->hello.kernel),
                                   .logger = &channel->backend->base.runtime->logger});
    channel->connection = NULL;
    channel->path = NULL;
}

static void leave(struct target_channel *channel, const struct loop *loop)
{
    struct runtime *runtime = channel->backend->base.runtime;
    placement_vacate(&channel->target->placement, runtime, loop);
    targets_leave(&channel->backend->targets, channel->target, channel->responder.record);
    meter_close(&channel->meter, &runtime->counters);
}

static void run_channel(struct actor *actor)
{
    struct target_channel *channel = container_of(actor, struct target_channel, actor);
    struct responder *responder = &channel->responder;
    if (!responder->closed && !serve(channel))
        stop_serving(channel);
    if (responder->closed) {
        if (channel->path && channel->path->ops->let_go(channel->path))
            close_connection(channel);
        target_advance_jobs(channel);
    }
    for (; channel->delivered; channel->delivered &= channel->delivered - 1)
        inbox_announce(&channel->backend->base.runtime->inboxes[__builtin_ctz(channel->delivered)]);
    if (channel->path || !responder_is_settled(responder))
        return;
    leave(channel, actor->loop);
    actor_remove(actor);
    codec_buffer_free(&channel->compressed_in);
    codec_buffer_free(&channel->compressed_out);
    free(channel);
}

static plait_status start(struct target_channel *channel)
{
    struct link_backend *backend = channel->backend;
    struct runtime *runtime = backend->base.runtime;
    const struct hello *hello = &channel->hello;
    if (hello->plaintext != !runtime->settings.encrypt) {
        log_line(&runtime->logger, PLAIT_LOG_WARN, "refused \"%s\": only %s has encrypt=false",
                 hello->name, hello->plaintext ? "that peer" : "this agent");
        return PLAIT_ERR_AUTH;
    }
    responder_init(&channel->responder, &target_callbacks, runtime->settings.peer_timeout_ns);
    lock_init(&channel->lock, RANK_QUEUE);
    list_init(&channel->finished);
    channel->compressed_in.pool = channel->compressed_out.pool = &backend->codec_buffers;
    for (unsigned direction = 0; direction < DIRECTION_COUNT; direction++)
        channel->waiters[direction].actor = &channel->actor;
    struct error error;
    if (target_open_path(channel, paths_socket(&backend->paths), NULL, &error))
        return error.status;
    plait_status status = targets_join(&backend->targets, &hello->link, evict, &channel->target);
    if (status)
        return status;
    struct address local = tcp_local_address(channel->connection->fd);
    struct interface nic = runtime_find_interface(runtime, &local);
    struct peer_labels labels = {hello->name, hello->host_name, &hello->initiator};
    meter_open(&channel->meter, &runtime->counters, AS_TARGET, labels,
               *nic.name ? nic.name : "other");
    struct loop *loop =
        placement_choose(&channel->target->placement, runtime, hello->express, &local);
    status = loop_add(loop, &channel->actor, run_channel, channel->connection->fd, &error);
    if (status)
        leave(channel, loop);
    return status;
}

void target_channel_start(struct link_backend *backend, struct tcp_connection *connection,
                          const struct hello *hello)
{
    struct target_channel *channel = calloc(1, sizeof *channel);
    plait_status status = PLAIT_ERR_NO_MEMORY;
    if (channel) {
        channel->backend = backend;
        channel->connection = connection;
        channel->hello = *hello;
        status = start(channel);
    }
    if (!status)
        return;
    send_welcome(backend, connection, hello, status, 0);
    if (channel && channel->path)
        channel->path->ops->free(channel->path);
    tcp_connection_free(connection);
    free(channel);
}
