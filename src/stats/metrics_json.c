/* The metrics as JSON, which `plait top` reads. Jansson's functions take NULL for any value and
 * fail, so running out of memory is looked for once in each function. */
#include "stats/metrics_table.h"

#include <jansson.h>

enum {
    JSON_FORMAT = 1
};

static json_t *unless_failed(int failed, json_t *value)
{
    if (!failed)
        return value;
    json_decref(value);
    return NULL;
}

static json_t *list_bounds(void)
{
    json_t *bounds = json_array();
    int failed = 0;
    for (unsigned us = FIRST_BOUND_US; us <= LAST_BOUND_US; us *= 2)
        failed |= json_array_append_new(bounds, json_integer(us));
    return unless_failed(failed, bounds);
}

static json_t *list_buckets(const struct latencies *latencies)
{
    json_t *counts = json_array();
    int failed = 0;
    for (unsigned us = FIRST_BOUND_US; us <= LAST_BOUND_US; us *= 2)
        failed |=
            json_array_append_new(counts, json_integer((json_int_t)latencies_below(latencies, us)));
    failed |= json_array_append_new(counts, json_integer((json_int_t)latencies->count));
    return unless_failed(failed, counts);
}

static json_t *describe_agent(const struct agent_metrics *agent)
{
    return json_pack("{s:s, s:o, s:s}", "agent", agent->name, "agent_id",
                     json_sprintf("%08x", agent->id), "host", agent->host);
}

static json_t *describe_row(const struct agent_metrics *agent, const struct counters_row *row)
{
    const plait_counters *counters = &row->counters;
    json_t *object =
        json_pack("{s:s, s:o, s:s, s:s, s:o, s:s, s:s}", "peer", counters->peer, "peer_id",
                  json_sprintf("%08x", counters->peer_id), "peer_host", counters->peer_host,
                  "agent", agent->name, "agent_id", json_sprintf("%08x", agent->id), "role",
                  counters->served ? "target" : "initiator", "rail", counters->rail);
    int failed = 0;
    for (const struct metric *metric = metric_table; metric->name; metric++) {
        if (!metric->covers(counters))
            continue;
        json_t *value = metric->kind == HISTOGRAM
                            ? list_buckets(&row->latencies)
                            : json_integer((json_int_t)metric_value(metric, counters));
        failed |= json_object_set_new(object, metric->name, value);
    }
    return unless_failed(failed, object);
}

bool metrics_print_json(FILE *out, const struct agent_metrics *agents, size_t count)
{
    json_t *listed = json_array();
    json_t *series = json_array();
    int failed = 0;
    for (const struct agent_metrics *agent = agents; agent < agents + count; agent++) {
        failed |= json_array_append_new(listed, describe_agent(agent));
        for (size_t i = 0; i < agent->row_count; i++)
            failed |= json_array_append_new(series, describe_row(agent, &agent->rows[i]));
    }
    json_t *page = json_pack("{s:i, s:s, s:s, s:o, s:o, s:o}", "format", JSON_FORMAT, "version",
                             PLAIT_VERSION, "agent", count ? agents->name : "", "agents", listed,
                             "bounds_us", list_bounds(), "series", unless_failed(failed, series));
    failed = json_dumpf(page, out, JSON_COMPACT);
    json_decref(page);
    return !failed;
}
