#include "endpoints.h"

#include <curl/curl.h>
#include <string.h>
#include <strings.h>

enum {
    DEFAULT_PORT_OF_ETCD = 2379
};

static plait_status parse_endpoint(struct endpoint *endpoint, const char *text, bool wants_tls,
                                   struct error *error)
{
    const char *mark = strstr(text, "://");
    const char *host = text;
    endpoint->has_tls = wants_tls;
    if (mark) {
        host = mark + 3;
        endpoint->has_tls = strncasecmp(text, "https:", 6) == 0;
    }
    const char *scheme = endpoint->has_tls ? "https" : "http";
    int length = (int)strcspn(host, "/");
    const char *bracket = strchr(host, ']');
    bool has_port = strchr(bracket ? bracket : host, ':') != NULL;
    char *url = endpoint->url;
    int used = 0;
    if (has_port)
        used = snprintf(url, URL_SIZE, "%s://%.*s", scheme, length, host);
    else
        used = snprintf(url, URL_SIZE, "%s://%.*s:%d", scheme, length, host, DEFAULT_PORT_OF_ETCD);
    CURLU *parsed = curl_url();
    bool valid = length && used < URL_SIZE && (!host[length] || !host[length + 1]) &&
                 (!mark || strncasecmp(text, url, (size_t)(host - text)) == 0) && parsed &&
                 curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parsed);
    if (!valid)
        return fail(error, PLAIT_ERR_INVALID,
                    "\"%.100s\" is not an endpoint of etcd; write http://HOST:PORT", text);
    return PLAIT_OK;
}

plait_status endpoint_list_parse(struct endpoint_list *list, const char *text, bool wants_tls,
                                 struct error *error)
{
    static const char separators[] = ",; \t\r\n";
    /* Before splitting, so that no error quotes a part of a password. */
    if (strchr(text, '@'))
        return fail(error, PLAIT_ERR_INVALID,
                    "etcd's endpoints take no user names or passwords; set PLAIT_ETCD_USER and "
                    "PLAIT_ETCD_PASSWORD");
    while (*(text += strspn(text, separators))) {
        if (list->count == MAX_ENDPOINTS)
            return fail(error, PLAIT_ERR_LIMIT, "etcd has at most %d endpoints", MAX_ENDPOINTS);
        char item[URL_SIZE + 1];
        size_t length = strcspn(text, separators);
        snprintf(item, sizeof item, "%.*s", (int)length, text);
        struct endpoint *endpoint = &list->at[list->count++];
        if (parse_endpoint(endpoint, item, wants_tls, error))
            return error->status;
        list->any_has_tls |= endpoint->has_tls;
        list->any_lacks_tls |= !endpoint->has_tls;
        text += length;
    }
    if (!list->count)
        return fail(error, PLAIT_ERR_INVALID, "etcd has no endpoints");
    return PLAIT_OK;
}
