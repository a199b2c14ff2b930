#include "stats/counters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_UNUSED_PEERS = 256
};

struct counted_rail {
    char name[sizeof((plait_counters *)0)->rail];
    plait_rail_state state; /* these two as of the latest read */
    uint32_t channels;
    struct list member;
    struct counter_set set;
};

struct counted_peer {
    char name[PLAIT_MAX_NAME + 1], host[PLAIT_MAX_HOST + 1];
    uint32_t id;
    enum role role;
    unsigned meters, rail_count;
    struct list rails, member, unused;
    struct counter_set set; /* transfers and staging; the rest is the sum of the rails' */
};

uint32_t counters_id(const struct id *incarnation)
{
    uint32_t id = 0;
    memcpy(&id, incarnation->bytes, sizeof id);
    return id;
}

void counters_init(struct counters *counters)
{
    lock_init(&counters->lock, RANK_COUNTERS);
    list_init(&counters->peers);
    list_init(&counters->unused);
    list_init(&counters->meters);
}

static void note_unused(struct counters *counters, struct counted_peer *peer)
{
    list_append(&counters->unused, &peer->unused);
    counters->unused_peers++;
}

static void drop_unused(struct counters *counters, unsigned keep)
{
    for (struct counted_peer *peer;
         counters->unused_peers > keep &&
         (peer = list_pop(&counters->unused, struct counted_peer, unused));) {
        list_for_each (rail, &peer->rails, struct counted_rail, member)
            free(rail);
        list_remove(&peer->member);
        free(peer);
        counters->unused_peers--;
    }
}

void counters_destroy(struct counters *counters)
{
    drop_unused(counters, 0);
}

static struct counted_peer *find_peer(struct counters *counters, enum role role,
                                      const plait_counters *key)
{
    const char *host = key->peer_host;
    list_for_each (peer, &counters->peers, struct counted_peer, member) {
        if (peer->id != key->peer_id || strcmp(peer->name, key->peer) != 0)
            continue;
        if (peer->role == role)
            return peer;
        /* A return address names no host, but the channel that brought it did. */
        if (!*host)
            host = peer->host;
    }
    struct counted_peer *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    memcpy(made->name, key->peer, sizeof made->name);
    memcpy(made->host, host, sizeof made->host);
    made->id = key->peer_id;
    made->role = role;
    list_init(&made->rails);
    list_append(&counters->peers, &made->member);
    note_unused(counters, made);
    return made;
}

static struct counted_rail *find_rail(struct counted_peer *peer, const char *name)
{
    list_for_each (rail, &peer->rails, struct counted_rail, member)
        if (strcmp(rail->name, name) == 0)
            return rail;
    struct counted_rail *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    snprintf(made->name, sizeof made->name, "%s", name);
    list_append(&peer->rails, &made->member);
    peer->rail_count++;
    return made;
}

void meter_open(struct meter *meter, struct counters *counters, enum role role,
                struct peer_labels labels, const char *rail_name)
{
    /* Names are compared as they will be shown, so no two rows look alike. */
    plait_counters key = {.peer_id = counters_id(labels.incarnation)};
    snprintf(key.peer, sizeof key.peer, "%s", labels.name);
    snprintf(key.peer_host, sizeof key.peer_host, "%s", labels.host);
    snprintf(key.rail, sizeof key.rail, "%s", rail_name);
    make_printable(key.peer);
    make_printable(key.peer_host);
    make_printable(key.rail);
    if (role == AS_TARGET) {
        meter->state = PLAIT_RAIL_UP;
        meter->channels = 1;
    }

    lock_acquire(&counters->lock);
    struct counted_peer *peer = find_peer(counters, role, &key);
    struct counted_rail *rail = peer ? find_rail(peer, key.rail) : NULL;
    meter->rail = rail ? &rail->set : &counters->lost;
    meter->peer = rail ? &peer->set : &counters->lost;
    if (rail) {
        meter->counted_peer = peer;
        meter->counted_rail = rail;
        if (!peer->meters)
            counters->unused_peers--;
        peer->meters++;
        list_remove(&peer->unused);
        list_append(&counters->meters, &meter->member);
    }
    lock_release(&counters->lock);
}

