/* Seeded rounds of transfers over a plugin, which meet resets, faults, cancels and revocations. */
#include "plugged.h"

#define LANE_BYTES (SCALED(3, 1) * MIB + 4321)

enum {
    LANES = 4,
    ROUNDS = 10,
};

/* One transfer at a time, on its own part of both buffers. */
struct lane {
    struct buffer from, to;
    plait_transfer *transfer;
    uint64_t seed;
    bool writes, may_fail;
};

static void start(struct pair *pair, plait_region *remote, struct lane *lane, uint8_t index,
                  uint64_t *state)
{
    enum operation op = random_below(state, 2) ? READ : WRITE;
    size_t offset = index * LANE_BYTES;
    size_t size = random_below(state, 3) ? LANE_BYTES : 33 * KIB + random_below(state, 90 * KIB);
    *lane = (struct lane){.from = slice(source_of(pair, op)->buffer, offset, size),
                          .to = slice(destination_of(pair, op)->buffer, offset, size),
                          .seed = random_next(state),
                          .writes = op == WRITE};
    fill(lane->from, lane->seed);
    lane->transfer =
        post(op, pair->peer, range_of(pair->a.region, offset, size), range_of(remote, offset, size),
             OPTIONS(.notification = &index, .notification_size = 1));
}

static void break_a_channel(struct pair *pair, uint64_t *state)
{
    if (random_below(state, 2))
        relay_reset(pair->relays[0]);
    else
        strict->fault = random_below(state, 2) ? TEST_FAILS : DELIVERS_LESS;
}

static void disturb(struct pair *pair, struct lane *lanes, plait_grant *grant, unsigned breaks,
                    uint64_t *state)
{
    for (unsigned i = 0; i < breaks; i++) {
        usleep((useconds_t)random_below(state, 2000));
        break_a_channel(pair, state);
    }
    bool revokes = !random_below(state, 4);
    if (revokes)
        drop(grant);
    for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
        bool cancels = !random_below(state, 4);
        if (cancels)
            plait_transfer_cancel(lane->transfer);
        lane->may_fail = cancels || revokes;
    }
}

/* Its memory is overwritten as soon as it is over, so a late read or write shows. Only a READ's
 * source waits for the grant to end, since a lost channel may still serve it to nobody. */
static plait_status settle(struct lane *lane)
{
    plait_status status = finish(lane->transfer);
    if (!lane->may_fail)
        assert_ok(status);
    if (!status)
        assert_filled(lane->to, lane->seed);
    if (lane->writes)
        fill(lane->from, ~lane->seed);
    fill(lane->to, ++lane->seed);
    return status;
}

/* False if a transfer ended unconfirmed, which leaves nothing to rely on. */
static bool play_round(struct pair *pair, unsigned breaks, uint64_t *state)
{
    struct lane lanes[LANES];
    plait_status outcomes[LANES];
    unsigned notified[LANES] = {0};
    plait_grant *grant = grant_of(pair->b.region, PLAIT_ACCESS_READ_WRITE);
    plait_region *remote = import_grant(pair->peer, grant);
    strict->fault = random_below(state, 2) ? DATA_STALLS : NO_FAULT;
    for (unsigned i = 0; i < LANES; i++)
        start(pair, remote, &lanes[i], (uint8_t)i, state);
    strict->fault = NO_FAULT;
    disturb(pair, lanes, grant, breaks, state);
    for (unsigned i = 0; i < LANES; i++)
        if ((outcomes[i] = settle(&lanes[i])) == PLAIT_ERR_UNCONFIRMED)
            return false;
    strict->fault = NO_FAULT;
    assert_ok(finish(pair_post(pair, WRITE, LANES * LANE_BYTES, 64 * KIB, NOTIFYING("over"))));
    for (plait_notification *next; (next = next_notification(pair->b.agent))->size == 1;)
        notified[*(const uint8_t *)next->message]++;
    for (unsigned i = 0; i < LANES; i++) {
        assert_int_equal(notified[i], !outcomes[i]);
        assert_filled(lanes[i].to, lanes[i].seed);
    }
    return true;
}

static void destroy_under_traffic(struct pair *pair, uint64_t *state)
{
    struct lane lanes[LANES];
    strict->fault = DATA_STALLS;
    for (unsigned i = 0; i < LANES; i++)
        start(pair, pair->remote, &lanes[i], (uint8_t)i, state);
    strict->fault = NO_FAULT;
    usleep((useconds_t)random_below(state, 4000));
    drop(random_below(state, 2) ? pair->a.agent : pair->b.agent);
    for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
        if (finish(lane->transfer) == PLAIT_OK)
            assert_filled(lane->to, lane->seed);
}

static void play(struct pair *pair, unsigned breaks, uint64_t variation)
{
    uint64_t state = 2 * test_seed() + variation;
    pair_move(pair, WRITE);
    inflict(NO_FAULT);
    bool confirmed = true;
    for (unsigned round = 0; round < ROUNDS && confirmed; round++) {
        void *mark = scratch(1);
        confirmed = play_round(pair, breaks, &state);
        drop_newer_than(mark);
    }
    if (confirmed)
        destroy_under_traffic(pair, &state);
    drop_newer_than(NULL);
}

#define STRESSED(variant, lend, channels, ...)                                                     \
    OPEN_PAIR(.size = LANES * LANE_BYTES + 64 * KIB, .relays = 1,                                  \
              .settings = PLUGGED(variant, "staging=16MiB", "log=off", channels,                   \
                                  (lend) ? "plugin_lend=true" : "plugin_lend=false"),              \
              __VA_ARGS__)

static void host_memory_arrives_whole_or_the_transfer_says_why_not(void **state)
{
    for (unsigned lend = 0; lend < 2; lend++)
        play(STRESSED("v8", lend, "channels=3", .a_memory = PLAIT_MEMORY_HOST), 3, lend);
}

static void so_does_gpu_memory_that_is_staged(void **state)
{
    play(STRESSED("v12", false, "channels=2", ON_GPUS), 2, 0);
}

/* One channel and one break a round, since TCPX keeps a listener whose accept was cut short. */
static void so_does_gpu_memory_that_is_unpacked(void **state)
{
    for (unsigned lend = 0; lend < 2; lend++)
        play(STRESSED("tcpx", lend, "channels=1", ON_GPUS), 1, lend);
}

int main(int argc, char **argv)
{
    setenv("NCCL_DYNAMIC_CHUNK_SIZE", "524288", 1);
    setenv("NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS", "1", 1);
    const struct CMUnitTest tests[] = {
        TEST(host_memory_arrives_whole_or_the_transfer_says_why_not),
        TEST(so_does_gpu_memory_that_is_staged),
        TEST(so_does_gpu_memory_that_is_unpacked),
    };
    return RUN_TESTS(tests, argv);
}
