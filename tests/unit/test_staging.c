#include "unit/unit.h"

#include "memory/staging.h"

#include <semaphore.h>
#include <stdlib.h>

/* As with the default setting. */
enum {
    SLOTS = 176
};

struct holder {
    struct staging_account account;
    struct slot slots[SLOTS];
};

static uint8_t *memory;
static struct staging pool;
static struct holder holders[SLOTS];
static struct error error;

static int make_pool(void **state)
{
    memset(holders, 0, sizeof holders);
    memory = malloc((size_t)SLOTS * SLOT_BYTES);
    return !memory || staging_init(&pool, memory, SLOTS, &error);
}

static int free_pool(void **state)
{
    staging_destroy(&pool);
    free(memory);
    return 0;
}

/* Returns how many it holds then. */
static unsigned claim_all(struct holder *holder)
{
    while (slot_claim(&holder->slots[holder->account.held], &pool, &holder->account, NULL))
        assert_non_null(slot_bytes(&holder->slots[holder->account.held - 1]));
    return holder->account.held;
}

static void release_all(struct holder *holder, bool settled)
{
    while (holder->account.held)
        slot_release(&holder->slots[holder->account.held - 1], settled);
}

static void one_link_gets_most_of_the_pool_and_stalled_ones_leave_a_share(void **state)
{
    assert_in_range(claim_all(&holders[0]), SLOTS / 2, SLOTS * 3 / 4);
    assert_true(claim_all(&holders[1]) >= SLOTS / 8);
    for (size_t i = 2; i < 7; i++)
        assert_true(claim_all(&holders[i]) >= 2);
}

static void answers_get_slots_when_our_own_transfers_hold_all_they_can(void **state)
{
    struct holder *holder = holders;
    while (claim_all(holder))
        holder++;
    holder->account.serves_peer = true;
    assert_true(claim_all(holder) > 0);
}

static void a_settled_slot_is_the_next_to_be_used(void **state)
{
    struct holder *holder = &holders[0];
    claim_all(holder);
    uint8_t *first = holder->slots[0].bytes;
    assert_true(slot_lend(&holder->slots[0]));
    release_all(holder, true);
    claim_all(holder);
    assert_ptr_equal(holder->slots[0].bytes, first);
}

static void unsettled_lent_slots_rest_while_the_others_go_on(void **state)
{
    bool resting[SLOTS] = {0};
    struct holder *holder = &holders[0];
    unsigned full_share = claim_all(holder);
    uint64_t released_ns = clock_now_ns();
    for (int round = 0; round < 3; round++) {
        for (struct slot *slot = holder->slots; slot->pool; slot++) {
            bool *rests = &resting[(slot->bytes - memory) / SLOT_BYTES];
            assert_false(*rests);
            *rests = slot_lend(slot);
        }
        release_all(holder, false);
        assert_in_range(claim_all(holder), SLOTS / 8, full_share - 1);
    }
    assert_false(slot_lend(&holder->slots[0]));

    /* Instead of waiting. */
    for (size_t i = 0; i < pool.quarantine_count; i++) {
        assert_true(pool.quarantine[i].until_ns >= released_ns + QUARANTINE_NS);
        pool.quarantine[i].until_ns = 0;
    }
    assert_int_equal(claim_all(holder), full_share);
    assert_true(slot_lend(&holder->slots[0]));
}

static sem_t runs;

static void count_run(struct actor *actor)
{
    if (actor_must_stop(actor))
        actor_remove(actor);
    sem_post(&runs);
}

static void a_waiter_is_woken_when_it_may_claim(void **state)
{
    static struct loop loop;
    static struct actor actor;
    sem_init(&runs, 0, 0);
    assert_ok(loop_start(&loop, "waiter", &error));
    assert_ok(loop_add(&loop, &actor, count_run, -1, &error));
    sem_wait(&runs);

    struct holder *late = holders;
    while (claim_all(late))
        late++;
    struct staging_waiter waiter = {.actor = &actor};
    assert_false(slot_claim(late->slots, &pool, &late->account, &waiter));
    release_all(&holders[0], true);
    sem_wait(&runs);
    assert_true(slot_claim(late->slots, &pool, &late->account, &waiter));
    loop_stop(&loop);
}

#define pool_test(test) cmocka_unit_test_setup_teardown(test, make_pool, free_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        pool_test(one_link_gets_most_of_the_pool_and_stalled_ones_leave_a_share),
        pool_test(answers_get_slots_when_our_own_transfers_hold_all_they_can),
        pool_test(a_settled_slot_is_the_next_to_be_used),
        pool_test(unsettled_lent_slots_rest_while_the_others_go_on),
        pool_test(a_waiter_is_woken_when_it_may_claim),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
