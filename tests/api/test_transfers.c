/* Lists, posting and waiting, on a network that works. */
#include "support/model.h"
#include "support/sockets.h"

static void every_size_around_the_engines_thresholds_arrives_exactly(void **state)
{
    const size_t sizes[] = {2, 4 * KIB, 32 * KIB, 64 * KIB, 512 * KIB, 4 * MIB};
    struct pair *pair = OPEN_PAIR(.size = 4 * MIB + 3);
    for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 3] + i % 3 - 1;
        FOR_EACH_OPERATION(op)
        {
            struct buffer to = destination_of(pair, op)->buffer;
            fill(slice(source_of(pair, op)->buffer, 1, size + 1), ++pair->seed);
            to.address[0] = to.address[size + 1] = 0x5a;
            plait_transfer *transfer = pair_post(pair, op, 1, size, NULL);
            assert_ok(finish(transfer));
            assert_filled(slice(to, 1, size), pair->seed);
            assert_true(to.address[0] == 0x5a && to.address[size + 1] == 0x5a);
            assert_int_equal(describe(transfer).placed_bytes, size);
        }
    }
}

static void random_lists_match_the_model(void **state)
{
    check_random_transfers(OPEN_PAIR(.size = MODEL_BUFFER_BYTES), 1, SCALED(400, 80));
}

static void an_agent_can_transfer_to_itself(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MODEL_BUFFER_BYTES);
    pair->b.agent = pair->a.agent;
    pair->peer = connect_to(pair->a.agent, pair->a.agent);
    check_random_transfers(pair, 1000, SCALED(40, 10));
}

static void success_means_that_every_byte_is_in_place(void **state)
{
    enum {
        LARGE = 2400000,
        SMALL = 16 * KIB
    };
    struct pair *pair = OPEN_PAIR(.size = LARGE + 2 * SMALL, .settings = SETTINGS("channels=4"));
    plait_pieces *lists[2];
    for (size_t i = 0; i < 2; i++) {
        plait_region *region = i ? pair->remote : pair->a.region;
        plait_range ranges[] = {
            {region, SMALL + LARGE, SMALL}, {region, SMALL, LARGE}, {region, 0, SMALL}};
        assert_ok(plait_pieces_ranges(ranges, COUNT_OF(ranges), &lists[i]));
        own_pieces(lists[i]);
    }
    for (int round = 1; round <= SCALED(400, 40); round++) {
        memset(pair->a.buffer.address, round, pair->a.buffer.size);
        assert_ok(finish(post(WRITE, pair->peer, lists[0], lists[1], NULL)));
        assert_holds(pair->b.buffer, pair->a.buffer.address);
    }
}

/* A stride of 0 makes a long list of little memory, so a list's size can pass 32 bits. */
static void sizes_beyond_32_bits_are_counted_exactly(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MIB);
    plait_run run = {pair->a.region, 0, MIB, 0, 5000};
    plait_pieces *local = run_of(run);
    run.region = pair->remote;
    plait_transfer *transfer = post(WRITE, pair->peer, local, run_of(run), NULL);
    assert_int_equal(plait_pieces_bytes(local), 5000 * MIB);
    assert_int_equal(describe(transfer).bytes, 5000 * MIB);
    assert_error(plait_write(pair->peer, local,
                             run_of((plait_run){pair->remote, 0, MIB, 0, 5000 - 4096}), NULL, NULL),
                 PLAIT_ERR_INVALID, "totals differ");
}

static void a_transfer_of_no_bytes_succeeds_and_still_notifies(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 10);
    plait_pieces *empty = NULL;
    assert_ok(plait_pieces_ranges(NULL, 0, &empty));
    own_pieces(empty);
    FOR_EACH_OPERATION(op)
    {
        assert_ok(finish(post(op, pair->peer, empty, empty, NULL)));
        assert_ok(finish(pair_post(pair, op, 10, 0, NOTIFYING("nothing"))));
        assert_notified(pair->b.agent, "nothing");
    }
}

static void a_piece_outside_its_region_is_refused_by_its_number(void **state)
{
    plait_region *region = OPEN_PAIR(.size = 4096)->remote;
    const plait_run outside[] = {
        {region, 0, 4097, 0, 1},       {region, 4096, 1, 0, 1},
        {region, 1, UINT64_MAX, 0, 1}, {region, UINT64_MAX, 2, 0, 1},
        {region, 1, 1024, 1024, 4},    {region, 0, 1, (uint64_t)1 << 63, 3},
    };
    plait_pieces *pieces = NULL;
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        plait_run runs[] = {{region, 0, 1024, 1024, 4}, outside[i]};
        assert_error(plait_pieces_runs(runs, 2, &pieces), PLAIT_ERR_RANGE, "entry 1");
    }
    const uint32_t indices[] = {0, 4};
    plait_block_shape shape = {.size = 1024};
    assert_error(plait_pieces_blocks(&region, 1, &shape, indices, 2, &pieces), PLAIT_ERR_RANGE,
                 "block 4");
    shape =
        (plait_block_shape){.size = 1024, .offset = 1, .length = 512, .stride = 512, .count = 2};
    assert_error(plait_pieces_blocks(&region, 1, &shape, indices, 1, &pieces), PLAIT_ERR_RANGE,
                 "do not fit");
    assert_error(plait_pieces_select(range_of(region, 0, 1), indices, 2, &pieces), PLAIT_ERR_RANGE,
                 "index 4");
    assert_null(pieces);
}

