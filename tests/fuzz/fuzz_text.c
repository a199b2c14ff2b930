/* What people type, and what the plait program reads. The first byte chooses the parser. */
#include "agent/agent.h"
#include "fuzz/harness.h"
#include "fuzz/program_input.h"
#include "unit/hosts.h"

enum parser {
    SETTINGS,
    VALUES,
    FLAGS,
    TRACE,
    NOTIFICATIONS,
    PARSER_COUNT
};

static plait_agent *agent;
static struct host host;

void fuzz_set_up(void)
{
    struct error error;
    agent = fuzz_agent(false, false);
    CHECK(!make_host(&host, 1, "lo 127.0.0.1, docker0 172.17.0.1, eth0 10.0.0.1, eth1 fd00::1", "",
                     &error));
}

static void seed_text(enum parser parser, const char *text)
{
    char seed[512];
    fuzz_seed(seed, (size_t)snprintf(seed, sizeof seed, "%c%s", parser, text));
}

static struct writer conversation;

static void note_message(const void *message, size_t size)
{
    write_u8(&conversation, size);
    write_bytes(&conversation, message, size);
}

void fuzz_make_seeds(void)
{
    const plait_setting *setting;
    for (size_t i = 0; (setting = plait_setting_at(i)); i++) {
        char pair[128];
        snprintf(pair, sizeof pair, "%s=%s", setting->name, setting->default_value);
        seed_text(SETTINGS, pair);
    }
    seed_text(SETTINGS, "rails = eth*, lo\nadvertise=10.0.0.1:1, [fd00::1]:2\nchannels=4");
    static const char *const values[] = {"1.5 GiB", "500ms",    "18446744073709551615", ":80",
                                         "::1",     "[::1]:80", "10.0.0.1:8888",        "é€😀\x1b"};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        seed_text(VALUES, values[i]);
    seed_text(FLAGS, "serve\n--port=0\n--open\n--max-memory\n1 GiB");
    seed_text(FLAGS, "bench\nhost\n--op\nread\n--piece=4K\n--channels=1,2\n--seconds=5s");
    seed_text(FLAGS, "bench\n--trace=t\n--model=llama3-70b\n--tp=4:8\n--layout=packed\n"
                     "--tokens-first\n--layers=2\n--block=16\n--prefix-cache=unlimited");
    seed_text(TRACE, "{\"timestamp\": 0, \"input_length\": 1200, \"hash_ids\": [1, 2, 3]}\n"
                     "{\"timestamp\": 1.5e3, \"input_length\": 600, \"hash_ids\": [1, 4], "
                     "\"other\": {\"a\\u00e9\\n\": [true, false, null, -1]}}\r\n");
    for (unsigned side = 0; side < 2; side++) {
        uint8_t seed[1024];
        conversation = writer_of(seed, sizeof seed);
        write_u8(&conversation, NOTIFICATIONS);
        program_converse(side, note_message);
        fuzz_seed(seed, conversation.size);
    }
}

static void load_settings(const char *const *lines)
{
    static struct settings settings;
    struct endpoints endpoints;
    struct error error;
    if (settings_load(&settings, lines, &error)) {
        CHECK(is_message(error.text));
        return;
    }
    CHECK(settings.channels <= MAX_CHANNELS && settings.workers <= MAX_WORKERS);
    CHECK(settings.window_bytes >= MAX_CHUNK_BYTES && settings.connect_timeout_ns);
    if (host_choose_nics(&host, settings.rails, &error) ||
        endpoints_of_host(&endpoints, &host, &(struct address){.port = 1}, settings.advertise,
                          &error))
        CHECK(is_message(error.text));
}

static void parse_values(char *text)
{
    struct error error;
    uint64_t count;
    uint64_t value;
    bool counts = !parse_count(text, &count, &error);
    CHECK(parse_size(text, &value, &error) ? !counts && is_message(error.text)
                                           : !counts || value == count);
    CHECK(parse_duration(text, &value, &error) ? is_message(error.text)
                                               : !counts || value / SECOND == count);

    struct address address;
    if (address_resolve(text, 1, &address, &(size_t){1}, &error)) {
        CHECK(is_message(error.text));
    } else {
        struct address again = address_of(address_format(&address).text);
        CHECK(address_same_ip(&again, &address) && again.port == address.port);
    }

    size_t length = strlen(text);
    make_printable(text);
    CHECK(strlen(text) == length && (!length || is_message(text)));
    for (size_t i = 0; i < length; i++)
        CHECK((uint8_t)text[i] >= ' ' && text[i] != 0x7f);
}

/* Each has a length byte. */
static void deliver_notifications(struct reader *in)
{
    while (in->left) {
        uint8_t size = read_u8(in);
        struct notification *notification;
        struct error error;
        CHECK(!inbox_reserve(&agent->runtime.inboxes[0], "client", size, &notification, &error));
        read_bytes(in, notification->message, size);
        inbox_deliver(&agent->runtime.inboxes[0], notification);
    }
}

static void parse_text(enum parser parser, char *text)
{
    if (parser == VALUES) {
        parse_values(text);
        return;
    }
    char *arguments[64] = {"plait"};
    for (size_t i = 1; text && i + 1 < COUNT_OF(arguments); i++)
        arguments[i] = strsep(&text, "\n");
    if (parser == FLAGS)
        program_parse_flags(arguments);
    else
        load_settings((const char *const *)arguments + 1);
}

void fuzz_one(const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    enum parser parser = read_u8(&in) % PARSER_COUNT;
    if (parser == TRACE) {
        program_read_trace(in.at, in.left);
    } else if (parser == NOTIFICATIONS) {
        deliver_notifications(&in);
        program_serve(agent);
    } else {
        char *text = strndup((const char *)in.at, in.left);
        CHECK(text);
        parse_text(parser, text);
        free(text);
    }
}
