/* Weighs what is known of a rail besides one channel's silence.
 *
 * Behind a switch that drops packets, TCP can wait out several timeouts on a rail that works. So a
 * silent channel is held against the transport's own counters, and against the rail's other
 * connections. If there are none to ask, new ones are opened as witnesses. Each bulk channel opens
 * with a full-size probe, so a witness also tells congestion from a path that drops large packets.
 */
#include "link/internal.h"

#include <inttypes.h>

enum {
    MAX_WITNESSES = 4,
    /* Fewer may be one connection's own attempts on a path that is gone. */
    CONGESTION_LOSSES = 8,
    /* A full switch port drops a hundred times as often. */
    LOSSLESS_BYTES_PER_LOSS = 8 * MIB,
    /* A chunk this large fills a packet on any Ethernet. */
    FULL_SIZE_BYTES = 16 * KIB,
    /* Congestion can fail one probe. */
    PROBES_BEFORE_SMALL_SEGMENTS = 2,
    MAX_REST_DOUBLINGS = 5,
    /* With Linux's default tcp_wmem and tcp_rmem a connection keeps about twice this in flight.
     * The margin lets a rail that its buffers hold back ask for more channels. */
    BYTES_IN_FLIGHT_PER_CHANNEL = 3 * MIB / 2,
    ASSUMED_BYTES_PER_S = 125 * 1000 * 1000,
};

#define CONGESTION_LIFE_NS (10 * SECOND)
/* What the last step did must show before the next. */
#define HALVING_NS (200 * MILLISECOND)
#define REGAINING_NS (2 * SECOND)
#define FIRST_REST_NS SECOND
/* A rail that has lasted this long since its rest is no longer flapping. */
#define STEADY_NS (30 * SECOND)

/* A longer one had time in a queue in it, which more connections would not fill. */
static void note_distance(struct rail_health *health, uint64_t round_trip_ns)
{
    if (!round_trip_ns || (health->distance_ns && round_trip_ns >= health->distance_ns))
        return;
    if (health->distance_ns)
        health->distance_bytes = (uint64_t)((double)health->distance_bytes * (double)round_trip_ns /
                                            (double)health->distance_ns);
    health->distance_ns = round_trip_ns;
}

void link_inspected(struct link *link, struct channel *channel,
                    const struct transport_sample *sample, uint64_t now_ns)
{
    struct rail_health *rail = &link->rails[channel->rail].health;
    struct channel_health *health = &channel->health;
    channel->must_inspect = false;
    health->sampled_ns = now_ns;
    if (!sample->connected)
        return;
    bool moved = sample->progress != health->sample.progress;
    if (moved)
        health->moved_ns = max_u64(health->moved_ns, elapsed_ns(now_ns, sample->quiet_ns));
    if (moved && sample->losses >= health->counted_losses + CONGESTION_LOSSES) {
        health->counted_losses = sample->losses;
        if (now_ns >= rail->congested_until_ns)
            rail->congested_since_ns = health->moved_ns;
        rail->congested_until_ns = now_ns + CONGESTION_LIFE_NS;
    }
    note_distance(rail, sample->least_round_trip_ns);
    health->sample = *sample;
}

void link_probing(struct channel *channel, uint64_t now_ns)
{
    if (!channel->health.probed_ns)
        channel->health.probed_ns = now_ns;
}

static void inspect(struct link *link, struct channel *channel)
{
    if (channel->state == CHANNEL_CLOSING || !channel->connection)
        return;
    channel->must_inspect = true;
    channel_wake(link, channel);
}

/* One connection cannot fill a long rail, whatever the window: its socket buffers are too small,
 * and only root may raise them. A lower rate does not lower this, since a new connection starts
 * slowly. */
static void count_distance_bytes(struct rail *rail)
{
    double bytes_per_ns = (double)ASSUMED_BYTES_PER_S / SECOND;
    if (rail->sample_ns && rail->sample_ns >= rail->health.distance_ns &&
        (double)rail->sample_bytes > bytes_per_ns * (double)rail->sample_ns)
        bytes_per_ns = (double)rail->sample_bytes / (double)rail->sample_ns;
    uint64_t on_the_way = (uint64_t)(bytes_per_ns * (double)rail->health.distance_ns);
    rail->health.distance_bytes = max_u64(rail->health.distance_bytes, on_the_way);
}

