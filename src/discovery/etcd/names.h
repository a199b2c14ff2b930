/* The names of the agents that have an entry in etcd. */
#ifndef PLAIT_DISCOVERY_ETCD_NAMES_H
#define PLAIT_DISCOVERY_ETCD_NAMES_H

#include "discovery/etcd/store.h"

/* One attempt. `*names` is sorted, ends with NULL, and is one block from malloc(). */
plait_status etcd_names(const struct etcd_store *store, struct etcd_session *session,
                        const char *prefix, uint64_t deadline_ns, char ***names, size_t *count,
                        struct error *error);

#endif