static void lists_that_do_not_belong_together_are_refused(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 100);
    plait_peer *peer = pair->peer;
    plait_pieces *local = range_of(pair->a.region, 0, 100);
    plait_pieces *remote = range_of(pair->remote, 0, 100);
    assert_error(plait_write(peer, local, range_of(pair->remote, 0, 99), NULL, NULL),
                 PLAIT_ERR_INVALID, "100 local bytes and 99 remote");
    assert_error(plait_read(peer, remote, local, NULL, NULL), PLAIT_ERR_INVALID,
                 "local list comes first");
    assert_error(plait_write(peer, local, local, NULL, NULL), PLAIT_ERR_INVALID, "peer \"B\"");
    assert_error(plait_write(peer, range_of(pair->b.region, 0, 100), remote, NULL, NULL),
                 PLAIT_ERR_INVALID, "another agent");
    plait_range mixed[] = {{pair->a.region, 0, 1}, {pair->remote, 0, 1}};
    assert_error(plait_pieces_ranges(mixed, 2, &local), PLAIT_ERR_INVALID, "cannot mix");
}

static void a_transfer_can_be_polled_awaited_or_watched_by_descriptor(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MIB, .relays = 1, .faults.blackhole = true);
    plait_transfer *transfer = pair_start(pair, WRITE, NULL);
    int fd = -1;
    assert_ok(plait_transfer_fd(transfer, &fd));
    assert_error(plait_transfer_wait(transfer, 0), PLAIT_PENDING, NULL);
    int64_t start_ms = now_ms();
    assert_error(plait_transfer_wait(transfer, 30), PLAIT_PENDING, NULL);
    assert_true(now_ms() - start_ms >= 30);
    assert_false(is_readable(fd, 0));

    RELAY_SET(pair->relays[0], .blackhole = false);
    assert_true(is_readable(fd, patience_ms()));
    assert_ok(plait_transfer_wait(transfer, 0));
    assert_true(is_readable(fd, 0));

    transfer = pair_start(pair, READ, NULL);
    assert_ok(plait_transfer_wait(transfer, PLAIT_FOREVER));
    assert_ok(plait_transfer_fd(transfer, &fd));
    assert_true(is_readable(fd, 0));
}

static void a_transfer_goes_on_without_its_handles(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 2 * MIB, .relays = 1, .faults.blackhole = true);
    fill(pair->a.buffer, 1);
    plait_pieces *local = range_of(pair->a.region, 0, 2 * MIB);
    plait_pieces *remote = range_of(pair->remote, 0, 2 * MIB);
    char message[] = "copied";
    assert_ok(plait_write(pair->peer, local, remote, NOTIFYING(message), NULL));
    message[0] = '?';
    drop(local);
    drop(remote);
    drop(pair->remote);
    RELAY_SET(pair->relays[0], .blackhole = false);
    assert_notified(pair->b.agent, "copied");
    assert_filled(pair->b.buffer, 1);
}

static void a_transfer_tells_how_each_side_moved_its_bytes(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 2 * MIB);
    plait_pieces *crumbs = run_of((plait_run){pair->a.region, 0, 16, 32, MIB / 16});
    FOR_EACH_OPERATION(op)
    {
        plait_transfer *transfer =
            post(op, pair->peer, crumbs, range_of(pair->remote, 0, MIB), NULL);
        assert_ok(finish(transfer));
        plait_transfer_info info = describe(transfer);
        assert_string_equal(info.backend, "tcp");
        assert_int_equal(info.local_path, PLAIT_PATH_PACKED);
        assert_int_equal(info.remote_path, PLAIT_PATH_DIRECT);
        assert_int_equal(info.rails, 1);
        assert_null(info.slow_reason);
        assert_int_equal(describe(transfer).duration_ns, info.duration_ns);
    }
    assert_int_equal(rail_of(pair->peer, 0).bytes, 2 * MIB);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(every_size_around_the_engines_thresholds_arrives_exactly),
        TEST(random_lists_match_the_model),
        TEST(an_agent_can_transfer_to_itself),
        TEST(success_means_that_every_byte_is_in_place),
        TEST(sizes_beyond_32_bits_are_counted_exactly),
        TEST(a_transfer_of_no_bytes_succeeds_and_still_notifies),
        TEST(a_piece_outside_its_region_is_refused_by_its_number),
        TEST(lists_that_do_not_belong_together_are_refused),
        TEST(a_transfer_can_be_polled_awaited_or_watched_by_descriptor),
        TEST(a_transfer_goes_on_without_its_handles),
        TEST(a_transfer_tells_how_each_side_moved_its_bytes),
    };
    return RUN_TESTS(tests, argv);
}
