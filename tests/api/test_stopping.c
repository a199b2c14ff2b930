/* Cancelling, deadlines, and peers or agents that go away under a transfer. */
#include "support/pair.h"

/* False if the machine paused so long that the peer could not confirm, which promises nothing. */
static bool check_stopping_midway(enum operation op, plait_status cause, plait_memory memory)
{
    drop_newer_than(NULL);
    struct pair *pair = OPEN_PAIR(SLOW_PATH, .a_memory = memory, .b_memory = memory);
    struct buffer reused = slice(destination_of(pair, op)->buffer, MIB, pair->a.buffer.size - MIB);
    fill(source_of(pair, op)->buffer, 1);
    const plait_transfer_options *options =
        OPTIONS(.notification = "", .timeout_ms = cause == PLAIT_ERR_TIMEOUT ? 200 : 0);
    plait_transfer *transfer = pair_post(pair, op, MIB, reused.size, options);
    if (cause == PLAIT_ERR_CANCELLED) {
        await_progress(transfer);
        plait_transfer_cancel(transfer);
    }
    plait_status status = finish(transfer);
    if (status == PLAIT_ERR_UNCONFIRMED && op == WRITE)
        return false;
    assert_error(status, cause, NULL);
    fill(reused, 2);
    RELAY_SET(pair->relays[0], .bytes_per_s = 0);
    /* On the one bulk channel, this comes after whatever was still on its way. */
    assert_ok(finish(pair_post(pair, op, 0, MIB, NULL)));
    assert_filled(slice(destination_of(pair, op)->buffer, 0, MIB), 1);
    assert_filled(reused, 2);
    assert_not_notified(pair->b.agent);
    return true;
}

static void nothing_lands_after_a_confirmed_cancel(void **state)
{
    FOR_EACH_OPERATION(op)
    {
        assert_eventually(check_stopping_midway(op, PLAIT_ERR_CANCELLED, PLAIT_MEMORY_HOST));
        assert_eventually(check_stopping_midway(op, PLAIT_ERR_CANCELLED, PLAIT_MEMORY_CUDA));
    }
}

static void nothing_lands_after_a_missed_deadline(void **state)
{
    FOR_EACH_OPERATION(op)
    assert_eventually(check_stopping_midway(op, PLAIT_ERR_TIMEOUT, PLAIT_MEMORY_HOST));
}

static void cancelling_changes_nothing_once_a_transfer_has_ended(void **state)
{
    plait_transfer *transfer = pair_move(OPEN_PAIR(.size = 1), WRITE);
    plait_transfer_cancel(transfer);
    assert_ok(finish(transfer));
}

static void a_transfer_cancelled_before_it_was_sent_needs_no_confirmation(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MIB, .relays = 1, .faults.blackhole = true);
    fill(pair->b.buffer, 0);
    plait_transfer *transfer = pair_start(pair, WRITE, NOTIFYING("never"));
    plait_transfer_cancel(transfer);
    assert_error(finish(transfer), PLAIT_ERR_CANCELLED, "WRITE to \"B\"");
    RELAY_SET(pair->relays[0], .blackhole = false);
    assert_ok(finish(notify(pair->peer, "later", 5)));
    assert_notified(pair->b.agent, "later");
    assert_filled(pair->b.buffer, 0);
}

/* Returns with a WRITE of the first half and a READ of the second in flight and unanswered. */
static void post_into_silence(struct pair *pair, int64_t timeout_ms, plait_transfer *transfers[2])
{
    size_t half = pair->a.buffer.size / 2;
    pair_move(pair, WRITE);
    RELAY_SET(pair->relays[0], .blackhole = true);
    FOR_EACH_OPERATION(op)
    transfers[op] = pair_post(pair, op, op * half, half, OPTIONS(.timeout_ms = timeout_ms));
    assert_eventually(relay_bytes_held(pair->relays[0]) >= 4 * KIB);
}

static void with_a_silent_peer_a_write_is_unconfirmed_and_a_read_is_over(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 16 * KIB, .relays = 1);
    plait_transfer *transfers[2];
    post_into_silence(pair, 300, transfers);
    assert_error(finish(transfers[WRITE]), PLAIT_ERR_UNCONFIRMED, "deadline");
    assert_error(finish(transfers[READ]), PLAIT_ERR_TIMEOUT, "deadline");
    fill(pair->a.buffer, 0);
    RELAY_SET(pair->relays[0], .blackhole = false);
    assert_ok(finish(notify(pair->peer, "", 0)));
    assert_filled(pair->a.buffer, 0);
}

static void a_silent_peer_fails_even_transfers_with_no_deadline(void **state)
{
    struct pair *pair = OPEN_PAIR(.relays = 1, .faults.blackhole = true,
                                  .settings = SETTINGS("peer_timeout=200ms"));
    plait_transfer *transfer = pair_start(pair, READ, NULL);
    assert_error(finish(transfer), PLAIT_ERR_UNREACHABLE, "silent");
    assert_false(describe(transfer).peer_gone);
}

