/* How many channels a rail gets for its round trip. */
#include "unit/unit.h"

#include "link/internal.h"

enum {
    SHARE = 2,
    MOST = 64
};

static struct rail rail;
static struct link lone = {.rails = &rail, .rail_count = 1};

static int start_afresh(void **state)
{
    rail = (struct rail){0};
    list_init(&lone.channels);
    return 0;
}

static unsigned channels_after(uint64_t round_trip_ns)
{
    struct channel channel = {0};
    struct transport_sample sample = {.connected = true, .least_round_trip_ns = round_trip_ns};
    link_inspected(&lone, &channel, &sample, SECOND);
    health_tick(&lone, SECOND);
    return health_channels(&lone, &rail, SHARE, MOST);
}

static void a_round_trip_that_was_mostly_a_queue_leaves_no_channels_behind(void **state)
{
    assert_int_equal(channels_after(200 * MILLISECOND), 16);
    assert_int_equal(channels_after(300 * MILLISECOND), 16);
    assert_int_equal(channels_after(100 * MILLISECOND), 8);
    assert_int_equal(channels_after(50 * MICROSECOND), SHARE);
}

static void a_rail_that_comes_back_by_a_shorter_path_gets_fewer(void **state)
{
    assert_int_equal(channels_after(200 * MILLISECOND), 16);
    health_note_drop(&rail, SECOND);
    assert_int_equal(channels_after(50 * MICROSECOND), SHARE);
}

static void a_lull_takes_none_from_a_long_rail(void **state)
{
    rail.sample_ns = SECOND;
    rail.sample_bytes = 500000000;
    assert_int_equal(channels_after(100 * MILLISECOND), 32);
    rail.sample_bytes = 0;
    assert_int_equal(channels_after(100 * MILLISECOND), 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_round_trip_that_was_mostly_a_queue_leaves_no_channels_behind,
                               start_afresh),
        cmocka_unit_test_setup(a_rail_that_comes_back_by_a_shorter_path_gets_fewer, start_afresh),
        cmocka_unit_test_setup(a_lull_takes_none_from_a_long_rail, start_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
