/* The calls of etcd's v3 API that discovery needs. */
#include "base/clock.h"
#include "base/util.h"
#include "cluster.h"
#include "messages.h"

#include <stdlib.h>
#include <string.h>

/* A watch is silent both when nothing happens and when its member is frozen, so it is renewed. */
#define WATCH_LIFE_NS (60 * SECOND)

enum {
    KEYS_IN_A_PAGE = 2048
};

struct etcd_client {
    struct gateway gateway;
    bool watch_started, history_lost;
    bool watch_refused; /* by etcd itself, for want of a token or a permission */
    bool watch_has_new_token;
    int64_t watch_since;
    uint64_t watch_ends_ns;
    json_t *news; /* the watch's latest message */
    size_t news_taken;
};

static void close_client(struct etcd_client *client)
{
    gateway_close(&client->gateway);
    json_decref(client->news);
    free(client);
}

static plait_status open_client(const struct etcd_options *options, struct etcd_client **client,
                                struct error *error)
{
    struct etcd_client *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    if (gateway_open(&made->gateway, options, error)) {
        close_client(made);
        return error->status;
    }
    *client = made;
    return PLAIT_OK;
}

static plait_status get(struct etcd_client *client, const char *key, bool with_value,
                        struct etcd_entry *entry, uint64_t deadline_ns, struct error *error)
{
    json_t *request = json_pack("{s:o,s:b}", "key", message_key(key), "keys_only", !with_value);
    json_t *reply = NULL;
    if (cluster_call(&client->gateway, "kv/range", request, false, deadline_ns, &reply, error))
        return error->status;
    if (!with_value)
        json_object_del(json_array_get(json_object_get(reply, "kvs"), 0), "value");
    plait_status status = message_read_entry(reply, entry, error);
    json_decref(reply);
    return status;
}

static plait_status visit_page(const json_t *pairs, const char *prefix, etcd_key_visitor *visit,
                               void *context, struct error *error)
{
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        char key[ETCD_KEY_SIZE];
        if (message_read_key(json_array_get(pairs, i), key) &&
            strncmp(key, prefix, strlen(prefix)) == 0 && visit(context, key, error))
            return error->status;
    }
    return PLAIT_OK;
}

static plait_status list(struct etcd_client *client, const char *prefix, etcd_key_visitor *visit,
                         void *context, uint64_t deadline_ns, struct error *error)
{
    json_t *request = message_page(prefix, NULL, KEYS_IN_A_PAGE);
    for (size_t listed = 0;;) {
        json_t *reply = NULL;
        if (cluster_call(&client->gateway, "kv/range", request, false, deadline_ns, &reply, error))
            return error->status;
        const json_t *pairs = json_object_get(reply, "kvs");
        size_t count = json_array_size(pairs);
        listed += count;
        plait_status status = PLAIT_OK;
        if (listed > ETCD_MAX_LISTED_KEYS)
            status = fail(error, PLAIT_ERR_LIMIT, "over %d keys match; give a longer prefix",
                          ETCD_MAX_LISTED_KEYS);
        else
            status = visit_page(pairs, prefix, visit, context, error);
        const json_t *last = json_object_get(json_array_get(pairs, count - 1), "key");
        bool has_more = !status && last && json_is_true(json_object_get(reply, "more"));
        if (has_more)
            request = message_page(prefix, last, KEYS_IN_A_PAGE);
        json_decref(reply);
        if (!has_more)
            return status;
    }
}

/* etcd has one code for a request that is too large and one that lacks a user. A small request
 * tells them apart, and logs in. */
static plait_status call_transaction(struct etcd_client *client,
                                     const struct etcd_transaction *transaction, json_t **reply,
                                     struct error *error)
{
    plait_status status = cluster_call(&client->gateway, "kv/txn", message_transaction(transaction),
                                       true, NEVER, reply, error);
    if (status != PLAIT_ERR_INVALID)
        return status;
    if (get(client, transaction->changes[0].key, false, &(struct etcd_entry){0}, NEVER, error))
        return error->status;
    return cluster_call(&client->gateway, "kv/txn", message_transaction(transaction), true, NEVER,
                        reply, error);
}

static plait_status commit(struct etcd_client *client, const struct etcd_transaction *transaction,
                           bool *applied, struct error *error)
{
    json_t *reply = NULL;
    if (call_transaction(client, transaction, &reply, error)) {
        /* The lease expired just now; the next try grants it again. */
        if (error->status == PLAIT_ERR_NOT_FOUND)
            error->status = PLAIT_ERR_UNREACHABLE;
        if (error->status == PLAIT_ERR_INVALID || error->status == PLAIT_ERR_LIMIT)
            fail(error, PLAIT_ERR_LIMIT,
                 "%.240s; for large metadata, raise etcd's --max-request-bytes", error->text);
        return error->status;
    }
    *applied = json_is_true(json_object_get(reply, "succeeded"));
    json_decref(reply);
    return PLAIT_OK;
}

/* `*seconds` is what to ask for, or 0, and becomes what the lease has. */
static plait_status call_on_lease(struct etcd_client *client, const char *path, int64_t lease,
                                  int64_t *seconds, struct error *error)
{
    json_t *request = json_pack("{s:o,s:o*}", "ID", message_number(lease), "TTL",
                                *seconds ? message_number(*seconds) : NULL);
    json_t *reply = NULL;
    if (cluster_call(&client->gateway, path, request, false, NEVER, &reply, error))
        return error->status;
    *seconds = message_read_number(reply, "TTL");
    json_decref(reply);
    return PLAIT_OK;
}

