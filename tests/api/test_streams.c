/* Streams: order, sizes, flow control, and each way in which one ends. */
#include "support/pair.h"

struct ends {
    struct pair *pair;
    plait_stream *from, *to;
    uint8_t address[PLAIT_ADDRESS_SIZE];
};

static void close_stream(void *stream)
{
    plait_stream_close(stream);
}

static void release_transfer(void *transfer)
{
    plait_transfer_release(transfer);
}

static plait_stream *connect_stream(plait_agent *agent, const uint8_t *address)
{
    plait_stream *stream = NULL;
    assert_ok(plait_stream_connect(agent, address, &stream));
    return own(stream, close_stream);
}

static struct ends open_between(struct pair *pair)
{
    struct ends ends = {.pair = pair};
    assert_ok(plait_stream_listen(pair->b.agent, ends.address, &ends.to));
    own(ends.to, close_stream);
    assert_error(plait_stream_status(ends.to), PLAIT_PENDING, NULL);
    ends.from = connect_stream(pair->a.agent, ends.address);
    return ends;
}

static struct ends open_and_meet(struct pair *pair)
{
    struct ends ends = open_between(pair);
    assert_eventually(!plait_stream_status(ends.from) && !plait_stream_status(ends.to));
    return ends;
}

static plait_transfer *send_from(plait_stream *stream, struct buffer buffer)
{
    plait_transfer *transfer = NULL;
    assert_ok(plait_send(stream, buffer.address, buffer.size, &transfer));
    return own(transfer, release_transfer);
}

static plait_transfer *receive_into(plait_stream *stream, struct buffer buffer)
{
    plait_transfer *transfer = NULL;
    assert_ok(plait_receive(stream, buffer.address, buffer.size, &transfer));
    return own(transfer, release_transfer);
}

static struct buffer first(const struct side *side, size_t size)
{
    return slice(side->buffer, 0, size);
}

static void messages_of_any_size_meet_their_receives_in_order(void **state)
{
    enum {
        COUNT = 120,
        ROOM = 1536 * 1024
    };
    const char *aheads[] = {"stream_ahead=0", "stream_ahead=1M"};
    for (uint64_t seed = 0; seed < COUNT_OF(aheads); seed++) {
        struct pair *pair = OPEN_PAIR(.size = 48 * MIB, .settings = SETTINGS(aheads[seed]));
        struct ends ends = open_between(pair);
        uint64_t random = seed;
        struct buffer sources[COUNT], places[COUNT];
        plait_transfer *sends[COUNT], *receives[COUNT];
        for (size_t i = 0, offset = 0; i < COUNT; i++) {
            size_t size = random_below(&random, (ROOM >> random_below(&random, 22)) + 1);
            sources[i] = slice(pair->a.buffer, offset, size);
            places[i] = slice(pair->b.buffer, offset, size + random_below(&random, 2) * 99999);
            offset += places[i].size;
            fill(sources[i], i);
        }
        /* Each side leads at times. */
        for (size_t sent = 0, posted = 0; sent + posted < 2 * (size_t)COUNT;) {
            for (size_t run = random_below(&random, 16); run-- && sent < COUNT; sent++)
                sends[sent] = send_from(ends.from, sources[sent]);
            for (size_t run = random_below(&random, 16); run-- && posted < COUNT; posted++)
                receives[posted] = receive_into(ends.to, places[posted]);
            if (sent && posted)
                assert_ok(finish(sends[(sent < posted ? sent : posted) - 1]));
        }
        for (size_t i = 0; i < COUNT; i++) {
            assert_ok(finish(sends[i]));
            assert_ok(finish(receives[i]));
            assert_int_equal(describe(receives[i]).bytes, sources[i].size);
            assert_filled(slice(places[i], 0, sources[i].size), i);
        }
        drop_newer_than(NULL);
    }
}

static void a_sender_runs_only_so_far_ahead(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 40 * KIB, .settings = SETTINGS("stream_ahead=100K"));
    struct ends ends = open_between(pair);
    assert_ok(finish(send_from(ends.from, pair->a.buffer)));
    assert_ok(finish(send_from(ends.from, pair->a.buffer)));
    plait_transfer *third = send_from(ends.from, pair->a.buffer);
    assert_error(plait_transfer_wait(third, 100), PLAIT_PENDING, NULL);
    assert_ok(finish(receive_into(ends.to, pair->b.buffer)));
    assert_ok(finish(receive_into(ends.to, pair->b.buffer)));
    assert_ok(finish(third));
}

