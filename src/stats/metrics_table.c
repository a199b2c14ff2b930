#include "stats/metrics_table.h"

#include <string.h>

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

const struct metric metric_table[] = {
    {"plait_rail_sent_bytes_total", COUNTER, rails, FIELD(sent_bytes), "Payload sent."},
    {"plait_rail_received_bytes_total", COUNTER, rails, FIELD(received_bytes), "Payload received."},
    {"plait_rail_sent_wire_bytes_total", COUNTER, rails, FIELD(sent_wire_bytes),
     "Payload sent, as compression left it."},
    {"plait_rail_received_wire_bytes_total", COUNTER, rails, FIELD(received_wire_bytes),
     "Payload received, as compression left it."},
    {"plait_rail_bytes_per_second", GAUGE, rails, FIELD(bytes_per_s),
     "Payload in both directions over about the last second."},
    {"plait_rail_up", GAUGE, tried_rails, is_up, 0, "1 if up, 0 if down; absent while unused."},
    {"plait_rail_channels", GAUGE, rails, channels, 0, "Open connections."},
    {"plait_rail_failures_total", COUNTER, rails, FIELD(failures),
     "Channels lost, whose chunks failed over to others."},
    {"plait_rail_damaged_frames_total", COUNTER, rails, FIELD(damaged_frames),
     "Frames that arrived changed, and were dropped with their channel."},
    {"plait_rail_resent_bytes_total", COUNTER, own_rails, FIELD(resent_bytes),
     "Payload lost here and sent again."},
    {"plait_rail_latency_seconds", HISTOGRAM, own_rails, NULL, 0,
     "From sending a chunk to its answer."},
    {"plait_transfer_duration_seconds", HISTOGRAM, own_peers, NULL, 0,
     "From posting a transfer to its success."},
    {"plait_failed_transfers_total", COUNTER, own_peers, FIELD(failed_transfers),
     "Transfers of data that failed or were cancelled."},
    {"plait_failed_notifications_total", COUNTER, own_peers, FIELD(failed_notifications),
     "Notifications without data that failed or were cancelled."},
    {"plait_staging_waits_total", COUNTER, peers, FIELD(staging_waits),
     "Times that a chunk waited for a staging slot."},
    {0},
};

uint64_t metric_value(const struct metric *metric, const plait_counters *row)
{
    if (metric->value)
        return metric->value(row);
    uint64_t number = 0;
    memcpy(&number, (const char *)row + metric->offset, sizeof number);
    return number;
}
