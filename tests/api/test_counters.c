/* What agents count about their peers and rails. */
#include "support/pair.h"

#include <unistd.h>

static plait_counters *counters_of(plait_agent *agent)
{
    plait_counters *first = NULL;
    assert_ok(plait_agent_counters(agent, &first));
    return first ? own(first, plait_free) : NULL;
}

/* Of the first peer. */
static plait_counters whole_of(plait_agent *agent)
{
    plait_counters *first = counters_of(agent);
    assert_non_null(first);
    plait_counters whole = *first;
    drop(first);
    return whole;
}

static void both_ends_count_every_byte_once(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 3 * MIB + 5, .relays = 2);
    pair_move(pair, WRITE);
    pair_move(pair, WRITE);
    pair_move(pair, READ);
    const plait_counters *ours = counters_of(pair->a.agent);
    const plait_counters *theirs = counters_of(pair->b.agent);
    assert_string_equal(ours->peer, plait_agent_name(pair->b.agent));
    assert_string_equal(theirs->peer, plait_agent_name(pair->a.agent));
    assert_true(!ours->served && theirs->served && !*ours->rail);
    assert_int_equal(ours->sent_bytes, 2 * pair->a.buffer.size);
    assert_int_equal(ours->received_bytes, pair->a.buffer.size);
    assert_int_equal(theirs->received_bytes, ours->sent_bytes);
    assert_int_equal(theirs->sent_bytes, ours->received_bytes);
    assert_int_equal(ours->transfers, 3);
    size_t index = 0;
    for (const plait_counters *rail = ours->next; rail; rail = rail->next) {
        plait_rail_info info = rail_of(pair->peer, index++);
        assert_string_equal(rail->rail, info.name);
        assert_int_equal(rail->sent_bytes + rail->received_bytes, info.bytes);
    }
    assert_int_equal(index, 2);
}

static void latencies_show_a_delay(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = KIB, .relays = 1, .faults.delay_ms = 10);
    pair_move(pair, WRITE);
    plait_counters rail = *counters_of(pair->a.agent)->next;
    assert_in_range(rail.p50_ns, 16 * 1000 * 1000, rail.p99_ns);
    assert_in_range(whole_of(pair->a.agent).p50_ns, rail.p50_ns, UINT64_MAX);
}

static void the_rate_follows_the_traffic_and_falls_to_zero(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MIB);
    uint64_t rate = 0;
    assert_eventually((pair_move(pair, WRITE), rate = whole_of(pair->b.agent).bytes_per_s));
    assert_in_range(rate, MIB * 9 / 10, whole_of(pair->b.agent).received_bytes * 5 / 4);
    assert_eventually(whole_of(pair->a.agent).bytes_per_s == 0);
}

static void losses_are_counted_and_outlive_the_link(void **state)
{
    struct pair *pair = OPEN_PAIR(SLOW_PATH);
    plait_transfer *transfer = pair_start(pair, WRITE, NULL);
    await_progress(transfer);
    RELAY_SET(pair->relays[0], .blackhole = true);
    assert_eventually(relay_bytes_held(pair->relays[0]) > 0);
    relay_reset(pair->relays[0]);
    RELAY_SET(pair->relays[0], .bytes_per_s = 0);
    assert_arrives(pair, WRITE, transfer);
    plait_rail_info rail = rail_of(pair->peer, 0);
    assert_int_not_equal(rail.failures, 0);
    plait_peer_invalidate(pair->peer);
    assert_eventually(whole_of(pair->a.agent).channels + whole_of(pair->b.agent).channels == 0);
    plait_counters whole = whole_of(pair->a.agent);
    assert_int_equal(whole.state, PLAIT_RAIL_UNTRIED);
    assert_in_range(whole.failures, rail.failures, UINT64_MAX);
    assert_int_equal(whole.resent_bytes, rail.resent_bytes);
    assert_int_equal(whole_of(pair->b.agent).received_bytes, pair->b.buffer.size);
}

static void a_refused_transfer_counts_as_failed_and_moves_nothing(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MIB);
    drop(pair->b.region);
    assert_error(finish(pair_start(pair, WRITE, NULL)), PLAIT_ERR_STALE, NULL);
    plait_counters whole = whole_of(pair->a.agent);
    assert_int_equal(whole.failed_transfers, 1);
    assert_int_equal(whole.failed_notifications, 0);
    assert_int_equal(whole.transfers + whole.sent_bytes, 0);
    assert_int_equal(whole_of(pair->b.agent).received_bytes, 0);
}

static void failed_notifications_are_counted_apart_from_failed_transfers(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = KIB);
    drop(pair->b.agent);
    for (unsigned i = 0; i < 2; i++)
        assert_int_not_equal(finish(notify(pair->peer, "lease", 5)), PLAIT_OK);
    plait_transfer_options options =
        PLAIT_INIT(plait_transfer_options, .notification = "done", .notification_size = 4);
    assert_int_not_equal(finish(pair_start(pair, WRITE, &options)), PLAIT_OK);
    plait_counters whole = whole_of(pair->a.agent);
    assert_int_equal(whole.failed_notifications, 2);
    assert_int_equal(whole.failed_transfers, 1);
}

static void both_ends_know_the_others_host(void **state)
{
    char host[PLAIT_MAX_HOST + 1];
    assert_int_equal(gethostname(host, sizeof host), 0);
    struct pair *pair = OPEN_PAIR(.size = KIB);
    pair_move(pair, WRITE);
    assert_string_equal(counters_of(pair->a.agent)->peer_host, host);
    assert_string_equal(counters_of(pair->b.agent)->next->peer_host, host);
}

static void a_transfer_larger_than_its_staging_waits_for_slots(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 16 * MIB, .a_memory = PLAIT_MEMORY_CUDA, .relays = 1,
                                  .settings = SETTINGS("staging=16MiB"));
    RELAY_SET(pair->relays[0], .bytes_per_s = 64 * KIB);
    plait_transfer *transfer = pair_start(pair, WRITE, NULL);
    assert_eventually(whole_of(pair->a.agent).staging_waits > 0);
    RELAY_SET(pair->relays[0], .bytes_per_s = 0);
    assert_arrives(pair, WRITE, transfer);
}

static size_t count_peers(plait_agent *agent)
{
    size_t count = 0;
    for (const plait_counters *row = counters_of(agent); row; row = row->next)
        count += !*row->rail;
    return count;
}

static void only_the_last_peers_that_left_are_kept(void **state)
{
    plait_agent *agent = START_AGENT(.name = "server");
    assert_null(counters_of(agent));
    for (unsigned i = 0; i < 260; i++) {
        plait_agent *client = START_AGENT(.name = "client", .settings = SETTINGS("workers=1"));
        assert_ok(finish(notify(connect_to(client, agent), "", 0)));
        drop_newer_than(agent);
    }
    assert_eventually(count_peers(agent) == 256);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(both_ends_count_every_byte_once),
        TEST(latencies_show_a_delay),
        TEST(the_rate_follows_the_traffic_and_falls_to_zero),
        TEST(losses_are_counted_and_outlive_the_link),
        TEST(a_refused_transfer_counts_as_failed_and_moves_nothing),
        TEST(failed_notifications_are_counted_apart_from_failed_transfers),
        TEST(both_ends_know_the_others_host),
        TEST(a_transfer_larger_than_its_staging_waits_for_slots),
        TEST(only_the_last_peers_that_left_are_kept),
    };
    return RUN_TESTS(tests, argv);
}
