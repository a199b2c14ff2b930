/* Tells followers when their entries leave etcd. One watch, of the deletions in the whole
 * namespace, serves them all. An entry that expired gets one more lease to return, since its agent
 * may only have been unable to reach etcd. */
#ifndef PLAIT_DISCOVERY_ETCD_WATCHER_H
#define PLAIT_DISCOVERY_ETCD_WATCHER_H

#include "discovery/etcd/store.h"

struct etcd_watcher {
    struct etcd_store *store;
    struct followers *followers;

    struct lock lock;
    pthread_t thread;
    int wake_fd, stop_fd;
    bool started;
    atomic_bool closed;

    /* The thread's. */
    struct etcd_session watching, checking;
    bool was_refused; /* and the log has said so */
};

void etcd_watcher_init(struct etcd_watcher *watcher, struct etcd_store *store,
                       struct followers *followers);
/* Stops the thread. Later calls fail. */
void etcd_watcher_close(struct etcd_watcher *watcher);
/* The first call starts the thread. */
plait_status etcd_watcher_follow(struct etcd_watcher *watcher, struct follower *follower,
                                 const struct origin *origin, struct error *error);

#endif
