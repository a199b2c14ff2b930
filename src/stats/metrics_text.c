/* Prometheus's text format, version 0.0.4. It prints no floating point, which would follow the
 * application's locale. */
#include "base/clock.h"
#include "stats/metrics_table.h"

#include <inttypes.h>

struct series {
    const struct agent_metrics *agent;
    const struct counters_row *row;
};

/* The text is printable already. */
static void print_label(FILE *out, const char *opening, const char *text)
{
    fprintf(out, "%s=\"", opening);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            putc('\\', out);
        putc(*text, out);
    }
    putc('"', out);
}

static void print_id(FILE *out, const char *opening, uint32_t id)
{
    fprintf(out, "%s=\"%08" PRIx32 "\"", opening, id);
}

/* Leaves the braces open. */
static void print_series(FILE *out, const char *name, const char *suffix, struct series series)
{
    const plait_counters *row = &series.row->counters;
    fprintf(out, "%s%s", name, suffix);
    print_label(out, "{peer", row->peer);
    print_id(out, ",peer_id", row->peer_id);
    print_label(out, ",peer_host", row->peer_host);
    print_label(out, ",agent", series.agent->name);
    print_id(out, ",agent_id", series.agent->id);
    print_label(out, ",role", row->served ? "target" : "initiator");
    if (*row->rail)
        print_label(out, ",rail", row->rail);
}

static void print_histogram(FILE *out, const char *name, struct series series)
{
    const struct latencies *latencies = &series.row->latencies;
    for (unsigned us = FIRST_BOUND_US; us <= LAST_BOUND_US; us *= 2) {
        print_series(out, name, "_bucket", series);
        fprintf(out, ",le=\"%u.%06u\"} %" PRIu64 "\n", us / 1000000, us % 1000000,
                latencies_below(latencies, us));
    }
    print_series(out, name, "_bucket", series);
    fprintf(out, ",le=\"+Inf\"} %" PRIu64 "\n", latencies->count);
    print_series(out, name, "_sum", series);
    fprintf(out, "} %llu.%09llu\n", latencies->sum_ns / SECOND, latencies->sum_ns % SECOND);
    print_series(out, name, "_count", series);
    fprintf(out, "} %" PRIu64 "\n", latencies->count);
}

static void print_number(FILE *out, const struct metric *metric, struct series series)
{
    print_series(out, metric->name, "", series);
    fprintf(out, "} %" PRIu64 "\n", metric_value(metric, &series.row->counters));
}

static void print_heading(FILE *out, const char *name, enum metric_kind kind, const char *help)
{
    static const char *const kinds[] = {"counter", "gauge", "histogram"};
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kinds[kind]);
}

static void print_agent(FILE *out, const struct agent_metrics *agent)
{
    print_label(out, "plait_agent_info{agent", agent->name);
    print_label(out, ",version", PLAIT_VERSION);
    print_id(out, ",agent_id", agent->id);
    print_label(out, ",host", agent->host);
    fputs("} 1\n", out);
}

static void print_metric(FILE *out, const struct metric *metric, const struct agent_metrics *agent)
{
    for (size_t i = 0; i < agent->row_count; i++) {
        struct series series = {agent, &agent->rows[i]};
        if (!metric->covers(&series.row->counters))
            continue;
        if (metric->kind == HISTOGRAM)
            print_histogram(out, metric->name, series);
        else
            print_number(out, metric, series);
    }
}

bool metrics_print(FILE *out, const struct agent_metrics *agents, size_t count)
{
    print_heading(out, "plait_agent_info", GAUGE, "Each agent and its library.");
    for (size_t i = 0; i < count; i++)
        print_agent(out, &agents[i]);
    for (const struct metric *metric = metric_table; metric->name; metric++) {
        print_heading(out, metric->name, metric->kind, metric->help);
        for (size_t i = 0; i < count; i++)
            print_metric(out, metric, &agents[i]);
    }
    return !ferror(out);
}
