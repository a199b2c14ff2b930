#include "gateway.h"

#include "base/clock.h"
#include "base/util.h"
#include "guard.h"
#include "messages.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* etcd takes values of 1.5 MiB by default and advises at most 10, which grow by a third. */
    MAX_MESSAGE_BYTES = 16 * MIB,
    KEEPALIVE_S = 5,
    HTTP_BAD_REQUEST = 400
};

static size_t receive(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct gateway *gateway = context;
    size_t needed = gateway->size + size;
    gateway->overflowed = needed > MAX_MESSAGE_BYTES;
    if (gateway->overflowed || !size)
        return 0;
    if (needed > gateway->room) {
        char *grown = realloc(gateway->received, 2 * needed);
        if (!grown)
            return 0;
        gateway->received = grown;
        gateway->room = 2 * needed;
    }
    memcpy(gateway->received + gateway->size, bytes, size);
    gateway->size = needed;
    return size;
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    const struct gateway *gateway = context;
    return gateway->options.open_socket(address->family, address->socktype, address->protocol);
}

static int close_socket(void *context, curl_socket_t fd)
{
    const struct gateway *gateway = context;
    gateway->options.close_socket(&fd);
    return 0;
}

static void set_options(struct gateway *gateway)
{
    CURL *easy = gateway->easy;
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Giving up a request would otherwise wait for the name server. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    /* Entries hold access tokens, which a proxy meant for the web should not see. */
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, gateway->detail);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, (long)KEEPALIVE_S);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, (long)KEEPALIVE_S);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, gateway);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, gateway);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, gateway);
}

static void start_libraries(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    json_object_seed(0);
}

plait_status gateway_open(struct gateway *gateway, const struct etcd_options *options,
                          struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    gateway->options = *options;
    struct guard guard = guard_enter(options);
    pthread_once(&once, start_libraries);
    guard_leave(&guard);
    if (endpoint_list_parse(&gateway->endpoints, options->endpoints,
                            options->credentials->wants_tls, error))
        return error->status;
    /* Whoever blocks the members with TLS would otherwise be shown the password. */
    if (*options->credentials->password.text && gateway->endpoints.any_has_tls &&
        gateway->endpoints.any_lacks_tls)
        return fail(error, PLAIT_ERR_INVALID,
                    "only some of etcd's endpoints are https, so the others would get the "
                    "password of %s in the clear; write https:// before each",
                    options->credentials->password.variable);
    gateway->current = atomic_load(options->answering);
    gateway->multi = curl_multi_init();
    gateway->easy = curl_easy_init();
    if (!gateway->multi || !gateway->easy)
        return fail_no_memory(error);
    set_options(gateway);
    if (!gateway->endpoints.any_has_tls)
        return PLAIT_OK;
    return tls_configure(&gateway->tls, gateway->easy, options->credentials, error);
}

void gateway_close(struct gateway *gateway)
{
    gateway_end(gateway);
    struct guard guard = guard_enter(&gateway->options);
    curl_easy_cleanup(gateway->easy);
    curl_multi_cleanup(gateway->multi);
    guard_leave(&guard);
    curl_slist_free_all(gateway->headers);
}

static bool set_headers(struct gateway *gateway)
{
    /* libcurl leaves out a header that has no value. */
    char authorization[sizeof gateway->token + sizeof "Authorization: "];
    snprintf(authorization, sizeof authorization, "Authorization: %s", gateway->token.text);
    curl_slist_free_all(gateway->headers);
    /* A member that is cut off from its cluster should refuse, not keep a watch that hears nothing.
     */
    gateway->headers = curl_slist_append(NULL, "Grpc-Metadata-Hasleader: true");
    curl_easy_setopt(gateway->easy, CURLOPT_HTTPHEADER, gateway->headers);
    return gateway->headers &&
           curl_slist_append(gateway->headers, "Content-Type: application/json") &&
           curl_slist_append(gateway->headers, "Expect:") &&
           curl_slist_append(gateway->headers, authorization);
}

plait_status gateway_begin(struct gateway *gateway, const char *path, const json_t *request,
                           struct error *error)
{
    char url[2 * URL_SIZE];
    snprintf(url, sizeof url, "%s/v3/%s", gateway_endpoint(gateway)->url, path);
    char *body = request ? json_dumps(request, JSON_COMPACT) : NULL;
    gateway->running = body && set_headers(gateway) &&
                       !curl_easy_setopt(gateway->easy, CURLOPT_URL, url) &&
                       !curl_easy_setopt(gateway->easy, CURLOPT_COPYPOSTFIELDS, body) &&
                       !curl_multi_add_handle(gateway->multi, gateway->easy);
    free(body);
    return gateway->running ? PLAIT_OK : fail_no_memory(error);
}

void gateway_end(struct gateway *gateway)
{
    if (gateway->running) {
        struct guard guard = guard_enter(&gateway->options);
        curl_multi_remove_handle(gateway->multi, gateway->easy);
        guard_leave(&guard);
    }
    free(gateway->received);
    gateway->received = NULL;
    gateway->size = gateway->room = gateway->searched = 0;
    gateway->running = gateway->finished = gateway->overflowed = false;
    gateway->etcd_answered = gateway->certificate_failed = gateway->tls.was_refused = false;
}

