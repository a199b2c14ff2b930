/* Pairs this host's NICs with a peer's. */
#ifndef PLAIT_TOPOLOGY_ROUTES_H
#define PLAIT_TOPOLOGY_ROUTES_H

#include "topology/nics.h"

enum {
    MAX_ENDPOINTS = 2 * MAX_NICS + 1
};

enum endpoint_kind {
    ENDPOINT_NIC = 0,
    ENDPOINT_LOOPBACK = 1,   /* of use only on the same host */
    ENDPOINT_ADVERTISED = 2, /* the user's word; often a relay */
};

struct endpoint {
    struct address address;
    uint8_t kind;
    uint8_t nic; /* endpoints of one NIC share it; below MAX_NICS */
};

/* Where an agent can be reached. */
struct endpoints {
    struct id host_id;
    struct endpoint at[MAX_ENDPOINTS];
    unsigned count;
};

/* How the channels of one rail connect. */
struct route {
    struct address remote;
    struct address local;     /* with `device` */
    char device[IF_NAMESIZE]; /* empty: the kernel chooses */
    bool spare;
    bool same_host; /* chosen because the peer runs beside us */
};

struct routes {
    struct route at[PLAIT_MAX_RAILS];
    unsigned count;
};

/* For an agent whose port is bound at `bound`. `advertise` is the setting of that name. */
plait_status endpoints_of_host(struct endpoints *endpoints, const struct host *host,
                               const struct address *bound, const char *advertise,
                               struct error *error);

/* `dialled` is an address at which the peer has answered, or NULL. Fails if there is no route. */
plait_status routes_plan(struct routes *routes, const struct host *host,
                         const struct endpoints *peer, const struct address *dialled,
                         struct error *error);

#endif
