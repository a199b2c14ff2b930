/* Notifications: their contents, their order, and the queue that holds them. */
#include "support/crew.h"
#include "support/pair.h"
#include "support/sockets.h"

static void any_bytes_up_to_the_limit_arrive_alone_or_with_a_transfer(void **state)
{
    const size_t sizes[] = {
        0, 1, 4096, 16 * KIB, 16 * KIB + 1, 32 * KIB + 1, PLAIT_MAX_NOTIFICATION};
    struct pair *pair = OPEN_PAIR(.size = MIB);
    uint8_t *message = scratch(PLAIT_MAX_NOTIFICATION + 1);
    pattern(message + 1, PLAIT_MAX_NOTIFICATION, 1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const plait_transfer_options *options =
            OPTIONS(.notification = message, .notification_size = sizes[i]);
        plait_transfer *transfers[] = {
            notify(pair->peer, message, sizes[i]),
            pair_post(pair, WRITE, 0, 8, options),
            pair_post(pair, READ, 8, 8, options),
            pair_post(pair, WRITE, 16, MIB - 16, options),
        };
        for (size_t j = 0; j < COUNT_OF(transfers); j++) {
            assert_ok(finish(transfers[j]));
            plait_notification *notification = next_notification(pair->b.agent);
            assert_string_equal(notification->sender, "A");
            assert_int_equal(notification->size, sizes[i]);
            assert_true(memcmp(notification->message, message, sizes[i]) == 0);
        }
    }
    assert_error(plait_notify(pair->peer, message, PLAIT_MAX_NOTIFICATION + 1, NULL),
                 PLAIT_ERR_LIMIT, "1048576");
    assert_not_notified(pair->b.agent);
}

static void bare_notifications_arrive_once_and_in_order_through_resets(void **state)
{
    enum {
        COUNT = 3000
    };
    struct pair *pair = OPEN_PAIR(.relays = 2);
    uint32_t *message = scratch(64 * KIB);
    for (*message = 0; *message < COUNT; ++*message) {
        assert_ok(plait_notify(pair->peer, message, *message % 50 ? 4 : 64 * KIB, NULL));
    }
    for (uint32_t i = 0; i < COUNT; i++) {
        assert_memory_equal(next_notification(pair->b.agent)->message, &i, sizeof i);
        if (i % 500 == 0) {
            relay_reset(pair->relays[0]);
            relay_reset(pair->relays[1]);
        }
    }
    assert_ok(finish(notify(pair->peer, "last", 4)));
    assert_notified(pair->b.agent, "last");
}

/* A channel takes several at once, and with its socket full, holds some that it has not sent. */
static void cancelling_long_notifications_costs_no_channel(void **state)
{
    struct pair *pair = OPEN_PAIR(.relays = 1);
    const size_t size = 31 * KIB;
    uint8_t *message = scratch(size);
    pattern(message, size, 1);
    for (int round = 0; round < 6; round++) {
        plait_transfer *transfers[400];
        RELAY_SET(pair->relays[0], .bytes_per_s = 8 * MIB);
        for (size_t i = 0; i < COUNT_OF(transfers); i++)
            transfers[i] = notify(pair->peer, message, size);
        assert_ok(finish(transfers[10 + round]));
        for (size_t i = COUNT_OF(transfers); i--;)
            plait_transfer_cancel(transfers[i]);
        RELAY_SET(pair->relays[0], .bytes_per_s = 0);
        for (size_t i = 0; i < COUNT_OF(transfers); i++) {
            plait_status status = finish(transfers[i]);
            if (status)
                assert_error(status, PLAIT_ERR_CANCELLED, NULL);
            else
                assert_true(memcmp(next_notification(pair->b.agent)->message, message, size) == 0);
        }
        assert_not_notified(pair->b.agent);
        assert_int_equal(rail_of(pair->peer, 0).failures, 0);
        drop_newer_than(message);
    }
}

static void a_notification_never_overtakes_data_on_a_slow_rail(void **state)
{
    for (plait_memory memory = PLAIT_MEMORY_HOST; memory <= PLAIT_MEMORY_CUDA; memory++) {
        struct pair *pair =
            OPEN_PAIR(.size = 4 * MIB, .b_memory = memory, .relays = 4,
                      .settings = SETTINGS("channels=4", "scheduler=round-robin", "staging=16M"));
        assert_eventually(describe(pair_move(pair, WRITE)).rails == 0xf);
        for (size_t slow = 0; slow < 4; slow += 3) {
            RELAY_SET(pair->relays[slow], .delay_ms = 20);
            FOR_EACH_OPERATION(op)
            {
                plait_transfer *transfer = pair_start(pair, op, NOTIFYING("placed"));
                assert_notified(pair->b.agent, "placed");
                assert_filled(destination_of(pair, op)->buffer, pair->seed);
                assert_ok(finish(transfer));
            }
            RELAY_SET(pair->relays[slow], .delay_ms = 0);
        }
    }
}

static void a_full_queue_refuses_notifications_and_nothing_else(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = MIB);
    size_t accepted = 0;
    plait_status status = PLAIT_OK;
    while (accepted < 100 && !(status = finish(notify(pair->peer, pair->a.buffer.address, MIB))))
        accepted++;
    assert_error(status, PLAIT_ERR_BUSY, "queue is full");
    assert_int_equal(plait_status_advice(status), PLAIT_ADVICE_RETRY);
    pair_move(pair, WRITE);

    next_notification(pair->b.agent);
    assert_ok(finish(notify(pair->peer, pair->a.buffer.address, MIB)));
    while (accepted--)
        next_notification(pair->b.agent);
    assert_not_notified(pair->b.agent);
}