/* Connections that overflow one switch port starve each other into timeouts, and every transfer
 * waits for the unluckiest. Fewer of them fill the port as well. Loss alone is no reason: a cloud
 * that limits each connection drops packets too. */
static void halve_channels(struct rail_health *health, unsigned in_use, uint64_t now_ns)
{
    if (elapsed_ns(now_ns, health->limited_ns) < HALVING_NS)
        return;
    health->most_channels = (unsigned)max_u64(in_use / 2, 1);
    health->limited_ns = now_ns;
}

static void regain_channel(struct rail_health *health, uint64_t now_ns)
{
    uint64_t calm_ns = elapsed_ns(now_ns, health->limited_ns);
    if (!health->most_channels || calm_ns < REGAINING_NS)
        return;
    health->most_channels++;
    health->limited_ns = now_ns;
    if (now_ns >= health->congested_until_ns)
        health->most_channels = 0;
}

unsigned health_channels(const struct link *link, const struct rail *rail, unsigned share,
                         unsigned most)
{
    const struct rail_health *health = &rail->health;
    uint64_t to_fill = divide_up(health->distance_bytes, BYTES_IN_FLIGHT_PER_CHANNEL);
    uint64_t channels = share;
    if (!link->config.channels)
        channels = max_u64(channels, min_u64(to_fill, most));
    if (health->most_channels)
        channels = min_u64(channels, max_u64(health->most_channels, to_fill));
    return (unsigned)channels;
}

void health_tick(struct link *link, uint64_t now_ns)
{
    for (unsigned i = 0; i < link->rail_count; i++) {
        link->rails[i].health.wants_witness = false;
        count_distance_bytes(&link->rails[i]);
        regain_channel(&link->rails[i].health, now_ns);
    }
    list_for_each (channel, &link->channels, struct channel, member) {
        const struct channel_health *health = &channel->health;
        struct rail_health *rail = &link->rails[channel->rail].health;
        rail->heard_ns = max_u64(rail->heard_ns, max_u64(channel->heard_ns, health->moved_ns));
        if (channel->state == CHANNEL_OPENING && (health->probed_ns || !health->sample.connected) &&
            elapsed_ns(now_ns, channel->started_ns) >= TICK_NS)
            inspect(link, channel);
    }
}

bool health_is_watched(const struct channel *channel, uint64_t now_ns)
{
    return !channel->connection || elapsed_ns(now_ns, channel->health.sampled_ns) <= 2 * TICK_NS;
}

bool health_passes_full_size(const struct rail *rail, uint64_t since_ns)
{
    return rail->health.full_size_ns > since_ns;
}

void health_seek_evidence(struct link *link, unsigned index, uint64_t since_ns, uint64_t now_ns)
{
    struct rail *rail = &link->rails[index];
    unsigned opening = 0;
    unsigned in_use = 0;
    list_for_each (channel, &link->channels, struct channel, member) {
        if (channel->rail != index)
            continue;
        if (channel->state == CHANNEL_OPENING)
            opening++;
        if (channel->state == CHANNEL_OPEN && !channel->express && !channel->retiring)
            in_use++;
        inspect(link, channel);
    }
    if (now_ns < rail->health.congested_until_ns && health_passes_full_size(rail, since_ns))
        halve_channels(&rail->health, in_use, now_ns);
    bool unheard = elapsed_ns(now_ns, rail->health.heard_ns) > 3 * (TICK_NS + rail->round_trip_ns);
    if (opening < MAX_WITNESSES && now_ns >= rail->health.witness_due_ns &&
        (unheard || !health_passes_full_size(rail, since_ns))) {
        rail->health.wants_witness = true;
        rail->health.witness_due_ns = now_ns + rail->round_trip_ns;
    }
}

bool health_take_witness(struct rail *rail)
{
    bool wanted = rail->health.wants_witness && rail->state == PLAIT_RAIL_UP;
    rail->health.wants_witness = false;
    return wanted;
}

/* Whether the rail's connections have moved enough, with so few losses, that chance cannot explain
 * the loss of every attempt of one of them. */
static bool is_lossless(const struct link *link, unsigned rail)
{
    uint64_t bytes = 0;
    uint64_t losses = 0;
    list_for_each (channel, &link->channels, struct channel, member) {
        const struct transport_sample *sample = &channel->health.sample;
        if (channel->rail != rail)
            continue;
        bytes += sample->progress;
        /* TCP sends its last packet once more before the first timeout. */
        uint64_t unanswered = sample->timeouts ? sample->timeouts + 1 : 0;
        losses += sample->losses - min_u64(unanswered, sample->losses);
    }
    return bytes / LOSSLESS_BYTES_PER_LOSS > losses;
}

