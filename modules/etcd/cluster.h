/* Calls to whichever member answers, as etcd's user if it asks for one. */
#ifndef PLAIT_MODULES_ETCD_CLUSTER_H
#define PLAIT_MODULES_ETCD_CLUSTER_H

#include "gateway.h"

/* Takes `request`, which is NULL for want of memory, and tries each endpoint once. The caller
 * releases `*reply`. PLAIT_ERR_INVALID is left as it is only if the request `may_be_large`. */
plait_status cluster_call(struct gateway *gateway, const char *path, json_t *request,
                          bool may_be_large, uint64_t deadline_ns, json_t **reply,
                          struct error *error);

/* Takes the token that any of the agent's clients got last. */
void cluster_recall_token(struct gateway *gateway);
/* Gets a new token from the current endpoint, which has just refused a request. */
plait_status cluster_log_in(struct gateway *gateway, uint64_t deadline_ns, struct error *error);
/* For a request that was refused with a new token too. */
plait_status cluster_fail_denied(const struct gateway *gateway, struct error *error);
/* For when no answer comes. A member holds back its answer to a token from further on in the
 * cluster's history than it is itself, which after a loss of data is for good. */
void cluster_forget_token(struct gateway *gateway);

#endif
