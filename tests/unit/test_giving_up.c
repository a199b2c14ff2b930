/* The link engine alone, when the express channel lives and no bulk channel connects any more. */
#include "unit.h"

#include "link/link.h"

#include <stdlib.h>

/* Lets only the first bulk channel and the express channel connect. True once a transfer has ended.
 */
static bool drive(struct link *link, struct channel **first, uint64_t now_ns)
{
    struct error error;
    fail(&error, PLAIT_ERR_UNREACHABLE, "the plugin is broken");
    bool ended = false;
    link_tick(link, now_ns);
    for (struct action action; link_next_action(link, &action);) {
        ended |= action.type == ACTION_END;
        if (action.type == ACTION_OPEN && !action.channel->must_close &&
            (!*first || action.channel->express)) {
            *first = *first ? *first : action.channel;
            link_opened(link, action.channel, 1, true, now_ns);
        } else if (action.type == ACTION_OPEN ||
                   (action.type == ACTION_WAKE && action.channel->must_close)) {
            link_closed(link, action.channel, &error, now_ns);
        }
    }
    if (link->express)
        link->express->heard_ns = now_ns;
    return ended;
}

static void the_transfer_fails_with_the_error_of_a_rail_that_was_tried(void **state)
{
    struct link link;
    struct rail rails[2] = {0};
    struct channel *first = NULL;
    struct transfer transfer = {.op = OP_WRITE, .bytes = MIB, .deadline_ns = NEVER};
    struct error lost = {.status = PLAIT_ERR_UNREACHABLE};
    uint64_t now_ns = SECOND;
    link_init(&link,
              &(struct link_config){.workers = 1,
                                    .window_bytes = MIB,
                                    .express_never_bulk = true,
                                    .connect_timeout_ns = SECOND},
              rails, COUNT_OF(rails), now_ns);
    rails[1].spare = true;
    drive(&link, &first, now_ns);
    link_closed(&link, first, &lost, now_ns);
    link_post(&link, &transfer, now_ns);
    while (!drive(&link, &first, now_ns += 25 * MILLISECOND))
        assert_true(now_ns < 3 * SECOND);
    assert_int_equal(transfer.error.status, PLAIT_ERR_UNREACHABLE);
    assert_string_equal(transfer.error.text, "the plugin is broken");
    link_shut(&link, &lost, now_ns);
    drive(&link, &first, now_ns);
    assert_true(link_is_empty(&link));
}

struct scene {
    struct link link;
    struct rail rails[2];
    struct transfer transfer;
    unsigned broken_rails; /* as bits; no bulk channel connects there */
    bool ended;
    uint64_t now_ns;
};

/* One tick with a peer that answers at once. */
static void step(struct scene *scene)
{
    struct link *link = &scene->link;
    uint64_t now_ns = scene->now_ns += 25 * MILLISECOND;
    struct error error;
    fail(&error, PLAIT_ERR_UNREACHABLE, "the plugin is broken");
    link_tick(link, now_ns);
    for (struct action action; link_next_action(link, &action);) {
        struct channel *channel = action.channel;
        scene->ended |= action.type == ACTION_END;
        free(action.chunk);
        if (!channel)
            continue;
        if (channel->must_close ||
            (!channel->express && scene->broken_rails >> channel->rail & 1)) {
            link_closed(link, channel, &error, now_ns);
        } else {
            channel->connection = scene;
            link_opened(link, channel, 1, true, now_ns);
        }
    }
    list_for_each (channel, &link->channels, struct channel, member) {
        struct frame frame;
        channel->heard_ns = now_ns;
        for (struct chunk *chunk; link_next_frame(link, channel, now_ns, &frame, &chunk) && chunk;)
            link_answered(link, channel, chunk, &(struct error){0}, now_ns);
    }
}

static plait_status move(struct scene *scene)
{
    scene->transfer = (struct transfer){.op = OP_WRITE, .bytes = MIB, .deadline_ns = NEVER};
    scene->ended = false;
    link_post(&scene->link, &scene->transfer, scene->now_ns);
    for (uint64_t until_ns = scene->now_ns + 3 * SECOND; !scene->ended; step(scene))
        assert_true(scene->now_ns < until_ns);
    return scene->transfer.error.status;
}

static void a_rail_that_takes_no_bulk_channel_yields_its_share_to_another(void **state)
{
    for (unsigned choice = 0; choice < 4; choice++) {
        bool over_plugin = choice & 1;
        bool both_break = choice & 2;
        struct scene scene = {.now_ns = SECOND};
        link_init(&scene.link,
                  &(struct link_config){.channels = 1,
                                        .window_bytes = MIB,
                                        .express_never_bulk = over_plugin,
                                        .connect_timeout_ns = SECOND,
                                        .idle_timeout_ns = 100 * MILLISECOND},
                  scene.rails, COUNT_OF(scene.rails), scene.now_ns);
        assert_int_equal(move(&scene), PLAIT_OK);
        for (int i = 0; i < 10; i++)
            step(&scene);
        scene.broken_rails = both_break ? 3 : 1;
        assert_int_equal(move(&scene), over_plugin && both_break ? PLAIT_ERR_UNREACHABLE : 0);
        link_shut(&scene.link, &(struct error){.status = PLAIT_ERR_CANCELLED}, scene.now_ns);
        step(&scene);
        assert_true(link_is_empty(&scene.link));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_transfer_fails_with_the_error_of_a_rail_that_was_tried),
        cmocka_unit_test(a_rail_that_takes_no_bulk_channel_yields_its_share_to_another)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
