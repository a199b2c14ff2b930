/* JSON over HTTP to etcd's gateway, one exchange at a time. */
#ifndef PLAIT_MODULES_ETCD_GATEWAY_H
#define PLAIT_MODULES_ETCD_GATEWAY_H

#include "discovery/etcd/module.h"
#include "endpoints.h"
#include "tls.h"

#include <curl/curl.h>
#include <jansson.h>

struct gateway {
    struct etcd_options options;
    struct endpoint_list endpoints;
    unsigned current;
    struct tls tls;
    struct etcd_token token;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *headers;

    bool running, finished, overflowed;
    bool etcd_answered, certificate_failed; /* what an exchange's failure came from */
    CURLcode result;
    char detail[CURL_ERROR_SIZE];
    char *received;
    size_t size, room, searched; /* `searched` bytes hold no line end */
};

/* After a failure too, gateway_close() cleans up. */
plait_status gateway_open(struct gateway *gateway, const struct etcd_options *options,
                          struct error *error);
void gateway_close(struct gateway *gateway);

static inline const struct endpoint *gateway_endpoint(const struct gateway *gateway)
{
    return &gateway->endpoints.at[gateway->current];
}

/* Starts an exchange with the current endpoint, with `token` unless that is empty. */
plait_status gateway_begin(struct gateway *gateway, const char *path, const json_t *request,
                           struct error *error);
/* Its next message, or PLAIT_PENDING at the deadline. */
plait_status gateway_next(struct gateway *gateway, uint64_t deadline_ns, json_t **reply,
                          struct error *error);
void gateway_end(struct gateway *gateway);
/* Ends the exchange, and turns to the next endpoint. */
void gateway_move_on(struct gateway *gateway);

#endif
