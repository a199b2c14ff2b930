/* Tells a dead rail from a slow GPU and from a stalled peer.
 *
 * A target that owes an answer sends heartbeats, so a channel that waits and hears nothing is
 * suspect. It is dead only when the peer has provably run for a while during that silence: it
 * answered, on other channels, two things that were sent well apart. One would not do, since the
 * threads of a peer that was suspended do not all resume at once. */
#include "link/internal.h"

#include <inttypes.h>

#define SUSPECT_NS (100 * MILLISECOND)
/* Longer than TCP's shortest retransmission timeout. */
#define DEAD_NS (250 * MILLISECOND)
#define SECOND_PROOF_NS (100 * MILLISECOND)
/* A stopped transfer does not wait for a peer that has been silent this long. */
#define STALLED_NS (500 * MILLISECOND)
/* A gap this long between ticks means that this process was the one suspended. */
#define OWN_STALL_NS (250 * MILLISECOND)

static bool is_owed(const struct link *link, const struct channel *channel)
{
    if (channel->state == CHANNEL_OPENING)
        return link->rails[channel->rail].state == PLAIT_RAIL_UP;
    return channel->state == CHANNEL_OPEN && (channel->questions || !list_empty(&channel->sent));
}

void channel_will_owe(struct channel *channel, uint64_t now_ns)
{
    if (!channel->questions && list_empty(&channel->sent))
        channel->owed_since_ns = now_ns;
}

static uint64_t silent_since_ns(const struct channel *channel)
{
    return max_u64(atomic_load_explicit(&channel->heard_ns, memory_order_relaxed),
                   channel->owed_since_ns);
}

static uint64_t slack_ns(const struct link *link, const struct channel *channel)
{
    return 3 * link->rails[channel->rail].round_trip_ns;
}

bool channel_is_suspect(const struct link *link, const struct channel *channel, uint64_t now_ns)
{
    return is_owed(link, channel) &&
           elapsed_ns(now_ns, silent_since_ns(channel)) > SUSPECT_NS + slack_ns(link, channel);
}

static bool is_dead(const struct link *link, struct channel *channel, uint64_t now_ns)
{
    uint64_t since_ns = silent_since_ns(channel);
    /* A proof from before a heartbeat was overdue contradicts nothing. */
    if (link->proof_ns <= since_ns + SUSPECT_NS + slack_ns(link, channel))
        return false;
    if (channel->contradicted_ns <= since_ns)
        channel->contradicted_ns = now_ns;
    return link->proof_ns >= channel->contradicted_ns + SECOND_PROOF_NS &&
           link->proof_ns >= since_ns + DEAD_NS + slack_ns(link, channel);
}

/* Its idle neighbours would each take a chunk and go silent in turn, so they go with it. */
static void fail_silent_rail(struct link *link, const struct channel *dead, uint64_t now_ns)
{
    uint64_t since_ns = silent_since_ns(dead);
    unsigned rail = dead->rail;
    struct error error;
    fail(&error, PLAIT_ERR_UNREACHABLE,
         "silent for %" PRIu64 " ms while the peer answered elsewhere",
         (uint64_t)(elapsed_ns(now_ns, since_ns) / MILLISECOND));
    list_for_each (channel, &link->channels, struct channel, member) {
        bool unheard = channel->rail == rail && channel->heard_ns <= since_ns + SUSPECT_NS;
        if (channel == dead || (unheard && channel->state == CHANNEL_OPEN))
            channel_fail(link, channel, &error, now_ns);
    }
}

static void ping(struct link *link, struct channel *channel, uint64_t now_ns)
{
    if (channel->state != CHANNEL_OPEN || channel->pinged)
        return;
    channel_will_owe(channel, now_ns);
    channel->questions++;
    channel->pinged = channel->ping_due = true;
    channel_wake(link, channel);
}

bool link_ponged(struct link *link, struct channel *channel, uint64_t sent_ns, uint64_t now_ns)
{
    if (!channel->pinged || channel->ping_due)
        return false;
    channel->pinged = false;
    channel->questions--;
    link->proof_ns = max_u64(link->proof_ns, min_u64(sent_ns, now_ns));
    scheduler_wake(link, now_ns);
    return true;
}

static void time_out(struct link *link, struct channel *channel, uint64_t now_ns)
{
    /* It was watched for long enough to be found dead, had the peer answered anywhere. So the peer
     * is stalled, which says nothing about the rail. */
    if (is_owed(link, channel) && rails_any_open(link) &&
        link->config.connect_timeout_ns > 2 * (DEAD_NS + slack_ns(link, channel))) {
        channel_close(link, channel);
        return;
    }
    struct error error;
    fail(&error, PLAIT_ERR_UNREACHABLE, "no answer within %" PRIu64 " ms",
         (uint64_t)(link->config.connect_timeout_ns / MILLISECOND));
    channel_fail(link, channel, &error, now_ns);
}

static bool judge_channels(struct link *link, uint64_t now_ns)
{
    bool any_suspect = false;
    list_for_each (channel, &link->channels, struct channel, member) {
        if (channel->state == CHANNEL_OPEN)
            link->heard_ns = max_u64(link->heard_ns, channel->heard_ns);
        if (channel->state == CHANNEL_OPENING &&
            elapsed_ns(now_ns, channel->started_ns) >= link->config.connect_timeout_ns) {
            time_out(link, channel, now_ns);
        } else if (channel_is_suspect(link, channel, now_ns)) {
            any_suspect = true;
            if (is_dead(link, channel, now_ns))
                fail_silent_rail(link, channel, now_ns);
        }
    }
    return any_suspect;
}

static void forgive_own_stall(struct link *link, uint64_t now_ns)
{
    link->busy_since_ns = now_ns;
    list_for_each (channel, &link->channels, struct channel, member)
        channel->owed_since_ns = channel->started_ns = now_ns;
}

void liveness_tick(struct link *link, uint64_t now_ns)
{
    if (elapsed_ns(now_ns, link->ticked_ns) > OWN_STALL_NS)
        forgive_own_stall(link, now_ns);
    bool any_suspect = judge_channels(link, now_ns);
    if (!link->transfer_count)
        return;
    uint64_t silence_ns = elapsed_ns(now_ns, max_u64(link->heard_ns, link->busy_since_ns));
    list_for_each (channel, &link->channels, struct channel, member)
        if (any_suspect || (channel->express && silence_ns > SUSPECT_NS))
            ping(link, channel, now_ns);
    link->stalled = silence_ns >= DEAD_NS;
    if (link->stalled)
        chunks_unstage(link);
    transfers_tick(link, silence_ns >= STALLED_NS, now_ns);

    /* Notifications and fences need the express channel, so being without it counts as silence. */
    if (link->express && link->express->state == CHANNEL_OPEN)
        link->express_seen_ns = now_ns;
    silence_ns = max_u64(silence_ns,
                         elapsed_ns(now_ns, max_u64(link->express_seen_ns, link->busy_since_ns)));
    if (link->config.peer_timeout_ns && silence_ns >= link->config.peer_timeout_ns) {
        struct error error;
        fail(&error, PLAIT_ERR_UNREACHABLE, "the peer has been silent for %" PRIu64 " ms",
             (uint64_t)(silence_ns / MILLISECOND));
        link_abort(link, &error, now_ns);
    }
}