static void the_descriptor_is_readable_exactly_while_notifications_wait(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 1);
    int fd = -1;
    assert_ok(finish(notify(pair->peer, "1", 1)));
    assert_ok(plait_notification_fd(pair->b.agent, &fd));
    assert_ok(finish(notify(pair->peer, "2", 1)));
    assert_notified(pair->b.agent, "1");
    assert_true(is_readable(fd, 0));
    assert_notified(pair->b.agent, "2");
    assert_false(is_readable(fd, 0));
    assert_ok(finish(notify(pair->peer, "3", 1)));
    assert_true(is_readable(fd, 0));
}

static void take_one(void *agent, size_t number)
{
    plait_notification *notification = NULL;
    EXPECT(plait_notification_take(agent, PLAIT_FOREVER, &notification) == PLAIT_OK);
    plait_notification_free(notification);
}

static void each_waiting_thread_gets_one_and_a_timed_wait_gets_none(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = 1);
    void *takers = start_crew(8, take_one, pair->b.agent);
    plait_notification *notification = NULL;
    int64_t start_ms = now_ms();
    assert_error(plait_notification_take(pair->b.agent, 30, &notification), PLAIT_PENDING, NULL);
    assert_true(now_ms() - start_ms >= 30);
    for (int i = 0; i < 8; i++)
        assert_ok(finish(notify(pair->peer, NULL, 0)));
    drop(takers);
    assert_not_notified(pair->b.agent);
}

static void each_queue_has_its_own_notifications_and_a_ping_leaves_none(void **state)
{
    struct pair *pair = OPEN_PAIR();
    plait_transfer *transfer = NULL;
    plait_notification *taken = NULL;
    for (unsigned queue = 1; queue < PLAIT_QUEUE_COUNT; queue++)
        assert_ok(plait_queue_notify(pair->peer, queue, &queue, sizeof queue, NULL));
    assert_ok(plait_ping(pair->peer, &transfer));
    assert_ok(plait_transfer_wait(transfer, PLAIT_FOREVER));
    plait_transfer_release(transfer);
    assert_not_notified(pair->b.agent);
    for (unsigned queue = PLAIT_QUEUE_COUNT; --queue;) {
        assert_ok(plait_queue_take(pair->b.agent, queue, 0, &taken));
        assert_memory_equal(taken->message, &queue, sizeof queue);
        plait_notification_free(taken);
        assert_int_equal(plait_queue_take(pair->b.agent, queue, 0, &taken), PLAIT_PENDING);
    }
    assert_error(plait_queue_notify(pair->peer, PLAIT_QUEUE_COUNT, "", 0, NULL), PLAIT_ERR_INVALID,
                 "queue");
    assert_error(plait_queue_take(pair->b.agent, PLAIT_QUEUE_COUNT, 0, &taken), PLAIT_ERR_INVALID,
                 "queue");
}

static void a_return_address_reaches_the_sender_and_gives_no_metadata(void **state)
{
    struct pair *pair = OPEN_PAIR(.size = KIB);
    assert_ok(finish(notify(pair->peer, "ask", 3)));
    plait_notification *asked = next_notification(pair->b.agent);
    plait_peer *sender = NULL;
    plait_region *region = NULL;
    assert_ok(plait_connect_back(pair->b.agent, asked->sender, asked->return_address, &sender));
    assert_string_equal(plait_peer_name(sender), "A");
    assert_ok(finish(notify(sender, "answer", 6)));
    assert_notified(pair->a.agent, "answer");
    assert_error(plait_peer_region_at(sender, 0, &region), PLAIT_ERR_NOT_FOUND, "0 regions");
    assert_error(plait_peer_refresh(sender, 1000), PLAIT_ERR_AUTH, "return address");
    plait_peer_close(sender);
    uint8_t own[PLAIT_ADDRESS_SIZE];
    assert_ok(plait_agent_return_address(pair->a.agent, own));
    assert_memory_equal(own, asked->return_address, sizeof own);

    const uint8_t zeros[PLAIT_ADDRESS_SIZE] = {0};
    assert_error(plait_connect_back(pair->b.agent, "A", zeros, &sender), PLAIT_ERR_PROTOCOL,
                 "return address");
    assert_error(plait_connect_back(pair->b.agent, "A", NULL, &sender), PLAIT_ERR_INVALID,
                 "backend");

    /* A stream's address has the same form, and there the token would be the agent's own. */
    plait_stream *stream = NULL;
    uint8_t with_token[PLAIT_ADDRESS_SIZE];
    assert_ok(plait_stream_listen(pair->a.agent, with_token, &stream));
    assert_memory_equal(with_token, asked->return_address, 1 + 16);
    assert_memory_not_equal(with_token + 17, asked->return_address + 17, 16);
    plait_stream_close(stream);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(any_bytes_up_to_the_limit_arrive_alone_or_with_a_transfer),
        TEST(bare_notifications_arrive_once_and_in_order_through_resets),
        TEST(cancelling_long_notifications_costs_no_channel),
        TEST(a_notification_never_overtakes_data_on_a_slow_rail),
        TEST(a_full_queue_refuses_notifications_and_nothing_else),
        TEST(the_descriptor_is_readable_exactly_while_notifications_wait),
        TEST(each_waiting_thread_gets_one_and_a_timed_wait_gets_none),
        TEST(each_queue_has_its_own_notifications_and_a_ping_leaves_none),
        TEST(a_return_address_reaches_the_sender_and_gives_no_metadata),
    };
    return RUN_TESTS(tests, argv);
}