static void room_that_receives_have_freed_comes_back_with_no_further_receive(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 80 * KIB, .settings = SETTINGS("stream_ahead=100K"));
    struct ends ends = open_and_meet(pair);
    for (int i = 0; i < 4; i++) {
        assert_ok(finish(send_from(ends.from, first(&pair->a, 10 * KIB))));
        assert_ok(finish(receive_into(ends.to, first(&pair->b, 10 * KIB))));
    }
    assert_ok(finish(send_from(ends.from, pair->a.buffer)));
}

static void a_message_larger_than_its_receive_writes_nothing_and_breaks_the_stream(void **state)
{
    for (int early = 0; early < 2; early++) {
        struct pair *pair = OPEN_PAIR(.size = 4 * KIB);
        struct ends ends = open_and_meet(pair);
        fill(pair->a.buffer, 1);
        fill(pair->b.buffer, 2);
        const char *words = "4096 bytes does not fit its receive of 100";
        plait_transfer *transfer = NULL;
        if (early) {
            assert_ok(finish(send_from(ends.from, pair->a.buffer)));
            assert_error(plait_receive(ends.to, pair->b.buffer.address, 100, &transfer),
                         PLAIT_ERR_RANGE, words);
        } else {
            transfer = receive_into(ends.to, first(&pair->b, 100));
            assert_error(finish(send_from(ends.from, pair->a.buffer)), PLAIT_ERR_RANGE, words);
            assert_error(finish(transfer), PLAIT_ERR_RANGE, words);
        }
        assert_filled(pair->b.buffer, 2);
        assert_eventually(plait_stream_status(ends.from) < 0);
        drop_newer_than(NULL);
    }
}

static void what_was_sent_can_be_received_after_the_sender_has_gone(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 4 * KIB);
    struct ends ends = open_and_meet(pair);
    fill(pair->a.buffer, 7);
    assert_ok(finish(send_from(ends.from, pair->a.buffer)));
    drop(ends.from);
    drop(pair->a.agent);
    assert_ok(finish(receive_into(ends.to, pair->b.buffer)));
    assert_filled(pair->b.buffer, 7);
    plait_transfer *next = NULL;
    plait_status status = plait_receive(ends.to, NULL, 0, &next);
    assert_true((status ? status : finish(own(next, release_transfer))) < 0);
}

/* A large message takes another channel than the one that opens the stream, and an earlier one. */
static void a_sender_that_leaves_after_its_first_message_is_missed(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 64 * KIB, .relays = 1, .faults.delay_ms = 20);
    struct ends ends = open_between(pair);
    plait_transfer *receive = receive_into(ends.to, pair->b.buffer);
    plait_transfer *next = receive_into(ends.to, first(&pair->b, 0));
    assert_ok(finish(send_from(ends.from, pair->a.buffer)));
    drop(pair->a.agent);
    assert_ok(finish(receive));
    assert_true(finish(next) < 0);
}

static void an_end_that_waits_learns_that_the_other_agent_has_gone(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 2 * MIB);
    struct ends ends = open_and_meet(pair);
    plait_transfer *receive = receive_into(ends.to, pair->b.buffer);
    drop(pair->a.agent);
    assert_error(finish(receive), PLAIT_ERR_UNREACHABLE, "127.0.0.1");
    assert_true(describe(receive).peer_gone);
    assert_error(plait_stream_status(ends.from), PLAIT_ERR_CANCELLED, "destroyed");

    pair = OPEN_PAIR(.size = 2 * MIB, .relays = 1, .settings = SETTINGS("peer_timeout=1s"));
    ends = open_and_meet(pair);
    plait_transfer *held = send_from(ends.from, pair->a.buffer);
    RELAY_SET(pair->relays[0], .blackhole = true);
    assert_true(finish(held) < 0);
    assert_true(plait_stream_status(ends.from) < 0);
}

static void a_cancelled_receive_is_written_no_more_and_the_sender_is_told(void **state)
{
    struct pair *pair = OPEN_PAIR(SLOW_PATH);
    struct ends ends = open_between(pair);
    plait_transfer *receive = receive_into(ends.to, pair->b.buffer);
    plait_transfer *later = receive_into(ends.to, first(&pair->b, 1));
    plait_transfer *send = send_from(ends.from, pair->a.buffer);
    await_progress(receive);
    plait_transfer_cancel(receive);
    assert_error(finish(receive), PLAIT_ERR_CANCELLED, NULL);
    assert_error(finish(later), PLAIT_ERR_CANCELLED, NULL);
    fill(pair->b.buffer, 3);
    RELAY_SET(pair->relays[0], .bytes_per_s = 0);
    assert_error(finish(send), PLAIT_ERR_STALE, "stream");
    assert_filled(pair->b.buffer, 3);
}

