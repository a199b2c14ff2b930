/* Goes around each call in which libcurl may use TLS. A fork must not copy a lock that OpenSSL
 * holds, and before 7.87 libcurl lets OpenSSL's writes raise SIGPIPE on the application's thread.
 */
#ifndef PLAIT_MODULES_ETCD_GUARD_H
#define PLAIT_MODULES_ETCD_GUARD_H

#include "discovery/etcd/module.h"

#include <signal.h>

struct guard {
    const struct etcd_options *options;
    sigset_t mask;
    bool was_pending; /* the application's own SIGPIPE */
};

struct guard guard_enter(const struct etcd_options *options);
void guard_leave(const struct guard *guard);

#endif
