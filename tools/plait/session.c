#include "session.h"

#include "text.h"

#include <string.h>

#define HELLO_PERIOD_MS 200
#define GOODBYE_TIMEOUT_MS 1000
/* Outlasts a server's wait for a client that fell silent before us. */
#define HELLO_PATIENCE_S (SILENCE_LIMIT_S + 5)

static bool lost_server(const struct session *session)
{
    return fail("lost the server at %s: %s", session->address, failure());
}

bool session_transfer_failed(const struct session *session)
{
    return fail("a transfer with the server at %s failed: %s", session->address,
                plait_last_error());
}

/* Leaves `received` empty on failure. */
static bool receive(struct session *session, int64_t timeout_ms, struct received *received)
{
    if (!conversation_receive(&session->conversation, timeout_ms, received))
        return lost_server(session);
    if (!received->notification || received->message.kind != MESSAGE_FAILED)
        return true;
    fail("the server at %s says: %.*s", session->address,
         (int)min_u64(received->tail_size, FAILURE_SIZE), received->tail);
    received_free(received);
    return false;
}

static bool answered_out_of_turn(const struct session *session, struct received *received)
{
    received_free(received);
    return fail("the server at %s answered out of turn", session->address);
}

static bool await_with_tail(struct session *session, uint64_t kind, struct received *received)
{
    do {
        if (!receive(session, TICK_MS, received))
            return false;
    } while (!received->notification);
    return received->message.kind == kind || answered_out_of_turn(session, received);
}

bool session_await(struct session *session, struct message *answer)
{
    struct received received;
    if (!await_with_tail(session, answer->kind, &received))
        return false;
    *answer = received.message;
    received_free(&received);
    return true;
}

bool session_check_alive(struct session *session)
{
    struct received received;
    return receive(session, 0, &received) &&
           (!received.notification || answered_out_of_turn(session, &received));
}

bool session_ask(struct session *session, struct message request)
{
    return conversation_send(&session->conversation, request, NULL, 0, NULL) ||
           lost_server(session);
}

static bool say_hello(struct session *session)
{
    struct message hello = {.kind = MESSAGE_HELLO,
                            .memory = (uint64_t)session->options->remote_memory};
    void *metadata;
    size_t size;
    if (!succeeded(plait_agent_metadata(session->agent, &metadata, &size), NULL))
        return false;
    bool ok = conversation_send(&session->conversation, hello, metadata, size, NULL);
    plait_free(metadata);
    return ok || lost_server(session);
}

/* A server drops hellos while it has another client, so they are repeated until it speaks. */
static bool await_welcome(struct session *session)
{
    uint64_t deadline_ns = now_ns() + HELLO_PATIENCE_S * NS_PER_S;
    struct received received;
    while (receive(session, HELLO_PERIOD_MS, &received)) {
        if (received.notification && received.message.kind != MESSAGE_HELLO)
            return answered_out_of_turn(session, &received);
        if (received.notification) {
            session->remote_room = received.message.room;
            received_free(&received);
            return true;
        }
        if (session->conversation.heard_ns)
            continue;
        if (now_ns() > deadline_ns)
            return fail("no answer from the server at %s in %d s: it has another client, or cannot "
                        "connect back to port %u here (see PLAIT_BIND and PLAIT_ADVERTISE)",
                        session->address, HELLO_PATIENCE_S, plait_agent_port(session->agent));
        progress_show("waiting for the server");
        if (!say_hello(session))
            return false;
    }
    return false;
}

static bool speaks_our_protocol(const struct session *session)
{
    plait_region *sign;
    if (plait_peer_region(session->conversation.peer, PROTOCOL_NAME, &sign) != PLAIT_OK)
        return fail("%s is a Plait agent, but not plait serve of this version", session->address);
    plait_region_close(sign);
    return true;
}

bool session_open(struct session *session, const struct options *options, const char *address,
                  uint64_t channels)
{
    *session = (struct session){.options = options, .address = address};
    session->local_room.allowed_bytes = UNLIMITED;
    uint64_t id;
    plait_peer *peer;
    if (!random_unguessable(&id, sizeof id) ||
        !succeeded(options_create_agent(options, NULL, channels, &session->agent), NULL))
        return false;
    int64_t timeout_ms = (int64_t)(options->connect_seconds * 1000);
    plait_status status = plait_connect(session->agent, address, timeout_ms, &peer);
    if (status == PLAIT_ERR_UNREACHABLE || status == PLAIT_ERR_TIMEOUT)
        return fail("%s; is plait serve running there, with PLAIT_SECRET or --open?",
                    plait_last_error());
    /* Hello comes first so that the two ends open their GPUs, which is slow, side by side. */
    return succeeded(status, NULL) &&
           conversation_start(&session->conversation, session->agent, peer, id) &&
           speaks_our_protocol(session) && say_hello(session) &&
           memory_available((plait_memory)options->memory, &session->local_room.available_bytes) &&
           await_welcome(session);
}

static void drop_pools(struct session *session)
{
    pool_destroy(&session->pool);
    for (size_t i = 0; i < COUNT_OF(session->remote_regions); i++) {
        plait_region_close(session->remote_regions[i]);
        session->remote_regions[i] = NULL;
    }
}

void session_close(struct session *session)
{
    /* Saying goodbye may fail too, and that is not what the user needs to hear. */
    char cause[FAILURE_SIZE];
    snprintf(cause, sizeof cause, "%s", failure());
    struct conversation *conversation = &session->conversation;
    plait_transfer *goodbye = NULL;
    if (conversation->peer &&
        conversation_send(conversation, (struct message){.kind = MESSAGE_GOODBYE}, NULL, 0,
                          &goodbye))
        plait_transfer_wait(goodbye, GOODBYE_TIMEOUT_MS);
    plait_transfer_release(goodbye);
    drop_pools(session);
    conversation_end(conversation);
    plait_agent_destroy(session->agent);
    fail("%s", cause);
}

