/* Prometheus's text format, version 0.0.4. It prints no floating point, which would follow the
 * application's locale. */
#include "agent/metrics.h"

#include "agent/agent.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    FIRST_BOUND_US = 1 << 4,
    LAST_BOUND_US = 1 << 24
};

enum kind {
    COUNTER,
    GAUGE,
    HISTOGRAM
};

struct family {
    const char *name;
    enum kind kind;
    bool (*covers)(const plait_counters *row);
    uint64_t (*value)(const plait_counters *row); /* or else the uint64_t at `offset` */
    size_t offset;
    const char *help;
};

static bool rails(const plait_counters *row)
{
    return *row->rail != '\0';
}

static bool tried_rails(const plait_counters *row)
{
    return rails(row) && row->state != PLAIT_RAIL_UNTRIED;
}

static bool own_rails(const plait_counters *row)
{
    return rails(row) && !row->served;
}

static bool peers(const plait_counters *row)
{
    return !rails(row);
}

static bool own_peers(const plait_counters *row)
{
    return peers(row) && !row->served;
}

static uint64_t is_up(const plait_counters *row)
{
    return row->state == PLAIT_RAIL_UP;
}

static uint64_t channels(const plait_counters *row)
{
    return row->channels;
}

#define FIELD(name) NULL, offsetof(plait_counters, name)

static const struct family families[] = {
    {"plait_rail_sent_bytes_total", COUNTER, rails, FIELD(sent_bytes), "Payload sent."},
    {"plait_rail_received_bytes_total", COUNTER, rails, FIELD(received_bytes), "Payload received."},
    {"plait_rail_bytes_per_second", GAUGE, rails, FIELD(bytes_per_s),
     "Payload in both directions over about the last second."},
    {"plait_rail_up", GAUGE, tried_rails, is_up, 0, "1 if up, 0 if down; absent while unused."},
    {"plait_rail_channels", GAUGE, rails, channels, 0, "Open connections."},
    {"plait_rail_failures_total", COUNTER, rails, FIELD(failures),
     "Channels lost, whose chunks failed over to others."},
    {"plait_rail_resent_bytes_total", COUNTER, own_rails, FIELD(resent_bytes),
     "Payload lost here and sent again."},
    {"plait_rail_latency_seconds", HISTOGRAM, own_rails, NULL, 0,
     "From sending a chunk to its answer."},
    {"plait_transfer_duration_seconds", HISTOGRAM, own_peers, NULL, 0,
     "From posting a transfer to its success."},
    {"plait_failed_transfers_total", COUNTER, own_peers, FIELD(failed_transfers),
     "Transfers that failed or were cancelled."},
    {"plait_staging_waits_total", COUNTER, peers, FIELD(staging_waits),
     "Times that a chunk waited for a staging slot."},
};

/* The text is printable already. */
static void print_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            putc('\\', out);
        putc(*text, out);
    }
}

/* Leaves the braces open. */
static void print_series(FILE *out, const char *name, const char *suffix, const plait_counters *row)
{
    fprintf(out, "%s%s{peer=\"", name, suffix);
    print_escaped(out, row->peer);
    fprintf(out, "\",peer_id=\"%08" PRIx32 "\",role=\"%s", row->peer_id,
            row->served ? "target" : "initiator");
    if (rails(row)) {
        fputs("\",rail=\"", out);
        print_escaped(out, row->rail);
    }
    putc('"', out);
}

static void print_histogram(FILE *out, const char *name, const struct counters_row *row)
{
    const struct latencies *latencies = &row->latencies;
    for (unsigned us = FIRST_BOUND_US; us <= LAST_BOUND_US; us *= 2) {
        print_series(out, name, "_bucket", &row->counters);
        fprintf(out, ",le=\"%u.%06u\"} %" PRIu64 "\n", us / 1000000, us % 1000000,
                latencies_below(latencies, us));
    }
    print_series(out, name, "_bucket", &row->counters);
    fprintf(out, ",le=\"+Inf\"} %" PRIu64 "\n", latencies->count);
    print_series(out, name, "_sum", &row->counters);
    fprintf(out, "} %llu.%09llu\n", latencies->sum_ns / SECOND, latencies->sum_ns % SECOND);
    print_series(out, name, "_count", &row->counters);
    fprintf(out, "} %" PRIu64 "\n", latencies->count);
}

static void print_number(FILE *out, const struct family *family, const plait_counters *row)
{
    uint64_t number = 0;
    if (family->value)
        number = family->value(row);
    else
        memcpy(&number, (const char *)row + family->offset, sizeof number);
    print_series(out, family->name, "", row);
    fprintf(out, "} %" PRIu64 "\n", number);
}

static void print_heading(FILE *out, const char *name, enum kind kind, const char *help)
{
    static const char *const kinds[] = {"counter", "gauge", "histogram"};
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kinds[kind]);
}

static void print_agent(FILE *out, const plait_agent *agent)
{
    char name[sizeof agent->name];
    memcpy(name, agent->name, sizeof name);
    make_printable(name);
    print_heading(out, "plait_agent_info", GAUGE, "The agent and its library.");
    fputs("plait_agent_info{agent=\"", out);
    print_escaped(out, name);
    fputs("\",version=\"" PLAIT_VERSION "\"} 1\n", out);
}

plait_status metrics_print(FILE *out, plait_agent *agent, struct error *error)
{
    struct counters_row *rows = NULL;
    size_t count = 0;
    if (counters_read(&agent->counters, &rows, &count, error))
        return error->status;
    print_agent(out, agent);
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        print_heading(out, family->name, family->kind, family->help);
        for (size_t i = 0; i < count; i++) {
            if (!family->covers(&rows[i].counters))
                continue;
            if (family->kind == HISTOGRAM)
                print_histogram(out, family->name, &rows[i]);
            else
                print_number(out, family, &rows[i].counters);
        }
    }
    free(rows);
    return PLAIT_OK;
}
