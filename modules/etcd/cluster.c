#include "cluster.h"

#include "base/clock.h"
#include "base/util.h"
#include "messages.h"

static plait_status exchange(struct gateway *gateway, const char *path, const json_t *request,
                             uint64_t deadline_ns, json_t **reply, struct error *error)
{
    deadline_ns = min_u64(deadline_ns, clock_now_ns() + gateway->options.patience_ns);
    gateway_end(gateway);
    if (gateway_begin(gateway, path, request, error))
        return error->status;
    plait_status status = gateway_next(gateway, deadline_ns, reply, error);
    if (status == PLAIT_PENDING)
        return fail(error, PLAIT_ERR_UNREACHABLE, "no answer in time");
    /* The connection can be used again only if the reply is read to its end. */
    json_t *extra = NULL;
    if (!status && !gateway_next(gateway, deadline_ns, &extra, &(struct error){0}))
        json_decref(extra);
    return status;
}

/* etcd calls a request without a user invalid, and one with an outdated token either of these. */
static bool is_refusal(const struct gateway *gateway, plait_status status)
{
    return gateway->etcd_answered && (status == PLAIT_ERR_AUTH || status == PLAIT_ERR_INVALID);
}

void cluster_recall_token(struct gateway *gateway)
{
    gateway->options.load_token(gateway->options.context, &gateway->token);
}

void cluster_forget_token(struct gateway *gateway)
{
    gateway->options.store_token(gateway->options.context, &(struct etcd_token){""});
}

static plait_status make_login(const struct etcd_credentials *credentials, json_t **request,
                               struct error *error)
{
    if (!*credentials->user.text)
        return fail(error, PLAIT_ERR_AUTH,
                    "it wants a user name and a password; set PLAIT_ETCD_USER and "
                    "PLAIT_ETCD_PASSWORD");
    if (!*credentials->password.text)
        return fail(error, PLAIT_ERR_AUTH, "the user of %s has no password; set %s",
                    credentials->user.variable, credentials->password.variable);
    json_error_t flaw;
    *request = json_pack_ex(&flaw, 0, "{s:s,s:s}", "name", credentials->user.text, "password",
                            credentials->password.text);
    if (!*request && json_error_code(&flaw) == json_error_invalid_utf8)
        return fail(error, PLAIT_ERR_AUTH, "its user name and password must be UTF-8");
    return PLAIT_OK;
}

plait_status cluster_log_in(struct gateway *gateway, uint64_t deadline_ns, struct error *error)
{
    const struct etcd_credentials *credentials = gateway->options.credentials;
    json_t *request = NULL;
    json_t *reply = NULL;
    if (make_login(credentials, &request, error))
        return error->status;
    /* etcd refuses even a login that comes with an outdated token. */
    *gateway->token.text = '\0';
    plait_status status =
        exchange(gateway, "auth/authenticate", request, deadline_ns, &reply, error);
    json_decref(request);
    if (is_refusal(gateway, status))
        return fail(error, PLAIT_ERR_AUTH, "it refuses the user name or the password of %s",
                    credentials->password.variable);
    /* Its words are left out, since they might quote the request. */
    if (status && gateway->etcd_answered)
        return fail(error, status, "it cannot check a password now");
    if (status)
        return status;
    status = message_read_token(reply, &gateway->token, error);
    json_decref(reply);
    if (!status)
        gateway->options.store_token(gateway->options.context, &gateway->token);
    return status;
}

plait_status cluster_fail_denied(const struct gateway *gateway, struct error *error)
{
    return fail(error, PLAIT_ERR_AUTH,
                "%.100s; the user of %s needs a role with readwrite on the prefix "
                "NIXL_ETCD_NAMESPACE, by default /nixl/agents/",
                error->text, gateway->options.credentials->user.variable);
}

/* Logging in only on a refusal serves for the first token, for one that has expired and for
 * authentication that is turned on later, and gives no password to an etcd that wants none. */
static plait_status call_member(struct gateway *gateway, const char *path, const json_t *request,
                                bool may_be_large, uint64_t deadline_ns, json_t **reply,
                                struct error *error)
{
    cluster_recall_token(gateway);
    plait_status status = exchange(gateway, path, request, deadline_ns, reply, error);
    if (!is_refusal(gateway, status) || (may_be_large && status == PLAIT_ERR_INVALID))
        return status;
    if (cluster_log_in(gateway, deadline_ns, error))
        return error->status;
    status = exchange(gateway, path, request, deadline_ns, reply, error);
    if (is_refusal(gateway, status) && !(may_be_large && status == PLAIT_ERR_INVALID))
        return cluster_fail_denied(gateway, error);
    return status;
}

plait_status cluster_call(struct gateway *gateway, const char *path, json_t *request,
                          bool may_be_large, uint64_t deadline_ns, json_t **reply,
                          struct error *error)
{
    plait_status status = PLAIT_OK;
    bool try_another = true;
    for (unsigned left = gateway->endpoints.count; left && try_another; left--) {
        uint64_t now_ns = clock_now_ns();
        uint64_t turn_ends_ns = now_ns + elapsed_ns(deadline_ns, now_ns) / left;
        struct error cause;
        plait_status outcome =
            call_member(gateway, path, request, may_be_large, turn_ends_ns, reply, &cause);
        /* A certificate can be wrong for one member alone. It says more than another's silence. */
        try_another = outcome == PLAIT_ERR_UNREACHABLE || gateway->certificate_failed;
        if (!outcome)
            status = PLAIT_OK;
        else if (outcome != PLAIT_ERR_UNREACHABLE || status != PLAIT_ERR_AUTH)
            status = fail(error, outcome, "%s: %s", gateway_endpoint(gateway)->url, cause.text);
        if (try_another)
            gateway_move_on(gateway);
    }
    if (!status)
        atomic_store(gateway->options.answering, gateway->current);
    if (try_another)
        cluster_forget_token(gateway);
    gateway_end(gateway);
    json_decref(request);
    return status;
}
