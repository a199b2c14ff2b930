/* What etcd asks of its clients: from the settings, or else from the variables of other clients. */
#ifndef PLAIT_DISCOVERY_ETCD_CREDENTIALS_H
#define PLAIT_DISCOVERY_ETCD_CREDENTIALS_H

#include "base/settings.h"

struct etcd_credential {
    char text[SETTING_TEXT_SIZE]; /* empty if it was not given */
    const char *variable;         /* where it came from, which errors name instead of quoting it */
};

struct etcd_credentials {
    struct etcd_credential user, password;
    struct etcd_credential cacert, cert, key; /* paths */
    bool wants_tls;                           /* for endpoints that have no scheme */
    struct error flaw;                        /* it matters only to an agent that uses etcd */
};

void etcd_credentials_load(struct etcd_credentials *credentials, const struct settings *settings);

#endif
