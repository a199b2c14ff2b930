/* The metrics that agents serve, in whichever format. */
#ifndef PLAIT_STATS_METRICS_TABLE_H
#define PLAIT_STATS_METRICS_TABLE_H

#include "stats/counters.h"

#include <stdio.h>

/* A histogram's bounds double from the first to the last. */
enum {
    FIRST_BOUND_US = 1 << 4,
    LAST_BOUND_US = 1 << 24
};

enum metric_kind {
    COUNTER,
    GAUGE,
    HISTOGRAM
};

struct metric {
    const char *name;
    enum metric_kind kind;
    bool (*covers)(const plait_counters *row);
    uint64_t (*value)(const plait_counters *row); /* or else the uint64_t at `offset` */
    size_t offset;
    const char *help;
};

/* Ended by one without a name. */
extern const struct metric metric_table[];

/* Of a counter or a gauge. */
uint64_t metric_value(const struct metric *metric, const plait_counters *row);

/* One agent's share of a page. The texts are printable. */
struct agent_metrics {
    char name[PLAIT_MAX_NAME + 1], host[PLAIT_MAX_HOST + 1];
    uint32_t id;
    struct counters_row *rows;
    size_t row_count;
};

/* As Prometheus's text, and as JSON. False without memory. */
bool metrics_print(FILE *out, const struct agent_metrics *agents, size_t count);
bool metrics_print_json(FILE *out, const struct agent_metrics *agents, size_t count);

#endif
