/* An HTTP endpoint, with a thread of its own, that serves counters as Prometheus's text or as JSON.
 * Any thread. */
#ifndef PLAIT_CONTROL_METRICS_SERVER_H
#define PLAIT_CONTROL_METRICS_SERVER_H

#include "base/address.h"
#include "stats/counters.h"

struct metrics_server;

/* An agent, whose memory the server reads until it is removed. */
struct metrics_source {
    const char *name, *host;
    const struct id *incarnation;
    struct counters *counters;
    struct list member;
};

/* On the first free port from that of `address` to `last_port`. It has one source from the start.
 */
plait_status metrics_server_start(struct address address, unsigned long last_port,
                                  struct metrics_source *source, struct metrics_server **server,
                                  struct error *error);
void metrics_server_stop(struct metrics_server *server);
const struct address *metrics_server_address(const struct metrics_server *server);

void metrics_server_add(struct metrics_server *server, struct metrics_source *source);
/* Returns whether others remain. */
bool metrics_server_remove(struct metrics_server *server, struct metrics_source *source);

#endif
