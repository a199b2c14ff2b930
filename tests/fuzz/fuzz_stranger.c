/* All that can be sent to an agent's port, or by a false server, up to a channel's hello or the end
 * of a fetch. The first byte chooses who hears the rest, and the second which key the speaker has
 * proved by then. Without one, nothing may get in: not even a replay, which the seeds are. */
#include "base/fork.h"
#include "control/fetch.h"
#include "control/pending_connection.h"
#include "discovery/nixl/frame.h"
#include "fuzz/channel.h"
#include "fuzz/harness.h"
#include "topology/socket_owner.h"

#include <errno.h>
#include <unistd.h>

#define SECRET "secret"

enum victim {
    LISTENER_OFF,
    LISTENER_WITHOUT_SECRET,
    LISTENER_WITH_SECRET,
    FETCHER,
    INITIATOR,
    VICTIM_COUNT
};

/* The second byte. The bits above these are the kind of key. */
enum {
    HAS_KEY = 1 << 0,
    FOR_LINK = 1 << 1,
    OTHER_USER = 1 << 2,
    KIND_SHIFT = 3,
    /* With a key, the input is records: 16 bits of size, and that many bytes. This bit of the size
     * means that two bytes come first, which say where to damage the record and how. */
    DAMAGED = 1 << 15,
};

static const struct identity identity = {.incarnation = {{2}}, .token = {{3}}};
static SSL_CTX *tls;
static struct loop loop;
static struct logger logger = {.sink = fuzz_log, .name = "fuzzed", .level = PLAIT_LOG_DEBUG};
static struct listener listeners[FETCHER];

static struct reader input;
static unsigned speaker;
static int our_end = -1;
static atomic_bool got_in;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses the name.
__typeof__(socket_find_owner) __wrap_socket_find_owner;

