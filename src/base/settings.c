#include "base/settings.h"

#include "base/clock.h"
#include "base/parse.h"
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum kind {
    TEXT,
    COUNT,
    SIZE,
    DURATION,
    SWITCH,
    CHOICE
};

struct definition {
    plait_setting about;
    size_t offset;
    enum kind kind;
    const char *least, *most; /* bounds of a number */
    const char *words;        /* the choices; for a number, a word that stands for zero */
};

#define FIELD(name) .offset = offsetof(struct settings, name)

static const struct definition definitions[] = {
    {{"backends", "tcp", "tcp or nccl-net, and ucx, in order of preference"},
     FIELD(backend_names),
     TEXT},
    {{"plugin", "", "The NCCL net plugin that the backend nccl-net loads"}, FIELD(plugin), TEXT},
    {{"plugin_lend", "false",
      "Let the plugin send from the user's memory, which it may not give back at once"},
     FIELD(plugin_lend),
     SWITCH},
    {{"unpack", "kernel", "How TCPX's fragments are placed: kernel, or device-to-device copies"},
     FIELD(unpack_by_copies),
     CHOICE,
     .words = "kernel, copies"},
    {{"ucx_library", "libucp.so.0", "The name or path of the library that the backend ucx loads"},
     FIELD(ucx_library),
     TEXT},
    {{"rails", "",
      "The NICs to use, by name or pattern: eth1, eth2 or ens*, or all but ^eth0; by default all "
      "real ones"},
     FIELD(rails),
     TEXT},
    {{"channels", "auto", "Bulk connections to a peer, 1 to 64; auto is one a worker and a rail"},
     FIELD(channels),
     COUNT,
     "1",
     "64",
     "auto"},
    {{"workers", "auto", "Threads that move bulk data, 1 to 64; auto is half of the CPUs, 2 to 16"},
     FIELD(workers),
     COUNT,
     "1",
     "64",
     "auto"},
    {{"window", "8MiB", "The most bytes in flight on one channel, 512KiB to 64MiB"},
     FIELD(window_bytes),
     SIZE,
     "512KiB",
     "64MiB"},
    {{"scheduler", "pull", "pull, or round-robin to compare against"},
     FIELD(round_robin),
     CHOICE,
     .words = "pull, round-robin"},
    {{"compress", "auto", "Lossless compression: auto where it makes transfers faster, on or off"},
     FIELD(compress),
     CHOICE,
     .words = "auto, on, off"},
    {{"staging", "88MiB", "Pinned memory for each GPU and direction, 16MiB to 1GiB"},
     FIELD(staging_bytes),
     SIZE,
     "16MiB",
     "1GiB"},
    {{"lend", "true", "Lend Plait's own pages to the socket instead of copying them"},
     FIELD(lend),
     SWITCH},
    {{"same_host", "auto",
      "Peers on this host: auto shares memory, direct also lets them map GPU regions, or off"},
     FIELD(same_host),
     CHOICE,
     .words = "auto, direct, off"},
    {{"shared_staging", "224MiB",
      "Memory on each GPU for all peers on this host together, to 2GiB"},
     FIELD(shared_staging_bytes),
     SIZE,
     "0",
     "2GiB"},
    {{"stream_ahead", "1MiB",
      "How much a stream takes in before its receives are posted, to 64MiB"},
     FIELD(stream_ahead_bytes),
     SIZE,
     "0",
     "64MiB"},
    {{"bind", "", "The data port's address, for an agent with no listener: :9000"},
     FIELD(bind),
     TEXT},
    {{"advertise", "", "Addresses that peers should use instead of the NICs', such as a relay's"},
     FIELD(advertise),
     TEXT},
    {{"encrypt", "true", "Encrypt and check all traffic; false needs both ends to agree"},
     FIELD(encrypt),
     SWITCH},
    {{"secret", "", "Needed to fetch metadata from the listener"}, FIELD(secret), TEXT},
    {{"open", "false", "Serve metadata with no secret to other users and other hosts too"},
     FIELD(open),
     SWITCH},
    {{"etcd", "", "etcd's endpoints, as URLs or HOST:PORT; by default NIXL_ETCD_ENDPOINTS"},
     FIELD(etcd),
     TEXT},
    {{"etcd_user", "", "The user for etcd, as NAME or NAME:PASSWORD"}, FIELD(etcd_user), TEXT},
    {{"etcd_password", "", "That user's password"}, FIELD(etcd_password), TEXT},
    {{"etcd_cacert", "",
      "The file of the CA that signed etcd's certificates; by default the system's"},
     FIELD(etcd_cacert),
     TEXT},
    {{"etcd_cert", "", "The file of a client certificate for etcd"}, FIELD(etcd_cert), TEXT},
    {{"etcd_key", "", "The file of that certificate's key"}, FIELD(etcd_key), TEXT},
    {{"etcd_lease", "10s", "How long an agent's entry in etcd outlives it"},
     FIELD(etcd_lease_ns),
     DURATION,
     "1s",
     "60min"},
    {{"connect_timeout", "3s", "Time allowed for one connection and its handshake"},
     FIELD(connect_timeout_ns),
     DURATION,
     "10ms",
     "60min"},
    {{"peer_timeout", "30s", "A peer that is silent this long fails its transfers; or never"},
     FIELD(peer_timeout_ns),
     DURATION,
     "100ms",
     "1440min",
     "never"},
    {{"idle_timeout", "10s", "A bulk channel that is unused this long closes; or never"},
     FIELD(idle_timeout_ns),
     DURATION,
     "10ms",
     "1440min",
     "never"},
    {{"metrics", "",
      "Serve /metrics here: 9400 on loopback, :9400, or the first free of :9400-9407"},
     FIELD(metrics),
     TEXT},
    {{"log", "warn", "off, error, warn, info or debug"},
     FIELD(log_level),
     CHOICE,
     .words = "off, error, warn, info, debug"},
};

