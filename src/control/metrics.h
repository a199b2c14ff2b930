/* The setting `metrics`. Agents of one process that ask for the same place share its server, which
 * lasts as long as any of them. Any thread. */
#ifndef PLAIT_CONTROL_METRICS_H
#define PLAIT_CONTROL_METRICS_H

#include "base/log.h"
#include "control/metrics_server.h"

struct metrics {
    struct metrics_source source;
    struct shared_server *shared; /* NULL unless it is served */
};

/* Reads "[HOST:]PORT[-PORT]". */
plait_status metrics_parse(const char *setting, struct address *address, unsigned long *last_port,
                           struct error *error);
/* Serves `metrics->source` where the setting says, if anywhere. */
plait_status metrics_start(struct metrics *metrics, const char *setting, struct logger *logger,
                           struct error *error);
/* Harmless if it is not served. */
void metrics_stop(struct metrics *metrics);

#endif
