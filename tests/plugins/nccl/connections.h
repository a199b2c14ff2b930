/* Connections through the plugin, with both ends in one process. */
#ifndef PLAIT_TESTS_PLUGINS_NCCL_CONNECTIONS_H
#define PLAIT_TESTS_PLUGINS_NCCL_CONNECTIONS_H

#include "caller.h"
#include "support/harness.h"

#define assert_success(call) assert_int_equal(call, NCCL_SUCCESS)

struct connection {
    struct caller *net;
    void *sender;
    void *receiver;
};

void keep_warnings(int level, unsigned long subsystems, const char *file, int line,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));
/* Whether `words` were in a warning since the last call. */
bool warned(const char *words);

/* Both are owned. */
struct caller *open_net(int version);
struct connection *connected(struct caller *net);
nccl_result connect_result(struct caller *net, void *handle);
void check_sizes(int version);

/* These assert nothing, so that any thread may call them. */
bool join(struct caller *from, struct caller *to, struct connection *connection);
void part(void *object);
/* The size that the request moved, minus the result if it failed, or INT_MIN if it never ended. */
int outcome(const struct caller *net, void *request);
bool carries(struct connection *connection, size_t size, size_t room);

#endif