const plait_setting *plait_setting_at(size_t index)
{
    return index < COUNT_OF(definitions) ? &definitions[index].about : NULL;
}

#define NO_WORDS "off false no n f none disable disabled"
#define YES_WORDS "on true yes y t enable enabled"

/* What people type for a value, beside the manual's word. */
static const struct {
    const char *settings; /* NULL for every switch */
    const char *spellings;
    const char *value;
} synonyms[] = {
    {NULL, NO_WORDS " 0", "false"},
    {NULL, YES_WORDS " 1", "true"},
    {"log", NO_WORDS " 0 quiet silent", "off"},
    {"log", "err errors fatal critical", "error"},
    {"log", "warning warnings", "warn"},
    {"log", "trace verbose all", "debug"},
    {"metrics", NO_WORDS, ""},
    {"metrics", YES_WORDS, "9400"},
    {"compress", NO_WORDS " 0 never", "off"},
    {"compress", YES_WORDS " 1 always", "on"},
    {"rails", "auto all", ""},
    {"bind advertise", "auto none off", ""},
    {"peer_timeout idle_timeout", NO_WORDS " inf infinite infinity forever unlimited -1", "never"},
    {"scheduler", "round_robin roundrobin rr", "round-robin"},
    {"same_host", NO_WORDS " 0 tcp", "off"},
    {"same_host", YES_WORDS " 1 shared shm", "auto"},
    {"shared_staging", NO_WORDS, "0"},
    {"unpack", "copy", "copies"},
};

static const char *usual_spelling(const struct definition *setting, const char *text)
{
    if (!*text || (setting->kind != TEXT && is_one_of("default", text)))
        return setting->about.default_value;
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        bool applies = setting->kind == SWITCH;
        if (synonyms[i].settings)
            applies = is_one_of(synonyms[i].settings, setting->about.name);
        if (applies && is_one_of(synonyms[i].spellings, text))
            return synonyms[i].value;
    }
    return text;
}

/* Docker's --env-file leaves them on. */
static void strip_quotes(char text[SETTING_TEXT_SIZE])
{
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
        return;
    memmove(text, text + 1, length - 2);
    text[length - 2] = '\0';
}

static bool find_word(const char *words, const char *text, uint64_t *position)
{
    char word[16];
    for (*position = 0; next_item(&words, word, sizeof word); ++*position)
        if (strcasecmp(word, text) == 0)
            return true;
    return false;
}

static plait_status parse_number(const struct definition *setting, const char *text,
                                 uint64_t *value, struct error *error)
{
    static plait_status (*const parsers[])(const char *, uint64_t *, struct error *) = {
        [COUNT] = parse_count, [SIZE] = parse_size, [DURATION] = parse_duration};
    if (setting->words && find_word(setting->words, text, value))
        return PLAIT_OK;
    uint64_t least = 0;
    uint64_t most = 0;
    if (parsers[setting->kind](setting->least, &least, error) ||
        parsers[setting->kind](setting->most, &most, error) ||
        parsers[setting->kind](text, value, error))
        return error->status;
    if (*value < least || *value > most)
        return fail(error, PLAIT_ERR_INVALID, "%.64s is not between %s and %s", text,
                    setting->least, setting->most);
    return PLAIT_OK;
}