static void closing_a_peer_or_agent_ends_its_transfers_without_waiting_for_the_peer(void **state)
{
    for (int whole_agent = 0; whole_agent < 2; whole_agent++) {
        struct pair *pair = OPEN_PAIR(.size = 16 * KIB, .relays = 1);
        plait_transfer *transfers[2];
        post_into_silence(pair, 0, transfers);
        drop(whole_agent ? (void *)pair->a.agent : pair->peer);
        assert_error(finish(transfers[WRITE]), PLAIT_ERR_UNCONFIRMED, NULL);
        assert_error(finish(transfers[READ]), PLAIT_ERR_CANCELLED, NULL);
    }
}

static void a_target_that_goes_away_fails_what_was_running(void **state)
{
    FOR_EACH_OPERATION(op)
    {
        struct pair *pair = OPEN_PAIR(SLOW_PATH);
        plait_transfer *transfer = pair_post(pair, op, 0, pair->a.buffer.size, NULL);
        await_progress(transfer);
        RELAY_SET(pair->relays[0], .closed = true, .bytes_per_s = SLOW_BYTES_PER_S);
        drop(pair->b.agent);
        drop(pair->b.buffer.address);
        plait_status status = finish(transfer);
        assert_true(status == PLAIT_ERR_UNREACHABLE ||
                    (op == WRITE && status == PLAIT_ERR_UNCONFIRMED));
        assert_true(describe(transfer).peer_gone);
        assert_error(finish(notify(pair->peer, "", 0)), PLAIT_ERR_UNREACHABLE, NULL);
    }
}

static void handles_can_be_freed_in_any_order_while_transfers_run(void **state)
{
    for (uint64_t seed = 0; seed < SCALED(100, 30); seed++) {
        struct pair *pair = OPEN_PAIR(.size = 2 * MIB, .relays = 1);
        plait_grant *grant = grant_of(pair->b.region, PLAIT_ACCESS_READ_WRITE);
        plait_region *granted = import_grant(pair->peer, grant);
        plait_pieces *local = range_of(pair->a.region, 0, MIB);
        plait_pieces *remote = range_of(granted, 0, MIB);
        assert_ok(finish(pair_post(pair, WRITE, 0, MIB, NOTIFYING("taken"))));
        plait_transfer *read = pair_post(pair, READ, MIB, MIB, NOTIFYING("left"));
        void *handles[] = {pair->a.agent,
                           pair->b.agent,
                           pair->a.region,
                           pair->b.region,
                           pair->peer,
                           pair->remote,
                           grant,
                           granted,
                           local,
                           remote,
                           next_notification(pair->b.agent),
                           post(WRITE, pair->peer, local, remote, NULL)};
        RELAY_SET(pair->relays[0], .closed = true);
        uint64_t random = seed;
        uint32_t *order = shuffled(COUNT_OF(handles), &random);
        for (size_t i = 0; i < COUNT_OF(handles); i++)
            drop(handles[order[i]]);
        assert_int_not_equal(plait_transfer_wait(read, 0), PLAIT_PENDING);
        drop_newer_than(NULL);
    }
}

static void the_handles_of_a_destroyed_agent_fail_as_stale(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 1);
    plait_pieces *local = range_of(pair->a.region, 0, 1);
    plait_grant *grant = NULL;
    drop(pair->a.agent);
    assert_error(plait_write(pair->peer, local, range_of(pair->remote, 0, 1), NULL, NULL),
                 PLAIT_ERR_STALE, "destroyed");
    assert_error(plait_peer_refresh(pair->peer, patience_ms()), PLAIT_ERR_STALE, "destroyed");
    assert_error(plait_grant_create(&pair->a.region, 1, PLAIT_ACCESS_READ, &grant), PLAIT_ERR_STALE,
                 "destroyed");
}

static void closing_in_mid_chunk_ends_the_transfer_first_and_reconnects_nothing(void **state)
{
    for (unsigned round = 0; round < 16; round++) {
        drop_newer_than(NULL);
        struct pair *pair = OPEN_PAIR(.size = 16 * MIB, .a_memory = round & 4 ? PLAIT_MEMORY_CUDA
                                                                              : PLAIT_MEMORY_HOST);
        plait_transfer *transfer = pair_post(pair, round & 1 ? READ : WRITE, 0, 16 * MIB, NULL);
        assert_eventually(describe(transfer).placed_bytes);
        drop(round & 2 ? (void *)pair->a.agent : pair->peer);
        assert_int_not_equal(plait_transfer_wait(transfer, 0), PLAIT_PENDING);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(nothing_lands_after_a_confirmed_cancel),
        TEST(nothing_lands_after_a_missed_deadline),
        TEST(cancelling_changes_nothing_once_a_transfer_has_ended),
        TEST(a_transfer_cancelled_before_it_was_sent_needs_no_confirmation),
        TEST(with_a_silent_peer_a_write_is_unconfirmed_and_a_read_is_over),
        TEST(a_silent_peer_fails_even_transfers_with_no_deadline),
        TEST(closing_a_peer_or_agent_ends_its_transfers_without_waiting_for_the_peer),
        TEST(a_target_that_goes_away_fails_what_was_running),
        TEST(handles_can_be_freed_in_any_order_while_transfers_run),
        TEST(the_handles_of_a_destroyed_agent_fail_as_stale),
        TEST(closing_in_mid_chunk_ends_the_transfer_first_and_reconnects_nothing),
    };
    return RUN_TESTS(tests, argv);
}
