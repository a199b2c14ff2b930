#include "control/pending_connection.h"

#include "channel/tcp/tls.h"
#include "control/greeting.h"
#include "topology/socket_owner.h"

#include <stdlib.h>
#include <unistd.h>

/* When the listener is full, a pending connection this old gives way to a new one. */
#define FAIR_TIME_NS (250 * MILLISECOND)

enum phase {
    AWAIT_GREETING,
    AWAIT_REQUEST,
    AWAIT_TLS,
    AWAIT_HELLO,
    LEAVING,
    ADMITTED,
    ADMITTED_FOR_NIXL,
    ADMITTED_FOR_FETCH
};

struct pending_connection {
    struct actor actor;
    struct listener *listener;
    struct list member;
    struct tcp_connection *connection;
    struct address from;
    enum phase phase;
    uint64_t arrived_ns, deadline_ns;
    struct error error; /* why it is turned away */
    bool is_other_version;
    bool for_link;
    struct tls_handshake tls;
    struct hello hello;
};

/* False if the connection is still ours. A client that is hung up on tries again. */
static bool hand_over(struct pending_connection *pending)
{
    struct listener *listener = pending->listener;
    const struct listener_config *config = &listener->config;
    switch (pending->phase) {
    case ADMITTED:
        config->admit(config->context, pending->connection, &pending->hello);
        return true;
    case ADMITTED_FOR_NIXL:
        config->admit_nixl(config->context, pending->connection);
        return true;
    case ADMITTED_FOR_FETCH:
        /* The server may have been stopped already. */
        if (actor_must_stop(&pending->actor))
            return false;
        return !fetch_server_admit(&listener->fetch_server, pending->connection, &pending->error);
    default:
        return false;
    }
}

static void dismiss(struct pending_connection *pending)
{
    struct listener *listener = pending->listener;
    actor_remove(&pending->actor);
    tls_end(&pending->tls);
    if (!hand_over(pending)) {
        bool warns = pending->error.status == PLAIT_ERR_AUTH || pending->is_other_version ||
                     pending->connection->damaged;
        tcp_connection_free(pending->connection);
        if (pending->error.status)
            log_line(listener->config.logger, warns ? PLAIT_LOG_WARN : PLAIT_LOG_DEBUG,
                     "dropped a connection from %s: %s", address_format(&pending->from).text,
                     pending->error.text);
    }
    listener->pending_count--;
    list_remove(&pending->member);
    free(pending);
}

/* Who gets the metadata without a key. Sets the error unless it accepts. */
static enum port_verdict judge_keyless(struct pending_connection *pending)
{
    const struct listener_config *config = &pending->listener->config;
    struct error *error = &pending->error;
    if (config->open)
        return PORT_ACCEPTED;
    if (*config->secret) {
        fail(error, PLAIT_ERR_AUTH, "it has no secret");
        return PORT_SECRET_NEEDED;
    }
    uid_t user = 0;
    struct address local = tcp_local_address(pending->connection->fd);
    if (socket_find_owner(&pending->from, &local, &user, error))
        fail(error, PLAIT_ERR_AUTH, "it has no secret, and %s", error->text);
    else if (user != 0 && user != geteuid())
        fail(error, PLAIT_ERR_AUTH, "it has no secret, and belongs to user %u", user);
    return error->status ? PORT_OTHER_USER : PORT_ACCEPTED;
}

/* NIXL's protocol proves nothing, so it gets in only where a fetch without a key does. */
static enum phase greet_nixl(struct pending_connection *pending)
{
    bool serves = pending->listener->config.serves_metadata;
    if (serves && judge_keyless(pending) == PORT_ACCEPTED)
        return ADMITTED_FOR_NIXL;
    fail(&pending->error, PLAIT_ERR_AUTH, "it speaks NIXL's protocol, which needs %s",
         serves ? "PLAIT_OPEN=true, or this agent's user and no secret" : "an agent with `listen`");
    return LEAVING;
}

static const char *magic_of(const struct pending_connection *pending)
{
    return pending->for_link ? LINK_MAGIC : FETCH_MAGIC;
}

/* A peer of another version gets our greeting, so that it can tell its user. */
static enum phase take_greeting(struct pending_connection *pending, struct reader *in,
                                struct writer *out)
{
    if (pending->listener->config.is_nixl(*in))
        return greet_nixl(pending);
    pending->for_link = memcmp(in->at, LINK_MAGIC, MAGIC_SIZE) == 0;
    bool is_plait = memcmp(in->at, magic_of(pending), MAGIC_SIZE) == 0;
    if (!greeting_read(in, magic_of(pending), WIRE_VERSION, &pending->error))
        return AWAIT_REQUEST;
    pending->is_other_version = is_plait;
    if (is_plait)
        greeting_write(out, magic_of(pending), WIRE_VERSION);
    return LEAVING;
}

static enum port_verdict judge_kind(struct pending_connection *pending, uint8_t kind)
{
    const struct listener_config *config = &pending->listener->config;
    if (kind == KEY_TOKEN || (kind == KEY_REPLY && pending->for_link))
        return PORT_ACCEPTED;
    if (pending->for_link || kind > KEY_TOKEN)
        return PORT_NOT_UNDERSTOOD;
    if (!config->serves_metadata)
        return PORT_LISTENER_OFF;
    if (kind == KEY_NONE)
        return judge_keyless(pending);
    return *config->secret ? PORT_ACCEPTED : PORT_NO_SECRET_HERE;
}

