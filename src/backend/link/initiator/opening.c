/* Opens a channel: the handshake, a probe of the rail, and the payload path.
 *
 * The probe proves that a bulk channel carries full-size packets, both ways. It is a padded ping
 * that leaves right behind the handshake's last message, so it costs no round trip. */
#include "backend/link/initiator/channel.h"

#include "backend/link/initiator/compression.h"
#include "channel/tcp/inspect.h"
#include "channel/tcp/socket.h"
#include "topology/kernel_id.h"

#include <stdlib.h>

enum {
    MAX_PROBE_BYTES = 64 * KIB
};

void channel_inspect(struct initiator_channel *channel)
{
    struct transport_sample sample = tcp_inspect(channel->connection->fd);
    uint64_t now_ns = link_lock(channel->initiator);
    link_inspected(&channel->initiator->link, channel->core, &sample, now_ns);
    link_run_actions(channel->initiator, now_ns);
}

plait_status channel_connect(struct initiator_channel *channel, struct error *error)
{
    const struct initiator *initiator = channel->initiator;
    int fd = -1;
    if (tcp_connect_channel(route_of(channel), channel->core->small_segments, &fd, &channel->bound,
                            error))
        return error->status;
    tcp_reset_on_close(fd);
    channel->connection = tcp_connection_new(fd);
    if (!channel->connection)
        return fail_no_memory(error);
    struct credential token = {.kind = initiator->key_kind, .identity = initiator->peer};
    if (dial_start(&channel->dial, channel->connection, initiator->runtime->tls, LINK_MAGIC, &token,
                   error))
        return error->status;
    channel->phase = OPENING_AWAIT_TLS;
    return actor_watch(&channel->actor, fd, error);
}

static void send_hello(struct initiator_channel *channel)
{
    const struct initiator *initiator = channel->initiator;
    struct runtime *runtime = initiator->runtime;
    const struct channel *core = channel->core;
    struct hello hello = {.initiator = runtime->identity.incarnation,
                          .link = initiator->link_id,
                          .kernel = kernel_id(),
                          .features = paths_features(&initiator->backend->paths) |
                                      compression_features(&runtime->settings),
                          .generation = core->generation,
                          .channel_id = core->id,
                          .index = core->index,
                          .express = core->express,
                          .plaintext = !runtime->settings.encrypt};
    memcpy(hello.name, runtime->name, sizeof hello.name);
    memcpy(hello.host_name, runtime->host_name, sizeof hello.host_name);
    runtime_return_address(runtime, hello.return_address);
    struct writer out = tcp_message(channel->connection);
    hello_write(&out, &hello);
    tcp_queue(channel->connection, &out);
    if (hello.plaintext)
        tcp_stop_sealing(channel->connection);
}

static void send_probe(struct initiator_channel *channel)
{
    struct tcp_connection *connection = channel->connection;
    struct address local = tcp_local_address(connection->fd);
    /* An express channel opens only on a rail that is proved. */
    if (channel->core->express || address_is_loopback(&local))
        return;
    /* The handshake must not share a packet that may be lost. A failure shows at the next flush. */
    tcp_flush(connection);
    channel->probe_bytes = (uint32_t)min_u64(tcp_inspect(connection->fd).mtu, MAX_PROBE_BYTES);
    if (!channel->probe_bytes)
        return;
    struct writer out = tcp_message(connection);
    struct writer header = frame_begin(&out);
    padding_write(&out, channel->probe_bytes);
    frame_finish(&header, &out, &(struct frame){.type = FRAME_PING});
    tcp_queue(connection, &out);
}

static enum io_result await_tls(struct initiator_channel *channel)
{
    enum io_result result = dial_step(&channel->dial, channel->connection);
    if (result != IO_DONE)
        return result;
    send_hello(channel);
    send_probe(channel);
    return IO_DONE;
}

static enum io_result await_welcome(struct initiator_channel *channel)
{
    struct reader in;
    enum io_result result = tcp_read(channel->connection, WELCOME_SIZE, &in);
    if (result != IO_DONE)
        return result;
    bool plaintext = !channel->initiator->runtime->settings.encrypt;
    if (welcome_read(&in, plaintext, &channel->welcome, &channel->error))
        return IO_FAILED;
    if (plaintext)
        tcp_stop_opening(channel->connection);
    return IO_DONE;
}

static enum io_result await_echo(struct initiator_channel *channel)
{
    if (!channel->probe_bytes)
        return IO_DONE;
    struct frame frame = {.type = FRAME_HEARTBEAT};
    struct reader body;
    enum io_result result = IO_DONE;
    while (result == IO_DONE && frame.type == FRAME_HEARTBEAT)
        result = read_frame(channel->connection, &frame, &body);
    if (result == IO_BLOCKED) {
        uint64_t now_ns = link_lock(channel->initiator);
        link_probing(channel->core, now_ns);
        link_run_actions(channel->initiator, now_ns);
    }
    if (result != IO_DONE || (frame.type == FRAME_PONG && frame.body_size == channel->probe_bytes))
        return result;
    fail(&channel->error, PLAIT_ERR_PROTOCOL,
         "the peer answered a probe of %u bytes with frame %u of %u", channel->probe_bytes,
         frame.type, frame.body_size);
    return IO_FAILED;
}

