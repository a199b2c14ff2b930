/* A real etcd on loopback, and other child processes. They die with the test program. */
#ifndef PLAIT_TESTS_CONTROL_ETCD_SERVER_H
#define PLAIT_TESTS_CONTROL_ETCD_SERVER_H

#include "support/sockets.h"

struct etcd_server {
    pid_t pid;
    uint16_t port;
    char url[32], directory[32];
};

/* Its output is discarded. */
pid_t spawn(const char *const *argv);
void kill_and_reap(pid_t pid);

/* Starts it with no data, on the same port if it has run before. It may not be ready yet. */
void etcd_server_start(struct etcd_server *server);
/* Returns once it is suspended. SIGCONT resumes it. */
void etcd_server_freeze(struct etcd_server *server);
void etcd_server_stop(struct etcd_server *server);

#endif
