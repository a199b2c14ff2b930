#include "discovery/discovery.h"

#include "base/parse.h"
#include "control/fetch.h"
#include "control/retry.h"
#include "discovery/etcd/names.h"

#include <strings.h>

#define NIXL_SCHEME "nixl://"
#define NAME_SCHEME "name://"

plait_status discovery_init(struct discovery *discovery, const struct discovery_config *config,
                            struct error *error)
{
    discovery->config = *config;
    followers_init(&discovery->followers);
    nixl_service_init(&discovery->nixl, &discovery->config, &discovery->followers);
    etcd_publisher_init(&discovery->publisher, &discovery->store);
    etcd_watcher_init(&discovery->watcher, &discovery->store, &discovery->followers);
    return etcd_store_init(&discovery->store, &discovery->config, error);
}

void discovery_close(struct discovery *discovery)
{
    if (!discovery->config.settings)
        return;
    atomic_store(&discovery->closed, true);
    nixl_service_close(&discovery->nixl);
    etcd_watcher_close(&discovery->watcher);
    etcd_publisher_close(&discovery->publisher);
}

bool discovery_handles(const char *address)
{
    return strstr(address, "://") != NULL;
}

/* What follows the scheme, or NULL if the text has another. */
static const char *after(const char *scheme, const char *text)
{
    text += strspn(text, " \t");
    return strncasecmp(text, scheme, strlen(scheme)) == 0 ? text + strlen(scheme) : NULL;
}

/* Fetches for `follower`, or without one introduces us. */
static plait_status visit_once(struct discovery *discovery, const char *host, uint64_t deadline_ns,
                               struct follower *follower, struct finding *finding,
                               struct error *error)
{
    if (atomic_load(&discovery->closed))
        return fail(error, PLAIT_ERR_STALE, "the agent was destroyed");
    struct routes routes;
    if (fetch_resolve(host, deadline_ns, &routes, error))
        return error->status;
    for (unsigned i = 0; i < routes.count; i++) {
        const struct address *address = &routes.at[i].remote;
        struct error cause;
        finding->dialled = *address;
        plait_status status = PLAIT_OK;
        if (follower)
            status = nixl_service_fetch(&discovery->nixl, address, deadline_ns, follower,
                                        &finding->metadata, &cause);
        else
            status = nixl_service_introduce(&discovery->nixl, address, deadline_ns, &cause);
        if (!status)
            return PLAIT_OK;
        if (says_more(status, error->status, deadline_ns))
            fail(error, status, "cannot %s %s: %s", follower ? "fetch metadata from" : "publish to",
                 address_format(address).text, cause.text);
        if (!may_pass(status))
            break;
    }
    return error->status;
}

static plait_status visit(struct discovery *discovery, const char *host, uint64_t deadline_ns,
                          struct follower *follower, struct finding *finding, struct error *error)
{
    if (is_confidential(discovery->config.settings))
        return fail(error, PLAIT_ERR_AUTH,
                    "NIXL's protocol cannot use PLAIT_SECRET; set PLAIT_OPEN=true to allow it");
    struct retry retry = {.deadline_ns = deadline_ns};
    struct error cause = {.status = PLAIT_OK};
    while (visit_once(discovery, host, deadline_ns, follower, finding, &cause)) {
        if (!retry_after(&retry, cause.status)) {
            *error = cause;
            return cause.status;
        }
    }
    return PLAIT_OK;
}

/* etcd comes first: anyone who reaches an open listener can claim any name there. */
static plait_status look_once(struct discovery *discovery, struct etcd_session *etcd,
                              const char *name, uint64_t deadline_ns, struct follower *follower,
                              struct metadata **metadata, struct error *error)
{
    if (atomic_load(&discovery->closed))
        return fail(error, PLAIT_ERR_STALE, "the agent was destroyed");
    if (!etcd->client)
        return nixl_service_find(&discovery->nixl, name, follower, metadata, error);
    struct origin origin;
    if (etcd_fetch(&discovery->store, etcd, name, deadline_ns, metadata, &origin, error)) {
        bool published =
            may_pass(error->status) &&
            !nixl_service_find(&discovery->nixl, name, follower, metadata, &(struct error){0});
        return published ? PLAIT_OK : error->status;
    }
    plait_status status = etcd_watcher_follow(&discovery->watcher, follower, &origin, error);
    if (status)
        metadata_free(*metadata);
    return status;
}

