#include "discovery/etcd/store.h"

#include "base/fork.h"
#include "base/parse.h"
#include "control/greeting.h"
#include "discovery/nixl/blob.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_NAMESPACE "/nixl/agents/"
#define SEALED_MAGIC "PLAITBOX"

enum {
    SEALED_VERSION = 1,
    SEALED_HEADER_SIZE = GREETING_SIZE + ID_SIZE
};

plait_status etcd_store_init(struct etcd_store *store, const struct discovery_config *config,
                             struct error *error)
{
    store->config = config;
    lock_init(&store->token_lock, RANK_DISCOVERY);
    etcd_credentials_load(&store->credentials, config->settings);
    const char *setting = config->settings->etcd;
    const char *endpoints = *setting ? setting : getenv("NIXL_ETCD_ENDPOINTS");
    const char *space = getenv("NIXL_ETCD_NAMESPACE");
    if (!space)
        space = DEFAULT_NAMESPACE;
    if (strlen(space) >= SETTING_TEXT_SIZE ||
        (endpoints &&
         !copy_trimmed(store->endpoints, sizeof store->endpoints, endpoints, strlen(endpoints))))
        return fail(error, PLAIT_ERR_LIMIT,
                    "NIXL_ETCD_ENDPOINTS and NIXL_ETCD_NAMESPACE are at most %d bytes each",
                    SETTING_TEXT_SIZE - 1);
    snprintf(store->prefix, sizeof store->prefix, "%s/", space);
    return PLAIT_OK;
}

struct etcd_key etcd_key_of(const struct etcd_store *store, const char *name, const char *label)
{
    struct etcd_key key;
    snprintf(key.text, sizeof key.text, "%s%s/%s", store->prefix, name, label);
    return key;
}

/* From the library's own directory, and for good. */
static plait_status load_module(const struct etcd_module **module, struct error *error)
{
    static const char landmark;
    Dl_info library = {.dli_fname = ""};
    dladdr(&landmark, &library);
    const char *slash = strrchr(library.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s" ETCD_MODULE_FILE,
             slash ? (int)(slash + 1 - library.dli_fname) : 0, library.dli_fname);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return fail(error, PLAIT_ERR_SYSTEM,
                    "etcd needs libcurl and a Plait that was built with it: %s", dlerror());
    *module = dlsym(handle, ETCD_MODULE_SYMBOL);
    dlclose(handle);
    if (!*module || strcmp((*module)->version, PLAIT_VERSION) != 0)
        return fail(error, PLAIT_ERR_SYSTEM, "%s is not of Plait " PLAIT_VERSION, path);
    return PLAIT_OK;
}

static int open_socket(int family, int type, int protocol)
{
    return DESCRIPTOR_OPEN(socket(family, type | SOCK_CLOEXEC, protocol));
}

static void load_token(void *context, struct etcd_token *token)
{
    struct etcd_store *store = context;
    lock_acquire(&store->token_lock);
    *token = store->token;
    lock_release(&store->token_lock);
}

static void store_token(void *context, const struct etcd_token *token)
{
    struct etcd_store *store = context;
    lock_acquire(&store->token_lock);
    store->token = *token;
    lock_release(&store->token_lock);
}

plait_status etcd_session_open(struct etcd_session *session, struct etcd_store *store, int wake_fd,
                               struct error *error)
{
    if (!*store->endpoints)
        return fail(error, PLAIT_ERR_INVALID,
                    "etcd has no endpoints; set PLAIT_ETCD or NIXL_ETCD_ENDPOINTS");
    if (store->credentials.flaw.status) {
        *error = store->credentials.flaw;
        return error->status;
    }
    if (load_module(&session->module, error))
        return error->status;
    /* A stalled member must leave time to renew the lease with another. */
    const struct settings *settings = store->config->settings;
    struct etcd_options options = {
        .endpoints = store->endpoints,
        .credentials = &store->credentials,
        .answering = &store->answering,
        .patience_ns = min_u64(settings->connect_timeout_ns, settings->etcd_lease_ns / 2),
        .wake_fd = wake_fd,
        .open_socket = open_socket,
        .close_socket = descriptor_close,
        .hold_forks = fork_hold,
        .release_forks = fork_release,
        .context = store,
        .load_token = load_token,
        .store_token = store_token};
    return session->module->open(&options, &session->client, error);
}

void etcd_session_close(struct etcd_session *session)
{
    if (session->client)
        session->module->close(session->client);
    session->client = NULL;
}

/* The header has a fresh nonce, so each value has a key of its own. */
static plait_status derive(const struct etcd_store *store, const uint8_t *header,
                           struct digest *key, struct error *error)
{
    const char *secret = store->config->settings->secret;
    return hmac_sha256(secret, strlen(secret), header, SEALED_HEADER_SIZE, key, error);
}

