/* Certificates, etcd's and ours. libcurl reads the files for each connection, so renewed ones are
 * picked up. */
#ifndef PLAIT_MODULES_ETCD_TLS_H
#define PLAIT_MODULES_ETCD_TLS_H

#include "discovery/etcd/credentials.h"

#include <curl/curl.h>

struct tls {
    const struct etcd_credentials *credentials;
    bool was_refused; /* etcd sent an alert about our certificate; clear it for each exchange */
};

/* `tls` and `credentials` must outlive `easy`. */
plait_status tls_configure(struct tls *tls, CURL *easy, const struct etcd_credentials *credentials,
                           struct error *error);
/* PLAIT_ERR_AUTH if a certificate is why an exchange ended with `result`, and otherwise PLAIT_OK.
 */
plait_status tls_explain(const struct tls *tls, CURLcode result, const char *detail,
                         struct error *error);

#endif
