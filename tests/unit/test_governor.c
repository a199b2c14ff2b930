/* compress=auto, on a made-up link whose rates the tests set. */
#include "unit/unit.h"

#include "base/clock.h"
#include "link/governor.h"

enum {
    CHUNK = 512 * KIB
};

struct world {
    struct governor governor;
    uint64_t now_ns;
};

struct conditions {
    double fill;
    double plain_rate, compressed_rate; /* bytes a nanosecond */
    uint64_t pause_ns;                  /* before each chunk, which is then a transfer of its own */
};

static struct world new_world(bool always, bool is_free)
{
    struct world world = {.now_ns = SECOND};
    governor_init(&world.governor, always, is_free, true);
    return world;
}

/* Returns the share of that much busy time that went to compressed chunks. */
static double run(struct world *world, struct conditions conditions, double seconds)
{
    double spent_ns[2] = {0};
    while (spent_ns[0] + spent_ns[1] < seconds * SECOND) {
        world->now_ns += conditions.pause_ns;
        uint64_t since_ns = world->now_ns;
        enum chunk_plan plan = governor_plan(&world->governor);
        bool compressed = plan == PLAN_COMPRESS;
        double ns = CHUNK / (compressed ? conditions.compressed_rate : conditions.plain_rate);
        spent_ns[compressed] += ns;
        world->now_ns += (uint64_t)ns;
        if (plan != PLAN_PLAIN)
            governor_note_size(&world->governor, CHUNK, (uint32_t)(conditions.fill * CHUNK));
        governor_note_placed(&world->governor, plan, CHUNK, since_ns, world->now_ns);
    }
    return spent_ns[true] / (spent_ns[0] + spent_ns[1]);
}

static const struct conditions wire_bound = {0.71, 12, 17, 0};
static const struct conditions codec_bound = {0.71, 12, 6, 0};
static const struct conditions random_bytes = {1, 12, 11, 0};

static void it_compresses_while_the_wire_is_the_limit(void **state)
{
    struct world world = new_world(false, false);
    assert_true(run(&world, wire_bound, 1) > 0.95);
    assert_true(run(&world, wire_bound, 20) > 0.99);
}

static void it_compresses_on_a_slow_link_whose_rate_others_change(void **state)
{
    struct world world = new_world(false, false);
    for (unsigned turn = 0; turn < 40; turn++) {
        double rate = 0.025 / (1 + turn * 7 % 5);
        assert_true(run(&world, (struct conditions){0.71, rate, rate / 0.71, 0}, 1) == 1);
    }
}

static void it_stops_while_the_codec_is_the_limit_and_starts_again(void **state)
{
    struct world world = new_world(false, false);
    run(&world, wire_bound, 5);
    assert_true(run(&world, codec_bound, 2) < 0.1);
    assert_true(run(&world, codec_bound, 20) < 0.01);
    run(&world, wire_bound, 7);
    assert_true(run(&world, wire_bound, 5) > 0.98);
}

static void it_stops_for_bytes_that_do_not_shrink_and_starts_again(void **state)
{
    for (int is_free = 0; is_free < 2; is_free++) {
        struct world world = new_world(false, is_free);
        assert_true(run(&world, random_bytes, 1) < 0.001);
        assert_true(run(&world, wire_bound, 0.05) > 0.95);
    }
}

static void a_hiccup_does_not_stop_it_for_long(void **state)
{
    struct world world = new_world(false, false);
    run(&world, wire_bound, 3);
    run(&world, (struct conditions){0.71, 12, 3, 0}, 0.04);
    assert_true(run(&world, wire_bound, 2) > 0.9);
}

static void idle_time_counts_against_neither_way(void **state)
{
    struct world world = new_world(false, false);
    run(&world, wire_bound, 1);
    assert_true(run(&world, (struct conditions){0.71, 12, 17, 10 * MILLISECOND}, 2) > 0.95);
}

static void a_tie_leaves_the_processors_to_others(void **state)
{
    struct world world = new_world(false, false);
    assert_true(run(&world, (struct conditions){0.71, 12, 12.1, 0}, 10) < 0.03);
}

static void on_asks_no_questions(void **state)
{
    struct world world = new_world(true, false);
    assert_true(run(&world, codec_bound, 1) == 1);
    assert_true(run(&world, random_bytes, 1) == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_compresses_while_the_wire_is_the_limit),
        cmocka_unit_test(it_compresses_on_a_slow_link_whose_rate_others_change),
        cmocka_unit_test(it_stops_while_the_codec_is_the_limit_and_starts_again),
        cmocka_unit_test(it_stops_for_bytes_that_do_not_shrink_and_starts_again),
        cmocka_unit_test(a_hiccup_does_not_stop_it_for_long),
        cmocka_unit_test(idle_time_counts_against_neither_way),
        cmocka_unit_test(a_tie_leaves_the_processors_to_others),
        cmocka_unit_test(on_asks_no_questions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