static enum phase take_request(struct pending_connection *pending, struct reader *in,
                               struct writer *out)
{
    const struct listener_config *config = &pending->listener->config;
    struct error *error = &pending->error;
    uint8_t kind = in->at[GREETING_SIZE];
    struct credential credential = {kind, config->secret, *config->identity};
    uint8_t expected[REQUEST_SIZE];
    struct digest key;
    enum port_verdict verdict = judge_kind(pending, kind);
    if (verdict == PORT_ACCEPTED) {
        if (kind == KEY_REPLY &&
            identity_for_replies(config->identity, &credential.identity, error))
            return LEAVING;
        if (request_make(magic_of(pending), &credential, expected, &key, error))
            return LEAVING;
        if (memcmp(in->at, expected, REQUEST_SIZE) != 0)
            verdict = key_opens_channels(kind) ? PORT_REPLACED : PORT_NOT_UNDERSTOOD;
    }
    if (verdict == PORT_ACCEPTED && tls_start(&pending->tls, config->tls, false, &key, error))
        return LEAVING;
    greeting_write(out, magic_of(pending), WIRE_VERSION);
    write_u8(out, verdict);
    if (verdict == PORT_ACCEPTED)
        return AWAIT_TLS;
    if (verdict == PORT_REPLACED)
        fail(error, PLAIT_ERR_STALE, "it asked for another agent, or an earlier run");
    else if (!error->status)
        fail(error, PLAIT_ERR_AUTH, "it may not fetch the metadata");
    return LEAVING;
}

static enum phase take_hello(struct pending_connection *pending, struct reader *in,
                             struct writer *out)
{
    (void)out;
    hello_read(in, &pending->hello);
    return ADMITTED;
}

static enum io_result step_tls(struct pending_connection *pending)
{
    enum io_result result = tls_step(&pending->tls, pending->connection);
    if (result != IO_DONE)
        return result;
    tls_end(&pending->tls);
    pending->phase = pending->for_link ? AWAIT_HELLO : ADMITTED_FOR_FETCH;
    return IO_DONE;
}

static enum io_result step(struct pending_connection *pending)
{
    static const struct {
        size_t size;
        enum phase (*take)(struct pending_connection *, struct reader *, struct writer *);
    } steps[] = {
        [AWAIT_GREETING] = {GREETING_SIZE, take_greeting},
        [AWAIT_REQUEST] = {REQUEST_SIZE, take_request},
        [AWAIT_HELLO] = {HELLO_SIZE, take_hello},
    };
    struct tcp_connection *connection = pending->connection;
    enum phase phase = pending->phase;
    if (phase == AWAIT_TLS)
        return step_tls(pending);
    struct reader in;
    enum io_result result = tcp_peek(connection, steps[phase].size, &in);
    if (result != IO_DONE)
        return result;
    if (phase != AWAIT_GREETING)
        tcp_read(connection, steps[phase].size, &in);
    struct writer out = tcp_message(connection);
    pending->phase = steps[phase].take(pending, &in, &out);
    tcp_queue(connection, &out);
    return IO_DONE;
}

static void run_pending(struct actor *actor)
{
    struct pending_connection *pending = container_of(actor, struct pending_connection, actor);
    struct tcp_connection *connection = pending->connection;
    uint64_t now_ns = clock_now_ns();
    tcp_take_events(connection, &actor->events);
    enum io_result result = IO_DONE;
    while (result == IO_DONE && pending->phase < LEAVING)
        result = step(pending);
    if (result == IO_FAILED && !connection->broken)
        pending->error = connection->error;
    /* A refusal and TLS's alert go too. */
    if (tcp_flush(connection) == IO_FAILED)
        result = IO_FAILED;
    if (result == IO_BLOCKED && now_ns >= pending->deadline_ns) {
        fail(&pending->error, PLAIT_ERR_TIMEOUT, "it did not finish its greeting in time");
    } else if (result == IO_BLOCKED && !actor_must_stop(actor)) {
        actor_alarm(actor, pending->deadline_ns);
        return;
    }
    dismiss(pending);
}

void pending_connection_start(struct listener *listener, struct loop *loop, int fd)
{
    struct tcp_connection *connection = tcp_connection_new(fd);
    struct pending_connection *pending = connection ? calloc(1, sizeof *pending) : NULL;
    if (!pending || loop_add(loop, &pending->actor, run_pending, fd, &pending->error)) {
        tcp_connection_free(connection);
        free(pending);
        return;
    }
    pending->listener = listener;
    pending->connection = connection;
    pending->from = tcp_peer_address(fd);
    pending->arrived_ns = clock_now_ns();
    pending->deadline_ns = pending->arrived_ns + listener->config.timeout_ns;
    list_append(&listener->pending, &pending->member);
    listener->pending_count++;
}

bool pending_connection_make_room(struct listener *listener)
{
    uint64_t now_ns = clock_now_ns();
    list_for_each (pending, &listener->pending, struct pending_connection, member) {
        if (elapsed_ns(now_ns, pending->arrived_ns) >= FAIR_TIME_NS) {
            fail(&pending->error, PLAIT_ERR_TIMEOUT, "others were waiting");
            dismiss(pending);
            return true;
        }
    }
    return false;
}