plait_status __wrap_socket_find_owner(const struct address *its_local,
                                      const struct address *its_remote, uid_t *user,
                                      struct error *error)
{
    (void)its_local, (void)its_remote, (void)error;
    *user = geteuid() + (speaker & OTHER_USER ? 1 : 0);
    return PLAIT_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static struct credential credential_of(unsigned kind)
{
    struct credential credential = {kind % (KEY_REPLY + 1), SECRET, identity};
    struct error error;
    if (credential.kind == KEY_REPLY)
        CHECK(!identity_for_replies(&identity, &credential.identity, &error));
    return credential;
}

static const char *magic(void)
{
    return speaker & FOR_LINK ? LINK_MAGIC : FETCH_MAGIC;
}

static plait_status describe(void *context, void **bytes, size_t *size, struct error *error)
{
    (void)context;
    got_in = true;
    return metadata_encode(&(struct metadata){.name = "genuine"}, bytes, size, error);
}

static void admit(void *context, struct tcp_connection *connection, const struct hello *hello)
{
    (void)context;
    CHECK(strlen(hello->name) <= PLAIT_MAX_NAME);
    got_in = true;
    tcp_connection_free(connection);
}

static void admit_nixl(void *context, struct tcp_connection *connection)
{
    CHECK(context == &listeners[LISTENER_WITHOUT_SECRET] && !(speaker & OTHER_USER));
    tcp_connection_free(connection);
}

static void hang_up(void)
{
    if (our_end >= 0)
        fuzz_channel_close(our_end);
    our_end = -1;
}

/* A fetch that is refused connects again. */
static void play_server(int fd)
{
    hang_up();
    fuzz_channel_adopt(our_end = fd);
    if (!(speaker & HAS_KEY)) {
        fuzz_send_and_finish(fd, input.at, input.left);
        return;
    }
    /* Records that are sent one by one could fill the socket. */
    struct reader in = input;
    for (unsigned count = 0; in.left && count < 32; count++) {
        size_t size = read_u16(&in);
        if (size & DAMAGED) {
            uint8_t offset = read_u8(&in);
            fuzz_channel_damage(offset, read_u8(&in));
        }
        size = min_u64(size % DAMAGED, in.left);
        fuzz_channel_write(fd, read_view(&in, size), size);
        fuzz_channel_damage(0, 0);
    }
    shutdown(fd, SHUT_WR);
}

void fuzz_set_up(void)
{
    struct error error;
    CHECK(!tls_context_new(&tls, &error) && !loop_start(&loop, "listener", &error));
    fuzz_on_connect = play_server;
    for (enum victim victim = 0; victim < FETCHER; victim++) {
        struct listener_config config = {.identity = &identity,
                                         .tls = tls,
                                         .serves_metadata = victim != LISTENER_OFF,
                                         .secret = victim == LISTENER_WITH_SECRET ? SECRET : "",
                                         .timeout_ns = 30 * SECOND,
                                         .logger = &logger,
                                         .describe = describe,
                                         .context = &listeners[victim],
                                         .admit = admit,
                                         .is_nixl = nixl_frame_recognise,
                                         .admit_nixl = admit_nixl};
        listeners[victim].port.fds[0] = -1;
        CHECK(!listener_start(&listeners[victim], &config, &loop, &error));
    }
}

/* Takes the place of accept(), on the listener's thread. */
static void run_acceptor(struct actor *actor)
{
    struct acceptor acceptor = *container_of(actor, struct acceptor, actor);
    actor_remove(actor);
    pending_connection_start(acceptor.listener, &loop, acceptor.fd);
}

/* Our socket blocks. */
static bool prove_key(struct tcp_connection *connection)
{
    struct credential credential = credential_of(speaker >> KIND_SHIFT);
    struct dial dial;
    struct error error;
    CHECK(!dial_start(&dial, connection, tls, magic(), &credential, &error));
    enum io_result result = IO_BLOCKED;
    while (result == IO_BLOCKED && tcp_flush(connection) == IO_DONE) {
        connection->readable = true;
        result = dial_step(&dial, connection);
    }
    dial_end(&dial);
    return result == IO_DONE;
}

static bool may_get_in(enum victim victim)
{
    enum key_kind kind = credential_of(speaker >> KIND_SHIFT).kind;
    if (!(speaker & HAS_KEY))
        return false;
    if (kind == KEY_REPLY)
        return speaker & FOR_LINK;
    if (kind == KEY_TOKEN || speaker & FOR_LINK)
        return kind == KEY_TOKEN;
    if (kind == KEY_SECRET)
        return victim == LISTENER_WITH_SECRET;
    return victim == LISTENER_WITHOUT_SECRET && !(speaker & OTHER_USER);
}

static void visit(enum victim victim)
{
    static struct acceptor acceptor;
    struct error error;
    int fd;
    acceptor = (struct acceptor){.listener = &listeners[victim]};
    fuzz_socket_pair(&acceptor.fd, &fd);
    struct tcp_connection *connection = tcp_connection_new(DESCRIPTOR_OPEN(fd));
    CHECK(!loop_add(&loop, &acceptor.actor, run_acceptor, -1, &error));
    if (!(speaker & HAS_KEY) || prove_key(connection)) {
        struct writer out = tcp_message(connection);
        write_bytes(&out, input.at, input.left);
        tcp_queue(connection, &out);
        tcp_flush(connection);
    }
    shutdown(fd, SHUT_WR);
    /* The fuzzer's timer interrupts reads, and the acceptor must not be reused while it is in the
     * loop. */
    for (char reply[512]; TEMP_FAILURE_RETRY(read(fd, reply, sizeof reply)) > 0;)
        continue;
    tcp_connection_free(connection);
    CHECK(!got_in || may_get_in(victim));
}

/* The whole reply is there already, so a deadline that has passed allows exactly one round. */
static void fetch(void)
{
    struct fetch_plan plan = {
        .routes.count = 1, .credential = credential_of(speaker >> KIND_SHIFT), .tls = tls};
    struct metadata *metadata;
    struct error error;
    fuzz_skips_tls = speaker & HAS_KEY;
    got_in = !fetch_metadata(&plan, &metadata, &(unsigned){0}, &error);
    fuzz_skips_tls = false;
    if (got_in)
        metadata_free(metadata);
    CHECK(got_in ? speaker & HAS_KEY : is_message(error.text));
    hang_up();
}

static void initiate(void)
{
    struct welcome welcome;
    struct error error;
    bool plaintext = speaker & 1;
    got_in = !welcome_read(&input, plaintext, &welcome, &error);
    CHECK(got_in ? welcome.plaintext == plaintext : is_message(error.text));
}

void fuzz_one(const uint8_t *bytes, size_t size)
{
    input = reader_of(bytes, size);
    got_in = false;
    enum victim victim = read_u8(&input) % VICTIM_COUNT;
    speaker = read_u8(&input);
    if (victim == FETCHER)
        fetch();
    else if (victim == INITIATOR)
        initiate();
    else
        visit(victim);
}

static struct writer begin_seed(enum victim victim, unsigned bits, enum key_kind kind)
{
    static uint8_t seed[2 * KIB];
    struct writer out = writer_of(seed, sizeof seed);
    write_u8(&out, victim);
    write_u8(&out, bits | kind << KIND_SHIFT);
    return out;
}

/* Seeds that stopped getting in would leave the deepest code unfuzzed, unnoticed. */
static void finish_seed(const struct writer *out, bool gets_in)
{
    fuzz_one(out->start, out->size);
    CHECK(!out->overrun && got_in == gets_in);
    fuzz_seed(out->start, out->size);
}

/* Takes what an end has queued, and passes it to the other. */
static void record(struct tcp_connection *from, struct writer *out)
{
    write_bytes(out, from->out, from->out_end);
    CHECK(tcp_flush(from) == IO_DONE);
}

/* A whole handshake, of which each half is played to a victim. */
static void seed_replays(enum victim listener, unsigned bits, enum key_kind kind)
{
    uint8_t said[2][KIB];
    struct writer by_client = writer_of(said[0], KIB), by_server = writer_of(said[1], KIB);
    int fds[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds));
    struct tcp_connection *client = tcp_connection_new(DESCRIPTOR_OPEN(fds[0]));
    struct tcp_connection *server = tcp_connection_new(DESCRIPTOR_OPEN(fds[1]));
    struct credential credential = credential_of(kind);
    struct dial dial;
    struct tls_handshake handshake;
    struct reader request;
    struct error error;
    speaker = bits;
    CHECK(!dial_start(&dial, client, tls, magic(), &credential, &error));
    record(client, &by_client);
    CHECK(tcp_read(server, REQUEST_SIZE, &request) == IO_DONE);
    struct writer verdict = tcp_message(server);
    greeting_write(&verdict, magic(), WIRE_VERSION);
    write_u8(&verdict, PORT_ACCEPTED);
    tcp_queue(server, &verdict);
    CHECK(!tls_start(&handshake, tls, false, &dial.tls.key, &error));
    CHECK(tls_step(&handshake, server) == IO_BLOCKED);
    record(server, &by_server);
    client->readable = true;
    CHECK(dial_step(&dial, client) == IO_DONE);
    record(client, &by_client);
    tls_end(&handshake);
    tcp_connection_free(client);
    tcp_connection_free(server);

