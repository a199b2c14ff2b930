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
    memory = malloc((size_t)2 * SLOTS * SLOT_BYTES);
    return !memory || staging_init(&pool, memory, SLOTS, SLOTS, &error);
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

static void release_all(struct holder *holder)
{
    while (holder->account.held)
        slot_release(&holder->slots[holder->account.held - 1]);
}

static void one_link_gets_most_of_the_pool_and_each_leaves_a_share(void **state)
{
    assert_in_range(claim_all(&holders[0]), SLOTS / 2, SLOTS * 3 / 4);
    assert_true(claim_all(&holders[1]) >= SLOTS / 8);
    for (size_t i = 2; i < 5; i++)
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

static void small_transfers_get_slots_when_bulk_holds_all_it_can(void **state)
{
    struct holder *holder = holders;
    for (holder->account.serves_peer = true; claim_all(holder);)
        (++holder)->account.serves_peer = true;
    holder->account = (struct staging_account){.express = true};
    assert_true(claim_all(holder) > 0);
}

/* Lends for as long as the pool allows, and returns how many. */
static unsigned lend_all(struct list *loans, bool reading, bool is_lent[2 * SLOTS])
{
    struct holder *holder = &holders[1];
    for (unsigned count = 0;; count++) {
        assert_true(slot_claim(holder->slots, &pool, &holder->account, NULL));
        size_t index = (size_t)(slot_bytes(holder->slots) - memory) / SLOT_BYTES;
        assert_false(is_lent[index]);
        if (!slot_try_lending(holder->slots, loans, count, reading)) {
            release_all(holder);
            return count;
        }
        is_lent[index] = true;
    }
}

static void slots_that_never_come_back_are_not_reused_and_not_missed(void **state)
{
    bool is_lent[2 * SLOTS] = {0};
    struct holder *holder = &holders[0];
    unsigned full_share = claim_all(holder);
    release_all(holder);
    struct list loans;
    list_init(&loans);
    assert_int_equal(lend_all(&loans, false, is_lent), SLOTS / 2);
    assert_int_equal(lend_all(&loans, true, is_lent), SLOTS / 2);
    lent_slots_mark_overdue(&loans);
    assert_false(staging_is_drained(&pool));
    assert_int_equal(claim_all(holder), full_share);
    for (unsigned i = 0; i < full_share; i++)
        assert_false(is_lent[(holder->slots[i].bytes - memory) / SLOT_BYTES]);
    release_all(holder);

    lent_slots_return_all(&loans);
    assert_int_equal(lend_all(&loans, true, (bool[2 * SLOTS]){0}), SLOTS);
}

static void an_acknowledged_slot_is_the_next_to_be_used(void **state)
{
    struct holder *holder = &holders[0];
    struct list loans;
    list_init(&loans);
    assert_true(slot_claim(holder->slots, &pool, &holder->account, NULL));
    uint8_t *first = slot_bytes(holder->slots);
    assert_true(slot_try_lending(holder->slots, &loans, 7, true));
    assert_false(lent_slots_return(&loans, 8));
    assert_true(lent_slots_return(&loans, 7));
    claim_all(holder);
    assert_ptr_equal(holder->slots[0].bytes, first);
}

static void a_pool_without_spares_says_when_it_is_drained(void **state)
{
    staging_destroy(&pool);
    assert_ok(staging_init(&pool, memory, SLOTS, 0, &error));
    struct holder *holder = &holders[0];
    struct list loans;
    list_init(&loans);
    for (unsigned i = claim_all(holder); i--;)
        slot_lend(&holder->slots[i], &loans, i);
    assert_false(staging_is_drained(&pool));
    lent_slots_mark_overdue(&loans);
    assert_true(staging_is_drained(&pool));
    lent_slots_return_all(&loans);
    assert_false(staging_is_drained(&pool));
}

static void a_spilled_slot_keeps_its_bytes_and_frees_its_claim(void **state)
{
    struct staging_account account = {0};
    struct slot slot;
    assert_true(slot_claim(&slot, &pool, &account, NULL));
    memcpy(slot_bytes(&slot), "kept", 5);
    slot_spill(&slot, 0, 5);
    assert_int_equal(account.held, 0);
    claim_all(&holders[0]);
    memset(holders[0].slots[0].bytes, 0, 5);
    assert_true(slot_restore(&slot, 5));
    assert_in_range(slot.bytes, memory, memory + (size_t)2 * SLOTS * SLOT_BYTES - 1);
    assert_string_equal((const char *)slot.bytes, "kept");
    slot_release(&slot);
    assert_int_equal(account.held, 0);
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
    release_all(&holders[0]);
    sem_wait(&runs);
    assert_true(slot_claim(late->slots, &pool, &late->account, &waiter));
    loop_stop(&loop);
}

#define pool_test(test) cmocka_unit_test_setup_teardown(test, make_pool, free_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        pool_test(one_link_gets_most_of_the_pool_and_each_leaves_a_share),
        pool_test(answers_get_slots_when_our_own_transfers_hold_all_they_can),
        pool_test(small_transfers_get_slots_when_bulk_holds_all_it_can),
        pool_test(slots_that_never_come_back_are_not_reused_and_not_missed),
        pool_test(an_acknowledged_slot_is_the_next_to_be_used),
        pool_test(a_pool_without_spares_says_when_it_is_drained),
        pool_test(a_spilled_slot_keeps_its_bytes_and_frees_its_claim),
        pool_test(a_waiter_is_woken_when_it_may_claim),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
