/* GPU memory over a plugin. With TEST_GPU=real these run on the machine's GPU. */
#include "plugged.h"

#include "support/gpu.h"

#define SIZE (SCALED(20, 6) * MIB + 12345)
/* Half of the GPU's slots. A slow receiver can make no more than that overdue, so none of it takes
 * a detour. */
#define ALWAYS_DIRECT_BYTES (8 * MIB)
#define TCPX(...) PLUGGED("tcpx", "staging=16MiB", "channels=1", __VA_ARGS__)
#define UNPACKED                                                                                   \
    (PLAIT_PATH_GPU_DIRECT | (PLAIT_HAS_KERNEL ? PLAIT_PATH_KERNEL : PLAIT_PATH_PLAIN_COPIES))

static uint32_t path_of_source(plait_transfer *transfer, enum operation op)
{
    return op == WRITE ? describe(transfer).local_path : describe(transfer).remote_path;
}

static uint32_t path_of_destination(plait_transfer *transfer, enum operation op)
{
    return op == WRITE ? describe(transfer).remote_path : describe(transfer).local_path;
}

static void gpu_memory_is_sent_and_unpacked_with_no_host_copy(void **state)
{
    for (int lend = 0; lend < 2; lend++) {
        drop_newer_than(NULL);
        struct pair *pair = OPEN_PAIR(.size = ALWAYS_DIRECT_BYTES, ON_GPUS,
                                      .settings = TCPX("channels=2", text("plugin_lend=%d", lend)));
        FOR_EACH_OPERATION(op)
        {
            plait_transfer *transfer = pair_start(pair, op, NOTIFYING("placed"));
            assert_notified(pair->b.agent, "placed");
            assert_arrives(pair, op, transfer);
            assert_int_equal(path_of_source(transfer, op),
                             PLAIT_PATH_GPU_DIRECT | (lend ? 0 : PLAIT_PATH_COPY_ENGINE));
            assert_int_equal(path_of_destination(transfer, op), UNPACKED);
        }
        assert_int_equal(strict->host_bytes_sent, 0);
        /* TCPX's listener cannot be closed in the middle of an accept. */
        assert_eventually(rail_of(pair->peer, 0).channels == 1 + 2);
    }
}

static void random_lists_match_the_model_when_unpacked_by_the_kernel(void **state)
{
    check_random_transfers(
        OPEN_PAIR(.size = MODEL_BUFFER_BYTES, ON_GPUS, .settings = TCPX("plugin_lend=true")), 1,
        gpu_is_simulated() ? 20 : 60);
}

static void unpacking_by_copies_launches_no_kernel(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 2 * MIB, ON_GPUS, .settings = TCPX("unpack=copies"));
    FOR_EACH_OPERATION(op)
    {
        assert_int_equal(path_of_destination(pair_move(pair, op), op),
                         PLAIT_PATH_GPU_DIRECT | PLAIT_PATH_PLAIN_COPIES);
    }
    plait_run strided = {pair->remote, 3, 700, 1001, 1000};
    plait_run back = {pair->a.region, MIB, 700 * 1000, 0, 1};
    assert_ok(finish(
        post(WRITE, pair->peer, range_of(pair->a.region, 0, back.length), run_of(strided), NULL)));
    assert_ok(finish(post(READ, pair->peer, run_of(back), run_of(strided), NULL)));
    assert_filled(slice(pair->a.buffer, MIB, back.length), pair->seed);
}

static void host_memory_shares_a_channel_that_is_tied_to_a_gpu(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 2 * MIB + 7, .settings = TCPX("log=error"));
    pair_move(pair, WRITE);
    /* The channels are older than these. */
    struct buffer here = allocate(PLAIT_MEMORY_CUDA, MIB);
    struct buffer there = allocate(PLAIT_MEMORY_CUDA, MIB);
    plait_region *local = REGISTER(pair->a.agent, here, .name = NULL);
    plait_region *remote = import_region(pair->peer, REGISTER(pair->b.agent, there, .name = NULL));
    fill(here, 77);
    plait_transfer *transfer =
        post(WRITE, pair->peer, range_of(local, 0, MIB), range_of(remote, 0, MIB), NULL);
    assert_ok(finish(transfer));
    assert_filled(there, 77);
    assert_int_equal(failures_of(pair->peer), 0);
    assert_int_equal(describe(transfer).remote_path, UNPACKED);
    FOR_EACH_OPERATION(op)
    {
        transfer = pair_move(pair, op);
        assert_int_equal(path_of_destination(transfer, op), PLAIT_PATH_PACKED | PLAIT_PATH_DETOUR);
        assert_non_null(strstr(describe(transfer).slow_reason, "copied through"));
    }
}

static void a_plugin_for_host_memory_moves_gpu_memory_through_staging(void **state)
{
    struct pair *pair =
        OPEN_PAIR(.size = SIZE, ON_GPUS, .settings = PLUGGED("v10", "staging=16MiB"));
    FOR_EACH_OPERATION(op)
    {
        assert_int_equal(path_of_destination(pair_move(pair, op), op), PLAIT_PATH_COPY_ENGINE);
    }
}

static void a_wrong_list_of_fragments_costs_a_channel_and_no_byte(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 3 * MIB, ON_GPUS, .settings = TCPX("log=error"));
    for (enum strict_fault fault = DELIVERS_LESS; fault <= FRAGMENT_OUTSIDE; fault++) {
        FOR_EACH_OPERATION(op)
        {
            uint64_t before = failures_of(pair->peer);
            inflict(fault);
            pair_move(pair, op);
            assert_true(failures_of(pair->peer) > before);
        }
    }
}

