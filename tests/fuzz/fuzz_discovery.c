/* What discovery reads from others: NIXL's frames as listener and as client, entries from etcd, and
 * etcd's own messages. The first byte chooses who reads the rest. */
#include "discovery/discovery.h"
#include "discovery/nixl/blob.h"
#include "fuzz/harness.h"
#ifdef HAS_ETCD_MODULE
#include "etcd/messages.h"
#endif

#include <errno.h>
#include <unistd.h>

#define NAME "genuine"

enum victim {
    LISTENER,
    CLIENT,
    PLAIN_ENTRY,
    SEALED_ENTRY,
    ETCD_MESSAGE,
    VICTIM_COUNT
};

static struct logger logger = {.sink = fuzz_log, .name = "fuzzed", .level = PLAIT_LOG_DEBUG};
static struct settings settings[2] = {{.connect_timeout_ns = 30 * SECOND}, {.secret = "secret"}};
static struct discovery plain, confidential;
static struct reader input;
static int our_end;
static bool understood;

static plait_status describe(void *context, void **bytes, size_t *size, struct error *error)
{
    (void)context;
    struct metadata metadata = {.name = NAME, .has_contact = true, .endpoints.count = 1};
    metadata.endpoints.at[0].address = address_loopback(true, 1);
    return nixl_blob_encode(&metadata, bytes, size, error);
}

static void say_everything(int fd)
{
    our_end = fd;
    fuzz_send_and_finish(fd, input.at, input.left);
}

void fuzz_set_up(void)
{
    struct error error;
    struct discovery_config config = {NAME, &settings[0], &logger, NULL, describe};
    CHECK(!discovery_init(&plain, &config, &error));
    config.settings = &settings[1];
    CHECK(!discovery_init(&confidential, &config, &error));
    fuzz_set_random(1);
    fuzz_on_connect = say_everything;
}

static void take_outcome(plait_status status, struct metadata *const *metadata,
                         const struct error *error)
{
    understood = !status;
    if (understood)
        metadata_free(*metadata);
    else
        CHECK(is_message(error->text));
}

static void ignore(struct follower *follower)
{
    (void)follower;
}

/* A conversation that has ended holds nothing. */
static void converse(enum victim victim)
{
    struct nixl_service *service = &plain.nixl;
    struct follower follower = {.left = ignore};
    struct metadata *metadata = NULL;
    struct error error;
    if (victim == CLIENT) {
        struct address address = address_loopback(true, 1);
        take_outcome(nixl_service_fetch(service, &address, NEVER, &follower, &metadata, &error),
                     &metadata, &error);
    } else {
        int fd = -1;
        fuzz_socket_pair(&fd, &our_end);
        say_everything(our_end);
        nixl_service_accept(service, tcp_connection_new(fd));
    }
    for (char reply[512]; TEMP_FAILURE_RETRY(read(our_end, reply, sizeof reply)) > 0;)
        continue;
    close(our_end);
    if (victim == LISTENER)
        take_outcome(nixl_service_find(service, NAME, &follower, &metadata, &error), &metadata,
                     &error);
    discovery_forget(&plain, &follower);
    lock_acquire(&service->lock);
    published_peers_clear(&service->published);
    CHECK(list_empty(&service->conversations) && !service->frame_bytes && !service->accepted);
    CHECK(!service->published.count && !service->published.bytes);
    lock_release(&service->lock);
}

static void read_entry(const struct discovery *discovery)
{
    struct metadata *metadata = NULL;
    struct error error;
    void *copy = malloc(input.left ? input.left : 1);
    CHECK(copy);
    memcpy(copy, input.at, input.left);
    take_outcome(etcd_value_read(&discovery->store, NAME, copy, input.left, &metadata, &error),
                 &metadata, &error);
    free(copy);
}

static void read_message(void)
{
#ifdef HAS_ETCD_MODULE
    json_t *reply = NULL;
    struct error error;
    struct etcd_entry entry;
    struct etcd_event event;
    if (message_parse((const char *)input.at, input.left, &reply, &error)) {
        CHECK(is_message(error.text));
        return;
    }
    if (!message_read_entry(reply, &entry, &error)) {
        CHECK(entry.size <= input.left);
        understood = entry.size > 0;
        free(entry.value);
    }
    const json_t *pair = json_array_get(json_object_get(reply, "kvs"), 0);
    json_decref(message_page("/", json_object_get(pair, "key"), 1));
    struct etcd_token token;
    if (!message_read_token(reply, &token, &error)) {
        CHECK(*token.text && !strpbrk(token.text, "\r\n "));
        understood = true;
    }
    understood |=
        message_read_deletion(json_array_get(json_object_get(reply, "events"), 0), &event);
    json_decref(reply);
#else
    understood = true;
#endif
}

void fuzz_one(const uint8_t *bytes, size_t size)
{
    input = reader_of(bytes, size);
    understood = false;
    enum victim victim = read_u8(&input) % VICTIM_COUNT;
    if (victim <= CLIENT)
        converse(victim);
    else if (victim == ETCD_MESSAGE)
        read_message();
    else
        read_entry(victim == SEALED_ENTRY ? &confidential : &plain);
}

static void write_frame(struct writer *out, const char *opening, const void *bytes, size_t size)
{
    write_u64(out, strlen(opening) + size);
    write_bytes(out, opening, strlen(opening));
    write_bytes(out, bytes, size);
}

/* Seeds that stopped being understood would leave the deepest code unfuzzed, unnoticed. */
static void seed(enum victim victim, const void *bytes, size_t size)
{
    uint8_t room[2048];
    struct writer out = writer_of(room, sizeof room);
    write_u8(&out, victim);
    if (victim <= CLIENT) {
        write_frame(&out, "NIXLCOMM:INVL", NAME, strlen(NAME));
        write_frame(&out, "NIXLCOMM:SEND", "", 0);
        write_frame(&out, "NIXLCOMM:LOAD", bytes, size);
    } else {
        write_bytes(&out, bytes, size);
    }
    fuzz_one(room, out.size);
    CHECK(understood);
    fuzz_seed(room, out.size);
}

void fuzz_make_seeds(void)
{
    static const char *const messages[] = {
        "{\"header\":{},\"token\":\"sGiPxFnKbQwErTyU.17\"}",
        "{\"header\":{\"revision\":\"7\"},\"kvs\":[{\"lease\":\"5\",\"create_revision\":\"3\","
        "\"value\":\"YWJjZA==\"}]}",
        "{\"result\":{\"header\":{},\"events\":[{\"type\":\"DELETE\",\"kv\":{\"key\":\"YS8=\","
        "\"mod_revision\":\"9\"}}]}}"};
    static const char refusal[] = "\4{\"error\":{\"grpc_code\":14,\"message\":\"no leader\"}}";
    for (enum victim victim = 0; victim < ETCD_MESSAGE; victim++) {
        struct etcd_value value;
        struct error error;
        CHECK(!etcd_value_make(victim == SEALED_ENTRY ? &confidential.store : &plain.store, &value,
                               &error));
        seed(victim, value.bytes, value.size);
        free(value.bytes);
    }
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        seed(ETCD_MESSAGE, messages[i], strlen(messages[i]));
    fuzz_seed(refusal, sizeof refusal - 1);
}
