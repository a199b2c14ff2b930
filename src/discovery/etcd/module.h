/* Between the library and libplait_etcd.so, which speaks to etcd and knows nothing of agents. The
 * two are built together, so this is no stable interface. */
#ifndef PLAIT_DISCOVERY_ETCD_MODULE_H
#define PLAIT_DISCOVERY_ETCD_MODULE_H

#include "discovery/etcd/credentials.h"

#include <stdatomic.h>

#define ETCD_MODULE_FILE "libplait_etcd.so"
#define ETCD_MODULE_SYMBOL "plait_etcd_module"

enum {
    ETCD_KEY_SIZE = 1536,
    ETCD_MAX_LISTED_KEYS = 262144,
    ETCD_TOKEN_SIZE = 4096 /* a JWT that is signed with 4,096 bits of RSA has about 800 bytes */
};

/* One thread at a time. */
struct etcd_client;

struct etcd_token {
    char text[ETCD_TOKEN_SIZE]; /* empty for none */
};

struct etcd_options {
    const char *endpoints;
    const struct etcd_credentials *credentials; /* they outlive the client */
    atomic_uint *answering; /* the endpoint that answered last; an agent's clients share it */
    uint64_t patience_ns;   /* for one endpoint's answer */
    int wake_fd;            /* while it is readable, calls end with PLAIT_ERR_CANCELLED; or -1 */
    int (*open_socket)(int family, int type, int protocol);
    void (*close_socket)(int *fd);
    void (*hold_forks)(void);
    void (*release_forks)(void);

    /* An agent's clients share one token, since each login costs etcd a bcrypt and a write. */
    void *context;
    void (*load_token)(void *context, struct etcd_token *token);
    void (*store_token)(void *context, const struct etcd_token *token);
};

struct etcd_entry {
    bool exists;
    int64_t lease, created, read_at;
    void *value; /* from malloc() */
    size_t size;
};

struct etcd_change {
    const char *key;
    bool erase;
    const void *value;
    size_t size;
};

struct etcd_transaction {
    /* About the first change's key. */
    enum {
        ETCD_ALWAYS,
        ETCD_IF_OURS,
        ETCD_IF_ABSENT
    } condition;
    int64_t lease;                 /* ours, which every value gets */
    struct etcd_change changes[2]; /* the second may have no key */
};

struct etcd_event {
    bool started; /* the first event: deletions from now on are reported */
    char key[ETCD_KEY_SIZE];
    int64_t deleted_at;
};

typedef plait_status etcd_key_visitor(void *context, const char *key, struct error *error);

/* A call tries each endpoint at most once, starting with the one that answered last. */
struct etcd_module {
    const char *version; /* PLAIT_VERSION */
    plait_status (*open)(const struct etcd_options *options, struct etcd_client **client,
                         struct error *error);
    void (*close)(struct etcd_client *client);

    plait_status (*get)(struct etcd_client *client, const char *key, bool with_value,
                        struct etcd_entry *entry, uint64_t deadline_ns, struct error *error);
    /* Visits the keys that start with `prefix` and could be an agent's, a page to a request. */
    plait_status (*list)(struct etcd_client *client, const char *prefix, etcd_key_visitor *visit,
                         void *context, uint64_t deadline_ns, struct error *error);
    plait_status (*commit)(struct etcd_client *client, const struct etcd_transaction *transaction,
                           bool *applied, struct error *error);
    /* Renews the lease, or grants it if it does not exist. */
    plait_status (*hold_lease)(struct etcd_client *client, int64_t lease, uint64_t seconds,
                               struct error *error);
    /* Deletes the lease and its keys, if it exists. */
    plait_status (*drop_lease)(struct etcd_client *client, int64_t lease, struct error *error);

    /* The next deletion of a key that starts with `prefix`, or PLAIT_PENDING at the deadline,
     * when woken or after a login. After a failure the next call starts a new watch, which begins
     * with what came after the revision `since`, if that is not 0 and etcd remembers. Use the
     * client for nothing else. */
    plait_status (*watch)(struct etcd_client *client, const char *prefix, int64_t since,
                          struct etcd_event *event, uint64_t deadline_ns, struct error *error);
    /* Ends the watch, so that the next call starts a new one. */
    void (*end_watch)(struct etcd_client *client);
};

#endif