static void a_slow_gpu_keeps_its_fragments_and_is_no_stalled_plugin(void **state)
{
    if (!gpu_is_simulated()) {
        print_message("only the simulated GPU can be held\n");
        skip();
    }
    FOR_EACH_OPERATION(op)
    {
        drop_newer_than(NULL);
        struct pair *pair =
            OPEN_PAIR(.size = 12 * MIB, .a_memory = op == READ, .b_memory = op == WRITE,
                      .settings = TCPX("connect_timeout=400ms"));
        pair_move(pair, op);
        fill(source_of(pair, op)->buffer, ++pair->seed);
        long sent = strict->host_bytes_sent;
        void *held = hold_gpu();
        plait_transfer *transfer = pair_post(pair, op, 0, 12 * MIB, NULL);
        assert_eventually(strict->host_bytes_sent >= sent + (long)MIB);
        assert_int_equal(plait_transfer_wait(transfer, 600), PLAIT_PENDING);
        drop(held);
        assert_arrives(pair, op, transfer);
        assert_int_equal(failures_of(pair->peer), 0);
    }
}

static void a_region_closed_under_posted_receives_is_not_written(void **state)
{
    FOR_EACH_OPERATION(op)
    {
        drop_newer_than(NULL);
        struct pair *pair = OPEN_PAIR(.size = 4 * MIB, ON_GPUS, .settings = TCPX("log=error"));
        fill(destination_of(pair, op)->buffer, 99);
        inflict(DATA_STALLS);
        plait_transfer *transfer = pair_start(pair, op, NULL);
        assert_eventually(strict->sends_open > 0);
        drop(destination_of(pair, op)->region);
        strict->fault = NO_FAULT;
        assert_error(finish(transfer), PLAIT_ERR_STALE, NULL);
        assert_filled(destination_of(pair, op)->buffer, 99);
    }
}

/* A build without kernels gives their absence as every transfer's reason. */
static bool was_slow(plait_transfer *transfer)
{
    plait_transfer_info info = describe(transfer);
    if (PLAIT_HAS_KERNEL)
        return info.slow_reason != NULL;
    return (info.local_path | info.remote_path) & PLAIT_PATH_DETOUR;
}

/* Stalled sends keep the GPU's own slots, so a second peer is served through the host. */
static void slots_that_the_plugin_still_reads_are_left_alone(void **state)
{
    /* Before the pair, which must be gone when each TCPX() checks that all has closed. */
    struct side other = open_side("other", TCPX("log=error"), PLAIT_MEMORY_CUDA, 4 * MIB, false);
    struct pair *pair =
        OPEN_PAIR(.size = 16 * MIB, ON_GPUS,
                  .settings = TCPX("channels=2", "connect_timeout=60s", "log=error"));
    pair_move(pair, WRITE);
    assert_eventually(rail_of(pair->peer, 0).channels == 1 + 2);
    inflict(DATA_STALLS);
    plait_transfer *stalled = pair_start(pair, WRITE, NULL);
    assert_eventually(strict->sends_open > 16);
    assert_int_equal(plait_transfer_wait(stalled, 200), PLAIT_PENDING);

    struct buffer source = allocate(PLAIT_MEMORY_CUDA, 4 * MIB);
    fill(source, 77);
    plait_peer *peer = connect_to(pair->a.agent, other.agent);
    plait_pieces *from = range_of(REGISTER(pair->a.agent, source, .name = NULL), 0, 4 * MIB);
    plait_pieces *to = range_of(named_region(peer, "pool"), 0, 4 * MIB);
    plait_transfer *second = post(WRITE, peer, from, to, NULL);
    assert_eventually(describe(second).local_path & PLAIT_PATH_DETOUR);
    strict->fault = NO_FAULT;
    assert_ok(finish(second));
    assert_filled(other.buffer, 77);
    assert_arrives(pair, WRITE, stalled);
    plait_transfer *later = pair_post(pair, WRITE, 0, ALWAYS_DIRECT_BYTES, NULL);
    assert_ok(finish(later));
    assert_false(was_slow(later));
    /* An accept that has begun would outlast the test, since the ABI cannot give one up. */
    while (rail_of(peer, 0).channels < 1 + 2)
        assert_ok(finish(post(WRITE, peer, from, to, NULL)));
}

static void slots_come_back_from_channels_that_failed(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 8 * MIB, ON_GPUS, .settings = TCPX("log=error"));
    for (int round = 0; round < 4; round++) {
        FOR_EACH_OPERATION(op)
        {
            inflict(TEST_FAILS);
            pair_move(pair, op);
        }
    }
    FOR_EACH_OPERATION(op)
    {
        assert_eventually(!was_slow(pair_move(pair, op)));
    }
}

int main(int argc, char **argv)
{
    setenv("NCCL_DYNAMIC_CHUNK_SIZE", "524288", 1);
    setenv("NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS", "1", 1);
    const struct CMUnitTest tests[] = {
        TEST(gpu_memory_is_sent_and_unpacked_with_no_host_copy),
        TEST(random_lists_match_the_model_when_unpacked_by_the_kernel),
        TEST(unpacking_by_copies_launches_no_kernel),
        TEST(host_memory_shares_a_channel_that_is_tied_to_a_gpu),
        TEST(a_plugin_for_host_memory_moves_gpu_memory_through_staging),
        TEST(a_wrong_list_of_fragments_costs_a_channel_and_no_byte),
        TEST(a_slow_gpu_keeps_its_fragments_and_is_no_stalled_plugin),
        TEST(a_region_closed_under_posted_receives_is_not_written),
        TEST(slots_that_the_plugin_still_reads_are_left_alone),
        TEST(slots_come_back_from_channels_that_failed),
    };
    return RUN_TESTS(tests, argv);
}
