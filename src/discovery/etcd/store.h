/* Agents' entries in etcd, laid out as NIXL does: NAMESPACE/NAME/metadata holds the blob, and
 * readers watch the empty marker NAMESPACE/NAME/. Any thread. */
#ifndef PLAIT_DISCOVERY_ETCD_STORE_H
#define PLAIT_DISCOVERY_ETCD_STORE_H

#include "control/metadata.h"
#include "discovery/config.h"
#include "discovery/etcd/module.h"
#include "discovery/followers.h"

#define ETCD_METADATA "metadata"
#define ETCD_MARKER ""

struct etcd_store {
    const struct discovery_config *config;
    char endpoints[SETTING_TEXT_SIZE]; /* empty without etcd */
    char prefix[SETTING_TEXT_SIZE + 1];
    atomic_uint answering; /* see struct etcd_options */
    struct etcd_credentials credentials;
    struct lock token_lock;
    struct etcd_token token;
};

struct etcd_key {
    char text[ETCD_KEY_SIZE];
};

/* Zero is closed. */
struct etcd_session {
    const struct etcd_module *module;
    struct etcd_client *client;
};

/* Reads NIXL's and etcdctl's variables. It loads nothing yet. */
plait_status etcd_store_init(struct etcd_store *store, const struct discovery_config *config,
                             struct error *error);
struct etcd_key etcd_key_of(const struct etcd_store *store, const char *name, const char *label);

/* Loads the module. See struct etcd_options for `wake_fd`. */
plait_status etcd_session_open(struct etcd_session *session, struct etcd_store *store, int wake_fd,
                               struct error *error);
void etcd_session_close(struct etcd_session *session);

struct etcd_value {
    void *bytes; /* from malloc() */
    size_t size;
    struct digest contents; /* before sealing, which gives other bytes each time */
};

/* The agent's own entry; sealed if it is confidential. */
plait_status etcd_value_make(const struct etcd_store *store, struct etcd_value *value,
                             struct error *error);
/* Reads the entry of agent `name`, and may overwrite it. */
plait_status etcd_value_read(const struct etcd_store *store, const char *name, void *bytes,
                             size_t size, struct metadata **metadata, struct error *error);
/* One attempt; PLAIT_ERR_UNREACHABLE if there is no entry yet. */
plait_status etcd_fetch(const struct etcd_store *store, struct etcd_session *session,
                        const char *name, uint64_t deadline_ns, struct metadata **metadata,
                        struct origin *origin, struct error *error);

#endif
