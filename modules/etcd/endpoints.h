/* The list of etcd's members, as people write it. */
#ifndef PLAIT_MODULES_ETCD_ENDPOINTS_H
#define PLAIT_MODULES_ETCD_ENDPOINTS_H

#include "base/error.h"

enum {
    MAX_ENDPOINTS = 16,
    URL_SIZE = 320
};

struct endpoint {
    char url[URL_SIZE];
    bool has_tls;
};

struct endpoint_list {
    struct endpoint at[MAX_ENDPOINTS];
    unsigned count;
    bool any_has_tls, any_lacks_tls;
};

/* `wants_tls` decides for those that have no scheme. */
plait_status endpoint_list_parse(struct endpoint_list *list, const char *text, bool wants_tls,
                                 struct error *error);

#endif