void meter_update(struct meter *meter, const plait_rail_info *info)
{
    counter_add(&meter->rail->failures, info->failures - meter->failures);
    counter_add(&meter->rail->resent_bytes, info->resent_bytes - meter->resent_bytes);
    meter->failures = info->failures;
    meter->resent_bytes = info->resent_bytes;
    meter->state = info->state;
    meter->channels = info->channels;
}

void meter_close(struct meter *meter, struct counters *counters)
{
    if (!meter->counted_peer)
        return;
    lock_acquire(&counters->lock);
    list_remove(&meter->member);
    if (--meter->counted_peer->meters == 0)
        note_unused(counters, meter->counted_peer);
    drop_unused(counters, MAX_UNUSED_PEERS);
    lock_release(&counters->lock);
}

void meter_transfer(const struct meter *meter, bool only_notifies, plait_status outcome,
                    uint64_t duration_ns)
{
    if (!outcome)
        count_latency(meter->peer, duration_ns);
    else if (only_notifies)
        counter_add(&meter->peer->failed_notifications, 1);
    else
        counter_add(&meter->peer->failures, 1);
}

static plait_counters *start_row(struct counters_row *row, const struct counted_peer *peer,
                                 const struct counter_set *set)
{
    counter_set_copy_latencies(set, &row->latencies);
    row->counters = (plait_counters){.next = &row[1].counters,
                                     .peer_id = peer->id,
                                     .served = peer->role == AS_TARGET,
                                     .p50_ns = latencies_quantile_ns(&row->latencies, 0.5),
                                     .p99_ns = latencies_quantile_ns(&row->latencies, 0.99)};
    memcpy(row->counters.peer, peer->name, sizeof peer->name);
    memcpy(row->counters.peer_host, peer->host, sizeof peer->host);
    return &row->counters;
}

static void add_rail(plait_counters *sum, const struct counted_rail *rail)
{
    if (sum->state != PLAIT_RAIL_UP && rail->state != PLAIT_RAIL_UNTRIED)
        sum->state = rail->state;
    sum->channels += rail->channels;
    sum->sent_bytes += rail->set.sent_bytes;
    sum->received_bytes += rail->set.received_bytes;
    sum->sent_wire_bytes += rail->set.sent_wire_bytes;
    sum->received_wire_bytes += rail->set.received_wire_bytes;
    sum->bytes_per_s += counter_set_bytes_per_s(&rail->set);
    sum->resent_bytes += rail->set.resent_bytes;
    sum->failures += rail->set.failures;
    sum->damaged_frames += rail->set.damaged_frames;
}

/* Returns the row after the last that it filled. */
static struct counters_row *read_peer(struct counters_row *row, struct counted_peer *peer)
{
    plait_counters *whole = start_row(row, peer, &peer->set);
    whole->transfers = row++->latencies.count;
    whole->failed_transfers = peer->set.failures;
    whole->failed_notifications = peer->set.failed_notifications;
    whole->staging_waits = peer->set.staging_waits;
    list_for_each (rail, &peer->rails, struct counted_rail, member) {
        plait_counters *one = start_row(row++, peer, &rail->set);
        memcpy(one->rail, rail->name, sizeof one->rail);
        add_rail(one, rail);
        add_rail(whole, rail);
    }
    return row;
}

plait_status counters_read(struct counters *counters, struct counters_row **rows, size_t *count,
                           struct error *error)
{
    *count = 0;
    lock_acquire(&counters->lock);
    list_for_each (peer, &counters->peers, struct counted_peer, member) {
        *count += 1 + peer->rail_count;
        list_for_each (rail, &peer->rails, struct counted_rail, member) {
            rail->state = PLAIT_RAIL_UNTRIED;
            rail->channels = 0;
        }
    }
    list_for_each (meter, &counters->meters, struct meter, member) {
        meter->counted_rail->channels += meter->channels;
        meter->counted_rail->state =
            (plait_rail_state)max_u64(meter->counted_rail->state, meter->state);
    }
    *rows = *count ? calloc(*count, sizeof **rows) : NULL;
    struct counters_row *row = *rows;
    if (row) {
        list_for_each (peer, &counters->peers, struct counted_peer, member)
            row = read_peer(row, peer);
        (*rows)[*count - 1].counters.next = NULL;
    }
    lock_release(&counters->lock);
    return *count && !*rows ? fail_no_memory(error) : PLAIT_OK;
}