static plait_status seal_into(const struct etcd_store *store, uint8_t *sealed, const void *plain,
                              size_t size, struct error *error)
{
    struct writer out = writer_of(sealed, SEALED_HEADER_SIZE + size);
    struct id nonce;
    struct digest key;
    if (random_fill(&nonce, ID_SIZE, error))
        return error->status;
    greeting_write(&out, SEALED_MAGIC, SEALED_VERSION);
    write_bytes(&out, &nonce, ID_SIZE);
    write_bytes(&out, plain, size);
    if (derive(store, sealed, &key, error))
        return error->status;
    return seal(&key, sealed + SEALED_HEADER_SIZE, size, error);
}

plait_status etcd_value_make(const struct etcd_store *store, struct etcd_value *value,
                             struct error *error)
{
    const struct discovery_config *config = store->config;
    void *plain = NULL;
    size_t size = 0;
    if (config->describe(config->context, &plain, &size, error))
        return error->status;
    if (sha256(plain, size, &value->contents, error)) {
        free(plain);
        return error->status;
    }
    value->bytes = plain;
    value->size = size;
    if (!is_confidential(config->settings))
        return PLAIT_OK;
    value->size = SEALED_HEADER_SIZE + size + SEAL_TAG_SIZE;
    value->bytes = malloc(value->size);
    plait_status status =
        value->bytes ? seal_into(store, value->bytes, plain, size, error) : fail_no_memory(error);
    free(plain);
    if (status)
        free(value->bytes);
    return status;
}

static plait_status unseal_value(const struct etcd_store *store, uint8_t *bytes, struct reader *in,
                                 struct error *error)
{
    struct digest key;
    if (!*store->config->settings->secret)
        return fail(error, PLAIT_ERR_AUTH, "its entry in etcd is sealed; set PLAIT_SECRET");
    if (in->left < SEALED_HEADER_SIZE + SEAL_TAG_SIZE)
        return fail(error, PLAIT_ERR_PROTOCOL, "its entry in etcd is cut short");
    if (greeting_read(in, SEALED_MAGIC, SEALED_VERSION, error) || derive(store, bytes, &key, error))
        return error->status;
    *in = reader_of(bytes + SEALED_HEADER_SIZE, in->left - ID_SIZE - SEAL_TAG_SIZE);
    if (unseal(&key, bytes + SEALED_HEADER_SIZE, in->left, error))
        return fail(error, PLAIT_ERR_AUTH,
                    "its entry in etcd is damaged, or sealed with another PLAIT_SECRET");
    return PLAIT_OK;
}

plait_status etcd_value_read(const struct etcd_store *store, const char *name, void *bytes,
                             size_t size, struct metadata **metadata, struct error *error)
{
    struct reader in = reader_of(bytes, size);
    bool sealed = size >= MAGIC_SIZE && memcmp(bytes, SEALED_MAGIC, MAGIC_SIZE) == 0;
    if (!sealed && is_confidential(store->config->settings))
        return fail(error, PLAIT_ERR_AUTH,
                    "its entry in etcd is not sealed; set PLAIT_SECRET on both sides, or "
                    "PLAIT_OPEN=true here");
    if ((sealed && unseal_value(store, bytes, &in, error)) ||
        metadata_decode_either(in.at, in.left, metadata, error))
        return error->status;
    if (strcmp((*metadata)->name, name) == 0)
        return PLAIT_OK;
    fail(error, PLAIT_ERR_PROTOCOL, "its entry in etcd is of agent \"%.64s\"", (*metadata)->name);
    metadata_free(*metadata);
    return PLAIT_ERR_PROTOCOL;
}

plait_status etcd_fetch(const struct etcd_store *store, struct etcd_session *session,
                        const char *name, uint64_t deadline_ns, struct metadata **metadata,
                        struct origin *origin, struct error *error)
{
    struct etcd_key key = etcd_key_of(store, name, ETCD_METADATA);
    struct etcd_entry entry;
    if (session->module->get(session->client, key.text, true, &entry, deadline_ns, error))
        return error->status;
    plait_status status = PLAIT_OK;
    if (entry.size)
        status = etcd_value_read(store, name, entry.value, entry.size, metadata, error);
    else
        status = fail(error, PLAIT_ERR_UNREACHABLE, "etcd has no key \"%.200s\"", key.text);
    free(entry.value);
    *origin = (struct origin){.source = SOURCE_ETCD,
                              .lease = entry.lease,
                              .created = entry.created,
                              .read_at = entry.read_at};
    snprintf(origin->name, sizeof origin->name, "%s", name);
    return status;
}