uint64_t health_patience_ns(const struct link *link, const struct channel *channel,
                            uint64_t since_ns, uint64_t now_ns)
{
    const struct rail *rail = &link->rails[channel->rail];
    /* A new connection is sooner than the next SYN of this one. */
    if (channel->state == CHANNEL_OPENING && !channel->heard_ns &&
        !channel->health.sample.connected)
        return 0;
    bool congested = now_ns < rail->health.congested_until_ns;
    if (channel->state == CHANNEL_OPENING)
        return FULL_SIZE_PATIENCE_NS;
    if (!health_passes_full_size(rail, since_ns)) {
        /* Where large packets have passed in spite of losses, the witnesses may all be unlucky. */
        bool unlucky = congested && health_passes_full_size(rail, rail->health.congested_since_ns);
        return unlucky ? PATIENCE_NS : FULL_SIZE_PATIENCE_NS;
    }
    if (congested)
        return CONGESTED_PATIENCE_NS;
    if (channel->health.sample.timeouts && is_lossless(link, channel->rail))
        return LOSSLESS_PATIENCE_NS;
    return PATIENCE_NS;
}

static bool any_rail_is_up(const struct link *link)
{
    for (unsigned i = 0; i < link->rail_count; i++)
        if (link->rails[i].state == PLAIT_RAIL_UP)
            return true;
    return false;
}

bool health_judge_probe(struct link *link, struct channel *channel, uint64_t now_ns)
{
    const struct channel_health *health = &channel->health;
    struct rail *rail = &link->rails[channel->rail];
    uint64_t since_ns = max_u64(max_u64(health->probed_ns, health->moved_ns), channel->started_ns);
    /* Without a loss it is the peer that is slow. */
    if (channel->state != CHANNEL_OPENING || !health->probed_ns || !health->sample.losses ||
        !health_is_watched(channel, now_ns) ||
        elapsed_ns(now_ns, since_ns) < FULL_SIZE_PATIENCE_NS + 3 * rail->health.distance_ns)
        return false;
    /* It may have been reported as merely silent. */
    if (!rail->health.failed_probes)
        rail->reported_down = false;
    if (++rail->health.failed_probes >= PROBES_BEFORE_SMALL_SEGMENTS && !any_rail_is_up(link))
        rail->health.small_segments = true;
    struct error error;
    fail(&error, PLAIT_ERR_UNREACHABLE,
         "small packets pass, but those of %" PRIu32
         " bytes are lost; give the NICs and every switch between them the same MTU",
         health->sample.mtu);
    channel_fail(link, channel, &error, now_ns);
    return true;
}

void health_note_opened(struct link *link, const struct channel *channel)
{
    struct rail *rail = &link->rails[channel->rail];
    rail->round_trip_ns = max_u64(rail->round_trip_ns, rail->health.distance_ns);
    if (channel->express)
        return;
    rail->health.full_size_ns = max_u64(rail->health.full_size_ns, channel->started_ns);
    if (channel->small_segments && rail->health.failed_probes)
        rail->changed = link->rails_changed = true;
    rail->health.failed_probes = 0;
    count_distance_bytes(rail);
}

void health_note_answer(struct rail *rail, const struct chunk *chunk)
{
    if (chunk->bytes >= FULL_SIZE_BYTES)
        rail->health.full_size_ns = max_u64(rail->health.full_size_ns, chunk->sent_ns);
}

void health_note_drop(struct rail *rail, uint64_t now_ns)
{
    struct rail_health *health = &rail->health;
    /* It may come back by another path. */
    health->small_segments = false;
    health->distance_ns = health->distance_bytes = 0;
    health->most_channels = 0;
    if (elapsed_ns(now_ns, health->rests_until_ns) >= STEADY_NS)
        health->drops = 0;
    health->rests_until_ns = now_ns;
    if (!health->drops++)
        return;
    uint64_t rest_ns = FIRST_REST_NS << min_u64(health->drops - 2, MAX_REST_DOUBLINGS);
    health->rests_until_ns += rest_ns;
    fail(&rail->error, rail->error.status,
         "%s; it has failed %u times in a row, and rests for %" PRIu64 " s while another works",
         rail->error.text, health->drops, (uint64_t)(rest_ns / SECOND));
}