static plait_status hold_lease(struct etcd_client *client, int64_t lease, uint64_t seconds,
                               struct error *error)
{
    int64_t left = 0;
    if (call_on_lease(client, "lease/keepalive", lease, &left, error))
        return error->status;
    if (left > 0)
        return PLAIT_OK;
    return call_on_lease(client, "lease/grant", lease, &(int64_t){(int64_t)seconds}, error);
}

static plait_status drop_lease(struct etcd_client *client, int64_t lease, struct error *error)
{
    plait_status status = call_on_lease(client, "lease/revoke", lease, &(int64_t){0}, error);
    return status == PLAIT_ERR_NOT_FOUND ? PLAIT_OK : status;
}

static plait_status begin_watch(struct etcd_client *client, const char *prefix, int64_t since,
                                struct error *error)
{
    client->watch_since = since;
    if (client->history_lost || since == INT64_MAX)
        client->watch_since = 0;
    client->history_lost = false;
    json_t *request = message_watch(prefix, client->watch_since ? client->watch_since + 1 : 0);
    plait_status status = gateway_begin(&client->gateway, "watch", request, error);
    json_decref(request);
    client->watch_started = client->watch_refused = client->watch_has_new_token = false;
    client->watch_ends_ns = clock_now_ns() + client->gateway.options.patience_ns;
    return status;
}

static bool take_deletion(struct etcd_client *client, struct etcd_event *event)
{
    const json_t *changes = json_object_get(client->news, "events");
    while (client->news_taken < json_array_size(changes))
        if (message_read_deletion(json_array_get(changes, client->news_taken++), event))
            return true;
    json_decref(client->news);
    client->news = NULL;
    client->news_taken = 0;
    return false;
}

static plait_status follow_watch(struct etcd_client *client, struct etcd_event *event,
                                 uint64_t deadline_ns, struct error *error)
{
    while (!take_deletion(client, event)) {
        plait_status status = gateway_next(
            &client->gateway, min_u64(deadline_ns, client->watch_ends_ns), &client->news, error);
        if (status)
            return status == PLAIT_ERR_CANCELLED ? PLAIT_PENDING : status;
        client->watch_refused = json_is_true(json_object_get(client->news, "created")) &&
                                json_is_true(json_object_get(client->news, "canceled"));
        if (client->watch_refused)
            return fail(error, PLAIT_ERR_AUTH, "it refuses the watch");
        /* It was compacted, or etcd has started afresh and would wait for that revision. */
        client->history_lost = json_is_true(json_object_get(client->news, "canceled")) ||
                               message_read_number(json_object_get(client->news, "header"),
                                                   "revision") < client->watch_since;
        if (client->history_lost)
            return fail(error, PLAIT_ERR_UNREACHABLE, "etcd no longer has the history to watch");
        if (!client->watch_started) {
            client->watch_started = true;
            client->watch_ends_ns = clock_now_ns() + WATCH_LIFE_NS;
            *event = (struct etcd_event){.started = true};
            break;
        }
    }
    return PLAIT_OK;
}

/* A refusal looks the same whether the token or the permission is lacking, so a new token is tried.
 */
static plait_status watch_as_user(struct etcd_client *client, const char *prefix, int64_t since,
                                  struct etcd_event *event, uint64_t deadline_ns,
                                  struct error *error)
{
    plait_status status = follow_watch(client, event, deadline_ns, error);
    if (!client->watch_refused)
        return status;
    if (client->watch_has_new_token)
        return cluster_fail_denied(&client->gateway, error);
    status = cluster_log_in(&client->gateway, NEVER, error);
    gateway_end(&client->gateway);
    if (status)
        return status == PLAIT_ERR_CANCELLED ? PLAIT_PENDING : status;
    if (begin_watch(client, prefix, since, error))
        return error->status;
    client->watch_has_new_token = true;
    return PLAIT_PENDING;
}

static plait_status watch(struct etcd_client *client, const char *prefix, int64_t since,
                          struct etcd_event *event, uint64_t deadline_ns, struct error *error)
{
    if (!client->gateway.running) {
        cluster_recall_token(&client->gateway);
        if (begin_watch(client, prefix, since, error))
            return error->status;
    }
    plait_status status = watch_as_user(client, prefix, since, event, deadline_ns, error);
    bool over = status == PLAIT_PENDING && clock_now_ns() >= client->watch_ends_ns;
    if (over && !client->watch_started) {
        cluster_forget_token(&client->gateway);
        status = fail(error, PLAIT_ERR_UNREACHABLE, "no answer in time");
    }
    if (status < 0)
        gateway_move_on(&client->gateway);
    else if (over)
        gateway_end(&client->gateway);
    return status;
}

static void end_watch(struct etcd_client *client)
{
    gateway_end(&client->gateway);
}

PLAIT_API const struct etcd_module plait_etcd_module = {.version = PLAIT_VERSION,
                                                        .open = open_client,
                                                        .close = close_client,
                                                        .get = get,
                                                        .list = list,
                                                        .commit = commit,
                                                        .hold_lease = hold_lease,
                                                        .drop_lease = drop_lease,
                                                        .watch = watch,
                                                        .end_watch = end_watch};