static plait_status look_for(struct discovery *discovery, const char *name, uint64_t deadline_ns,
                             struct follower *follower, struct metadata **metadata,
                             struct error *error)
{
    if (!*name || strlen(name) > PLAIT_MAX_NAME)
        return fail(error, PLAIT_ERR_INVALID, NAME_SCHEME " needs a name of 1 to %d bytes",
                    PLAIT_MAX_NAME);
    struct etcd_session etcd = {0};
    if (*discovery->store.endpoints && etcd_session_open(&etcd, &discovery->store, -1, error))
        return error->status;
    struct retry retry = {.deadline_ns = deadline_ns};
    struct error cause;
    plait_status status = PLAIT_OK;
    do {
        plait_status earlier = status;
        status = look_once(discovery, &etcd, name, deadline_ns, follower, metadata, &cause);
        if (status && says_more(status, earlier, deadline_ns))
            fail(error, status, "cannot find agent \"%.64s\": %s", name, cause.text);
    } while (retry_after(&retry, status));
    etcd_session_close(&etcd);
    return status ? error->status : PLAIT_OK;
}

plait_status discovery_find(struct discovery *discovery, const char *address, uint64_t deadline_ns,
                            struct follower *follower, struct finding *finding, struct error *error)
{
    *finding = (struct finding){0};
    const char *host = after(NIXL_SCHEME, address);
    const char *name = after(NAME_SCHEME, address);
    if (host)
        return visit(discovery, host, deadline_ns, follower, finding, error);
    if (name)
        return look_for(discovery, name, deadline_ns, follower, &finding->metadata, error);
    return fail(error, PLAIT_ERR_INVALID,
                "\"%.100s\" is not an address; write HOST:PORT, " NIXL_SCHEME
                "HOST:PORT or " NAME_SCHEME "NAME",
                address);
}

void discovery_forget(struct discovery *discovery, struct follower *follower)
{
    if (follower->left)
        followers_remove(&discovery->followers, follower);
}

plait_status discovery_list(struct discovery *discovery, const char *prefix, uint64_t deadline_ns,
                            char ***names, size_t *count, struct error *error)
{
    if (strlen(prefix) > PLAIT_MAX_NAME)
        return fail(error, PLAIT_ERR_INVALID, "a prefix of names has at most %d bytes",
                    PLAIT_MAX_NAME);
    struct etcd_session etcd = {0};
    if (etcd_session_open(&etcd, &discovery->store, -1, error))
        return error->status;
    struct retry retry = {.deadline_ns = deadline_ns};
    struct error cause;
    plait_status status = PLAIT_OK;
    do {
        plait_status earlier = status;
        if (atomic_load(&discovery->closed))
            status = fail(&cause, PLAIT_ERR_STALE, "the agent was destroyed");
        else
            status =
                etcd_names(&discovery->store, &etcd, prefix, deadline_ns, names, count, &cause);
        if (status && says_more(status, earlier, deadline_ns))
            fail(error, status, "cannot list the agents in etcd: %s", cause.text);
    } while (retry_after(&retry, status));
    etcd_session_close(&etcd);
    return status ? error->status : PLAIT_OK;
}

plait_status discovery_publish(struct discovery *discovery, const char *where, uint64_t deadline_ns,
                               struct error *error)
{
    const char *host = after(NIXL_SCHEME, where);
    if (host)
        return visit(discovery, host, deadline_ns, NULL, &(struct finding){0}, error);
    char word[sizeof "etcd"];
    if (copy_trimmed(word, sizeof word, where, strlen(where)) && strcasecmp(word, "etcd") == 0)
        return etcd_publisher_request(&discovery->publisher, true, deadline_ns, error);
    return fail(error, PLAIT_ERR_INVALID,
                "cannot publish to \"%.100s\"; write etcd or " NIXL_SCHEME "HOST:PORT", where);
}

plait_status discovery_withdraw(struct discovery *discovery, uint64_t deadline_ns,
                                struct error *error)
{
    /* Both start before either is waited for, so that one that is stalled does not hold the other.
     */
    nixl_service_withdraw(&discovery->nixl, 0, &(struct error){0});
    if (etcd_publisher_request(&discovery->publisher, false, deadline_ns, error))
        return error->status;
    return nixl_service_withdraw(&discovery->nixl, deadline_ns, error);
}

void discovery_update(struct discovery *discovery)
{
    etcd_publisher_update(&discovery->publisher);
}