static void closing_ends_sends_without_waiting_for_a_silent_peer(void **state)
{
    struct pair *pair = OPEN_PAIR(SLOW_PATH);
    struct ends ends = open_between(pair);
    plait_transfer *receive = receive_into(ends.to, pair->b.buffer);
    plait_transfer *send = send_from(ends.from, pair->a.buffer);
    await_progress(send);
    RELAY_SET(pair->relays[0], .blackhole = true);
    drop(ends.from);
    assert_true(plait_transfer_wait(send, 0) < 0);
    RELAY_SET(pair->relays[0], .blackhole = false);
    assert_error(finish(receive), PLAIT_ERR_STALE, "closed");
}

static void a_large_message_uses_every_rail_and_outlives_one(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 16 * MIB, .relays = 2, .faults.bytes_per_s = 4 * MIB);
    struct ends ends = open_between(pair);
    fill(pair->a.buffer, 5);
    plait_transfer *receive = receive_into(ends.to, pair->b.buffer);
    plait_transfer *send = send_from(ends.from, pair->a.buffer);
    assert_eventually(describe(send).rails == 3);
    RELAY_SET(pair->relays[0], .blackhole = true);
    RELAY_SET(pair->relays[1], .bytes_per_s = 0);
    assert_ok(finish(receive));
    assert_ok(finish(send));
    assert_filled(pair->b.buffer, 5);
}

static void a_second_sender_is_refused_and_disturbs_nothing(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 4 * KIB);
    struct ends ends = open_and_meet(pair);
    plait_transfer *receive = receive_into(ends.to, pair->b.buffer);
    plait_stream *second = connect_stream(pair->a.agent, ends.address);
    assert_eventually(plait_stream_status(second) != PLAIT_PENDING);
    assert_error(plait_stream_status(second), PLAIT_ERR_ACCESS, "another sender");
    assert_ok(finish(send_from(ends.from, first(&pair->a, 9))));
    assert_ok(finish(receive));
    assert_int_equal(describe(receive).bytes, 9);
}

static void streams_between_two_agents_share_their_connections(void **state)
{
    struct pair *pair = OPEN_PAIR(.relays = 1);
    open_and_meet(pair);
    uint64_t before = relay_connections_accepted(pair->relays[0]);
    for (int i = 0; i < 50; i++)
        open_and_meet(pair);
    assert_in_range(relay_connections_accepted(pair->relays[0]) - before, 0, 4);
}

static void misuse_is_named(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 4 * KIB);
    struct ends ends = open_between(pair);
    plait_transfer *transfer = NULL;
    assert_error(plait_send(ends.to, "x", 1, &transfer), PLAIT_ERR_INVALID, "receiving end");
    assert_error(plait_receive(ends.from, NULL, 0, &transfer), PLAIT_ERR_INVALID, "sending end");
    assert_error(plait_send(ends.from, "x", SIZE_MAX, &transfer), PLAIT_ERR_LIMIT, "at most");
    plait_stream *stream = NULL;
    const uint8_t zeros[PLAIT_ADDRESS_SIZE] = {0};
    assert_error(plait_stream_connect(pair->a.agent, zeros, &stream), PLAIT_ERR_PROTOCOL,
                 "not the address of a stream");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(messages_of_any_size_meet_their_receives_in_order),
        TEST(a_sender_runs_only_so_far_ahead),
        TEST(room_that_receives_have_freed_comes_back_with_no_further_receive),
        TEST(a_message_larger_than_its_receive_writes_nothing_and_breaks_the_stream),
        TEST(what_was_sent_can_be_received_after_the_sender_has_gone),
        TEST(a_sender_that_leaves_after_its_first_message_is_missed),
        TEST(an_end_that_waits_learns_that_the_other_agent_has_gone),
        TEST(a_cancelled_receive_is_written_no_more_and_the_sender_is_told),
        TEST(closing_ends_sends_without_waiting_for_a_silent_peer),
        TEST(a_large_message_uses_every_rail_and_outlives_one),
        TEST(a_second_sender_is_refused_and_disturbs_nothing),
        TEST(streams_between_two_agents_share_their_connections),
        TEST(misuse_is_named),
    };
    return RUN_TESTS(tests, argv);
}
