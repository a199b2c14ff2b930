/* Which peers' totals an agent keeps. */
#include "unit/unit.h"

#include "stats/counters.h"

#include <stdlib.h>

static void open_meter(struct meter *meter, struct counters *counters, const char *name,
                       uint32_t id)
{
    struct id incarnation = {0};
    memcpy(incarnation.bytes, &id, sizeof id);
    *meter = (struct meter){0};
    meter_open(meter, counters, AS_TARGET, (struct peer_labels){name, "", &incarnation}, "eth1");
}

static void an_old_peer_keeps_its_totals_when_its_link_closes_after_many_others(void **state)
{
    struct counters counters = {0};
    struct meter old;
    counters_init(&counters);
    open_meter(&old, &counters, "old", 0);
    count_bytes(old.rail, true, 42, 30);
    for (uint32_t id = 1; id <= 300; id++) {
        struct meter brief;
        open_meter(&brief, &counters, "brief", id);
        meter_close(&brief, &counters);
    }
    meter_close(&old, &counters);

    struct counters_row *rows = NULL;
    size_t count = 0;
    assert_int_equal(counters_read(&counters, &rows, &count, &(struct error){0}), PLAIT_OK);
    assert_int_equal(count, 2 * 256);
    assert_string_equal(rows->counters.peer, "old");
    assert_int_equal(rows->counters.sent_bytes, 42);
    free(rows);
    counters_destroy(&counters);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_peer_keeps_its_totals_when_its_link_closes_after_many_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
