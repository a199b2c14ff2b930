/* The link engine alone, when the express channel lives and no bulk channel connects any more. */
#include "unit/unit.h"

#include "link/link.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_transfer_fails_with_the_error_of_a_rail_that_was_tried)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
