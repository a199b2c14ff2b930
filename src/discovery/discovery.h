/* Finding agents and being found, by NIXL's protocol and through etcd. It starts no thread until it
 * is used. Any thread but the control thread, except where noted. */
#ifndef PLAIT_DISCOVERY_DISCOVERY_H
#define PLAIT_DISCOVERY_DISCOVERY_H

#include "discovery/etcd/publisher.h"
#include "discovery/etcd/watcher.h"
#include "discovery/nixl/service.h"

/* Zero may be closed. */
struct discovery {
    struct discovery_config config;
    struct followers followers;
    struct nixl_service nixl;
    struct etcd_store store;
    struct etcd_publisher publisher;
    struct etcd_watcher watcher;
    atomic_bool closed;
};

struct finding {
    struct metadata *metadata;
    struct address dialled; /* where it answered; port 0 if it was found by name */
};

plait_status discovery_init(struct discovery *discovery, const struct discovery_config *config,
                            struct error *error);
/* Withdraws and stops the threads. They invalidate peers, so the agent's loops must still run. */
void discovery_close(struct discovery *discovery);

/* Whether an address is for discovery_find(): it has a scheme. */
bool discovery_handles(const char *address);
/* Tries until the deadline. `follower` then follows what was found. */
plait_status discovery_find(struct discovery *discovery, const char *address, uint64_t deadline_ns,
                            struct follower *follower, struct finding *finding,
                            struct error *error);
/* `follower` may be one that never followed. Afterwards it may be freed. */
void discovery_forget(struct discovery *discovery, struct follower *follower);

/* Tries until the deadline; see etcd_names(). */
plait_status discovery_list(struct discovery *discovery, const char *prefix, uint64_t deadline_ns,
                            char ***names, size_t *count, struct error *error);

plait_status discovery_publish(struct discovery *discovery, const char *where, uint64_t deadline_ns,
                               struct error *error);
plait_status discovery_withdraw(struct discovery *discovery, uint64_t deadline_ns,
                                struct error *error);
/* The agent's regions have changed. Any thread, at any time; it never blocks. */
void discovery_update(struct discovery *discovery);

#endif