    struct writer out = begin_seed(listener, bits, kind);
    write_bytes(&out, by_client.start, by_client.size);
    finish_seed(&out, false);
    out = begin_seed(FETCHER, 0, kind);
    write_bytes(&out, by_server.start, by_server.size);
    finish_seed(&out, false);
}

static void seed_visits(enum victim victim, unsigned bits, enum key_kind kind)
{
    seed_replays(victim, bits, kind);
    struct writer out = begin_seed(victim, bits | HAS_KEY, kind);
    if (bits & FOR_LINK)
        hello_write(&out, &(struct hello){.channel_id = 1, .name = "friend"});
    finish_seed(&out, true);
}

static void seed_reply(bool damaged)
{
    void *metadata;
    size_t size;
    struct error error;
    CHECK(!describe(NULL, &metadata, &size, &error));
    struct writer out = begin_seed(FETCHER, HAS_KEY, KEY_SECRET);
    write_u16(&out, (FETCH_HEADER_SIZE + size) | (damaged ? DAMAGED : 0));
    if (damaged)
        write_bytes(&out, (uint8_t[]){RECORD_HEADER_SIZE, 1}, 2);
    write_u8(&out, 0);
    write_u32(&out, size);
    write_bytes(&out, metadata, size);
    free(metadata);
    finish_seed(&out, !damaged);
}

void fuzz_make_seeds(void)
{
    seed_visits(LISTENER_OFF, FOR_LINK, KEY_TOKEN);
    seed_visits(LISTENER_OFF, 0, KEY_TOKEN);
    seed_visits(LISTENER_OFF, FOR_LINK, KEY_REPLY);
    seed_visits(LISTENER_WITHOUT_SECRET, 0, KEY_NONE);
    seed_visits(LISTENER_WITH_SECRET, 0, KEY_SECRET);
    seed_reply(false);
    seed_reply(true);
    struct writer out = begin_seed(INITIATOR, 0, KEY_NONE);
    welcome_write(&out, &(struct welcome){.record_id = 1});
    finish_seed(&out, true);
    for (enum victim victim = 0; victim < FETCHER; victim++) {
        out = begin_seed(victim, HAS_KEY, KEY_REPLY);
        finish_seed(&out, false);
        out = begin_seed(victim, 0, KEY_NONE);
        write_u64(&out, 13);
        write_bytes(&out, "NIXLCOMM:SEND", 13);
        finish_seed(&out, false);
    }
}