enum side session_local_side(const struct session *session)
{
    return session->options->operation == OPERATION_WRITE ? SOURCE : DESTINATION;
}

static enum side remote_side(const struct session *session)
{
    return session_local_side(session) == SOURCE ? DESTINATION : SOURCE;
}

struct room session_room(const struct session *session, enum side side)
{
    const struct options *options = session->options;
    struct room room = side == remote_side(session) ? session->remote_room : session->local_room;
    if (!options->server && options->memory == options->remote_memory)
        room.available_bytes /= 2;
    return room;
}

/* It follows the region by which a server is known. */
static plait_status find_pool_in_metadata(struct session *session, size_t count)
{
    plait_peer *peer = session->conversation.peer;
    plait_status status = plait_peer_refresh(peer, SILENCE_LIMIT_S * INT64_C(1000));
    for (size_t i = 0; i < count && status == PLAIT_OK; i++)
        status = plait_peer_region_at(peer, 1 + i, &session->remote_regions[i]);
    return status;
}

static bool import_remote_pool(struct session *session)
{
    struct received received;
    if (!await_with_tail(session, MESSAGE_PREPARE, &received))
        return false;
    size_t count = session->pool.layout.regions + 1;
    plait_status status =
        received.tail_size ? plait_peer_import(session->conversation.peer, received.tail,
                                               received.tail_size, session->remote_regions, &count)
                           : find_pool_in_metadata(session, count);
    bool ok = succeeded(status, "cannot use the server's pool");
    received_free(&received);
    return ok;
}

static bool pool_fits(const struct session *session, const struct layout *layout, enum side side)
{
    uint64_t available = session_room(session, side).available_bytes;
    return pool_footprint(layout, side) <= available ||
           fail("%s needs %s of memory and can have %s; lower --size, --in-flight or --pool",
                side == remote_side(session) ? "the far end" : "this end",
                size_label(pool_footprint(layout, side)).text, size_label(available).text);
}

bool session_prepare(struct session *session, const struct layout *layout)
{
    drop_pools(session);
    progress_show("preparing memory");
    enum side local = session_local_side(session);
    struct message request = {.kind = MESSAGE_PREPARE, .pool = {*layout, remote_side(session)}};
    return pool_fits(session, layout, local) && pool_fits(session, layout, remote_side(session)) &&
           session_ask(session, request) &&
           pool_create(&session->pool, session->agent, layout, local,
                       (plait_memory)session->options->memory, options_use_ucx(session->options)) &&
           contents_reset(&session->pool, whole_pool(layout)) && import_remote_pool(session);
}

bool session_reset(struct session *session, enum side side, struct window window)
{
    if (side == session_local_side(session))
        return contents_reset(&session->pool, window);
    struct message message = {.kind = MESSAGE_RESET, .window = window};
    return session_ask(session, message) && session_await(session, &message);
}

bool session_finish(struct session *session, plait_transfer *transfer)
{
    plait_status status = plait_transfer_wait(transfer, PLAIT_FOREVER);
    bool ok = status == PLAIT_OK || session_transfer_failed(session);
    plait_transfer_release(transfer);
    return ok;
}

bool session_share_origins(struct session *session, struct window window)
{
    if (session_local_side(session) == DESTINATION)
        return true;
    uint64_t table = session->pool.layout.regions;
    plait_range here = {session->pool.regions[table], window.first_block * sizeof(uint32_t),
                        window.block_count * sizeof(uint32_t)};
    plait_range there = {session->remote_regions[table], here.offset, here.length};
    plait_pieces *local = NULL;
    plait_pieces *remote = NULL;
    plait_transfer *transfer;
    bool ok = plait_pieces_ranges(&here, 1, &local) == PLAIT_OK &&
              plait_pieces_ranges(&there, 1, &remote) == PLAIT_OK &&
              plait_write(session->conversation.peer, local, remote, NULL, &transfer) == PLAIT_OK;
    ok = ok ? session_finish(session, transfer) : session_transfer_failed(session);
    plait_pieces_release(local);
    plait_pieces_release(remote);
    return ok;
}

static bool list_pieces(const struct session *session, const struct placement *placement,
                        enum side side, plait_pieces **pieces)
{
    const struct pool *pool = &session->pool;
    plait_region *const *regions = side == pool->side ? pool->regions : session->remote_regions;
    return plait_pieces_blocks(regions, pool->layout.regions, &pool->layout.shapes[side],
                               placement->blocks[side], placement->count, pieces) == PLAIT_OK;
}

bool session_post(struct session *session, const struct placement *placement,
                  struct message *notification, plait_transfer **transfer)
{
    plait_transfer_options options =
        PLAIT_INIT(plait_transfer_options, .notification = notification,
                   .backend = options_backend(session->options));
    if (notification) {
        conversation_address(&session->conversation, notification);
        options.notification_size = sizeof *notification;
    }
    plait_pieces *local = NULL;
    plait_pieces *remote = NULL;
    bool ok = list_pieces(session, placement, session_local_side(session), &local) &&
              list_pieces(session, placement, remote_side(session), &remote) &&
              (session_local_side(session) == SOURCE ? plait_write : plait_read)(
                  session->conversation.peer, local, remote, &options, transfer) == PLAIT_OK;
    if (!ok)
        session_transfer_failed(session);
    plait_pieces_release(local);
    plait_pieces_release(remote);
    return ok;
}