static plait_status assign(struct settings *settings, const struct definition *setting,
                           const char *given, struct error *error)
{
    char text[SETTING_TEXT_SIZE];
    if (!copy_trimmed(text, sizeof text, given, strlen(given)))
        return fail(error, PLAIT_ERR_LIMIT, "longer than %zu bytes", sizeof text - 1);
    if (!is_one_of("secret etcd_password", setting->about.name))
        strip_quotes(text);
    const char *value = usual_spelling(setting, text);
    void *field = (char *)settings + setting->offset;
    uint64_t *number = field;
    switch (setting->kind) {
    case TEXT:
        memcpy(field, value, strlen(value) + 1);
        return PLAIT_OK;
    case SWITCH:
        if (!find_word("false true", value, number))
            return fail(error, PLAIT_ERR_INVALID, "\"%.64s\" is neither true nor false", value);
        return PLAIT_OK;
    case CHOICE:
        if (!find_word(setting->words, value, number))
            return fail(error, PLAIT_ERR_INVALID, "\"%.64s\" is not one of %s", value,
                        setting->words);
        return PLAIT_OK;
    default:
        return parse_number(setting, value, number, error);
    }
}

static plait_status load_one(struct settings *settings, const struct definition *setting,
                             struct error *error)
{
    struct variable_name variable = setting_variable(setting->about.name);
    if (!getenv(variable.text) && strcmp(setting->about.name, "channels") == 0)
        variable = (struct variable_name){"UCCL_TCPX_NUM_CHANNELS"};
    const char *value = getenv(variable.text);
    if (assign(settings, setting, value ? value : "", error))
        return fail(error, error->status, "%s: %s", variable.text, error->text);
    return PLAIT_OK;
}

static plait_status override(struct settings *settings, const char *pair, struct error *error)
{
    /* Only what can be a name is quoted, since the rest may be a password. */
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    static const char blanks[] = " \t\r\n";
    pair += strspn(pair, blanks);
    size_t length = strspn(pair, letters);
    const char *equals = pair + length + strspn(pair + length, blanks);
    char name[48];
    snprintf(name, sizeof name, "%.*s", (int)min_u64(length, sizeof name), pair);
    if (*equals != '=')
        return fail(error, PLAIT_ERR_INVALID, "setting \"%s\" is not name=value", name);
    for (size_t i = 0; i < COUNT_OF(definitions); i++) {
        if (strcasecmp(name, definitions[i].about.name) != 0)
            continue;
        if (assign(settings, &definitions[i], equals + 1, error))
            return fail(error, error->status, "setting %s: %s", name, error->text);
        return PLAIT_OK;
    }
    const char *meant = setting_nearest(name);
    if (meant)
        return fail(error, PLAIT_ERR_INVALID, "there is no setting \"%s\"; did you mean %s?", name,
                    meant);
    return fail(error, PLAIT_ERR_INVALID, "there is no setting \"%s\"", name);
}

const char *backend_name(enum backend_id backend)
{
    static const char *const names[] = {"tcp", "nccl-net", "ucx"};
    return names[backend];
}

plait_status backend_find(const char *name, enum backend_id *backend, struct error *error)
{
    if (is_one_of("nccl_net ncclnet", name))
        name = backend_name(BACKEND_NCCL_NET);
    for (*backend = 0; *backend < BACKEND_COUNT; ++*backend)
        if (strcasecmp(name, backend_name(*backend)) == 0)
            return PLAIT_OK;
    return fail(error, PLAIT_ERR_INVALID, "\"%.64s\" is not one of tcp, nccl-net, ucx", name);
}

bool settings_offer(const struct settings *settings, enum backend_id backend)
{
    for (unsigned i = 0; i < settings->backend_count; i++)
        if (settings->backends[i] == backend)
            return true;
    return false;
}

static plait_status list_backends(struct settings *settings, struct error *error)
{
    char name[SETTING_TEXT_SIZE];
    settings->backend_count = 0;
    for (const char *rest = settings->backend_names; next_item(&rest, name, sizeof name);) {
        enum backend_id backend = BACKEND_TCP;
        if (backend_find(name, &backend, error))
            return fail(error, error->status, "setting backends: %s", error->text);
        if (!settings_offer(settings, backend))
            settings->backends[settings->backend_count++] = backend;
    }
    bool plugged = settings_offer(settings, BACKEND_NCCL_NET);
    if (!settings->backend_count || (plugged && settings_offer(settings, BACKEND_TCP)))
        return fail(error, PLAIT_ERR_INVALID,
                    "setting backends: name tcp or nccl-net, with or without ucx, or ucx alone");
    settings->link_backend = plugged ? BACKEND_NCCL_NET : BACKEND_TCP;
    return PLAIT_OK;
}

plait_status settings_load(struct settings *settings, const char *const *overrides,
                           struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(definitions); i++)
        if (load_one(settings, &definitions[i], error))
            return error->status;
    for (; overrides && *overrides; overrides++)
        if (override(settings, *overrides, error))
            return error->status;
    return list_backends(settings, error);
}