/* Indexes count from 0, and the express channel has one of them. */
static unsigned number_among_bulk(const struct initiator_channel *channel)
{
    struct initiator *initiator = channel->initiator;
    unsigned number = 0;
    lock_acquire(&initiator->lock);
    list_for_each (other, &initiator->link.channels, struct channel, member)
        number += !other->express && other->index < channel->core->index;
    lock_release(&initiator->lock);
    return number;
}

static plait_status open_path(struct initiator_channel *channel, struct error *error)
{
    struct initiator *initiator = channel->initiator;
    const struct paths *paths = &initiator->backend->paths;
    struct path_provider *provider = paths_socket(paths);
    if (!channel->core->express)
        provider = same_host_choose_path(channel, paths_choose(paths, route_of(channel)));
    if (!(channel->welcome.features >> provider->ops->id & 1))
        return fail(error, PLAIT_ERR_INVALID,
                    "the peer does not offer %s; both agents need backends=%s", provider->ops->name,
                    provider->ops->name);
    channel->awaited_capacity = provider->in_band ? 1 : FRAME_WINDOW;
    channel->awaited = calloc(channel->awaited_capacity, sizeof *channel->awaited);
    if (!channel->awaited)
        return fail_no_memory(error);
    struct address local = tcp_local_address(channel->connection->fd);
    struct interface nic = runtime_find_interface(initiator->runtime, &local);
    struct path_config config = {.connection = channel->connection,
                                 .owner = &channel->actor,
                                 .nic = nic.name,
                                 .turn = number_among_bulk(channel),
                                 .runs_on_any_thread = channel->core->express,
                                 .logger = &initiator->runtime->logger};
    channel->path_started_ns = clock_now_ns();
    return replace_path(&channel->path, provider, &config, NULL, error);
}

static void report_opened(struct initiator_channel *channel)
{
    struct initiator *initiator = channel->initiator;
    struct channel *core = channel->core;
    const struct welcome *welcome = &channel->welcome;
    struct address local = tcp_local_address(channel->connection->fd);
    channel->relayed = !address_equal(&local, &welcome->seen_from);
    bool verified = !channel->relayed &&
                    (route_of(channel)->same_host || (channel->bound && welcome->through_own_nic));
    uint64_t now_ns = link_lock(initiator);
    /* The link would take the path's time for the rail's round trip. */
    core->started_ns = min_u64(core->started_ns + (now_ns - channel->path_started_ns), now_ns);
    if (!core->express)
        initiator->rails[core->rail].base_window_bytes = channel->path->provider->window_bytes;
    compression_note_opened(channel);
    core->takes_wide = channel->path->ops->expect_wide != NULL;
    link_opened(&initiator->link, core, welcome->record_id, verified, now_ns);
    initiator_update_meters(initiator);
    link_run_actions(initiator, now_ns);
}

static enum io_result await_path(struct initiator_channel *channel)
{
    struct tcp_connection *connection = channel->connection;
    if (!channel->path) {
        channel_inspect(channel);
        if (open_path(channel, &channel->error))
            return IO_FAILED;
    }
    struct payload_path *path = channel->path;
    plait_status status = PLAIT_PENDING;
    enum io_result result = IO_DONE;
    while (result == IO_DONE &&
           (status = path->ops->status(path, &channel->error)) == PLAIT_PENDING) {
        if (tcp_can_queue(connection) && queue_path_control(connection, path))
            tcp_flush(connection);
        result = channel_take_frame(channel);
    }
    if (status == PLAIT_OK) {
        report_opened(channel);
        return IO_DONE;
    }
    if (status != PLAIT_PENDING || result == IO_FAILED)
        return IO_FAILED;
    /* The peer may be waiting for our path, so silence is no sign of a dead rail. The path has its
     * own deadline. */
    uint64_t now_ns = clock_now_ns();
    channel->core->heard_ns = now_ns;
    actor_alarm(&channel->actor, now_ns + HEARTBEAT_NS);
    return IO_BLOCKED;
}

enum io_result channel_open(struct initiator_channel *channel)
{
    static enum io_result (*const steps[])(struct initiator_channel *) = {
        [OPENING_AWAIT_TLS] = await_tls,
        [OPENING_AWAIT_WELCOME] = await_welcome,
        [OPENING_AWAIT_ECHO] = await_echo,
        [OPENING_AWAIT_PATH] = await_path,
    };
    enum io_result result = tcp_flush(channel->connection);
    /* A probe may outlast the socket's buffer, or meet a peer that has refused and closed. */
    if (result != IO_DONE && channel->phase < OPENING_AWAIT_WELCOME)
        return result;
    result = steps[channel->phase](channel);
    if (result == IO_DONE)
        channel->phase++;
    return result;
}