void gateway_move_on(struct gateway *gateway)
{
    gateway_end(gateway);
    gateway->current = (gateway->current + 1) % gateway->endpoints.count;
}

/* A stream has a message a line. A lone reply may have no line end. 0 if none is whole. */
static size_t whole_message(struct gateway *gateway)
{
    size_t unsearched = gateway->size - gateway->searched;
    const char *end = NULL;
    if (unsearched)
        end = memchr(gateway->received + gateway->searched, '\n', unsearched);
    if (end) {
        gateway->searched = 0;
        return (size_t)(end + 1 - gateway->received);
    }
    gateway->searched = gateway->size;
    if (gateway->finished && gateway->result == CURLE_OK)
        return gateway->size;
    return 0;
}

static plait_status explain_end(struct gateway *gateway, struct error *error)
{
    long errno_value = 0;
    curl_easy_getinfo(gateway->easy, CURLINFO_OS_ERRNO, &errno_value);
    if (gateway->overflowed)
        return fail(error, PLAIT_ERR_LIMIT, "its answer is over %d bytes", MAX_MESSAGE_BYTES);
    if (gateway->result == CURLE_COULDNT_CONNECT && errno_value)
        return fail_errno(error, PLAIT_ERR_UNREACHABLE, (int)errno_value, "cannot connect");
    if (gateway->result == CURLE_OK)
        return fail(error, PLAIT_ERR_UNREACHABLE, "its answer ended");
    bool has_tls = gateway_endpoint(gateway)->has_tls;
    gateway->certificate_failed =
        has_tls && tls_explain(&gateway->tls, gateway->result, gateway->detail, error);
    if (gateway->certificate_failed)
        return error->status;
    const char *hint = "";
    if (gateway->result == CURLE_SSL_CONNECT_ERROR)
        hint = "; if it has no TLS, write http://";
    if (!has_tls && (gateway->result == CURLE_GOT_NOTHING || gateway->result == CURLE_RECV_ERROR))
        hint = "; if it has TLS, write https://";
    return fail(error, PLAIT_ERR_UNREACHABLE, "%s%s", curl_easy_strerror(gateway->result), hint);
}

/* What etcd's HTTP server refuses by itself comes as plain text. */
static plait_status explain_stranger(const struct gateway *gateway, struct error *error)
{
    long code = 0;
    curl_easy_getinfo(gateway->easy, CURLINFO_RESPONSE_CODE, &code);
    if (code != HTTP_BAD_REQUEST)
        return error->status;
    if (!gateway_endpoint(gateway)->has_tls)
        return fail(error, PLAIT_ERR_PROTOCOL, "%s; if it has TLS, write https://", error->text);
    if (!*gateway->options.credentials->cert.text)
        return error->status;
    return fail(error, PLAIT_ERR_AUTH,
                "with authentication on, its gateway refuses a client certificate that has a "
                "Common Name; use one without, and a user name and password");
}

static plait_status take_message(struct gateway *gateway, size_t size, json_t **reply,
                                 struct error *error)
{
    plait_status status = message_parse(gateway->received, size, reply, error);
    gateway->size -= size;
    gateway->searched = 0;
    memmove(gateway->received, gateway->received + size, gateway->size);
    gateway->etcd_answered = status != PLAIT_ERR_PROTOCOL;
    if (!gateway->etcd_answered)
        return explain_stranger(gateway, error);
    return status;
}

plait_status gateway_next(struct gateway *gateway, uint64_t deadline_ns, json_t **reply,
                          struct error *error)
{
    for (;;) {
        int count = 0;
        if (!gateway->finished && gateway->searched == gateway->size) {
            struct guard guard = guard_enter(&gateway->options);
            CURLMcode failure = curl_multi_perform(gateway->multi, &count);
            guard_leave(&guard);
            if (failure)
                return fail_no_memory(error);
            const CURLMsg *end = curl_multi_info_read(gateway->multi, &count);
            gateway->finished = end != NULL;
            gateway->result = end ? end->data.result : CURLE_OK;
        }
        size_t size = whole_message(gateway);
        if (size)
            return take_message(gateway, size, reply, error);
        if (gateway->finished)
            return explain_end(gateway, error);
        uint64_t now_ns = clock_now_ns();
        if (now_ns >= deadline_ns)
            return PLAIT_PENDING;
        struct curl_waitfd wake = {gateway->options.wake_fd, CURL_WAIT_POLLIN, 0};
        if (curl_multi_poll(gateway->multi, &wake, wake.fd >= 0,
                            poll_timeout_ms(now_ns, deadline_ns), NULL))
            return fail(error, PLAIT_ERR_SYSTEM, "cannot wait for it");
        if (wake.revents)
            return fail(error, PLAIT_ERR_CANCELLED, "the request was given up");
    }
}
