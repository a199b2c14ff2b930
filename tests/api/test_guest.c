/* Plait as a guest in a process that has many threads, and that forks. */
#include "support/crew.h"
#include "support/pair.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

static plait_pieces *expect_range(plait_region *region, uint64_t offset, uint64_t length)
{
    plait_pieces *pieces = NULL;
    EXPECT(plait_pieces_ranges(&(plait_range){region, offset, length}, 1, &pieces) == PLAIT_OK);
    return pieces;
}

static void write_counters(void *context, size_t number)
{
    struct pair *pair = context;
    uint64_t *ours = (uint64_t *)pair->a.buffer.address + number;
    const uint64_t *theirs = (uint64_t *)pair->b.buffer.address + number;
    plait_pieces *local = expect_range(pair->a.region, number * sizeof *ours, sizeof *ours);
    plait_pieces *remote = expect_range(pair->remote, number * sizeof *ours, sizeof *ours);
    while (++*ours <= SCALED(100000, 10000) / 64 + 1) {
        plait_transfer *transfer = NULL;
        EXPECT(plait_write(pair->peer, local, remote, NULL, &transfer) == PLAIT_OK);
        EXPECT(finish(transfer) == PLAIT_OK && *theirs == *ours);
        plait_transfer_release(transfer);
    }
    plait_pieces_release(local);
    plait_pieces_release(remote);
}

static void small_transfers_from_many_threads_share_a_few_connections(void **state)
{
    struct pair *pair = OPEN_PAIR(.relays = 1, .settings = SETTINGS("channels=2"));
    drop(start_crew(64, write_counters, pair));
    /* A pause of the whole machine may cost a connection or two, but never one a transfer. */
    assert_in_range(relay_connections_accepted(pair->relays[0]), 1, 20);
}

struct churn {
    plait_agent *client;
    const char *address;
    atomic_size_t clients_left;
};

/* The target's regions are a window of consecutive numbers, each as long as its number. */
static void fetch_snapshots(void *context, size_t number)
{
    struct churn *churn = context;
    for (int round = 0; round < SCALED(8, 3); round++) {
        plait_peer *peer = NULL;
        EXPECT(plait_connect(churn->client, churn->address, patience_ms(), &peer) == PLAIT_OK);
        size_t count = 0;
        uint64_t first = 0;
        for (plait_region *region; !plait_peer_region_at(peer, count, &region); count++) {
            plait_region_info info = PLAIT_INIT(plait_region_info);
            EXPECT(plait_region_describe(region, &info) == PLAIT_OK);
            first = count ? first : info.size;
            EXPECT(info.size == first + count && strtoull(info.name, NULL, 10) == info.size);
            plait_region_close(region);
        }
        EXPECT(count == 8 || count == 9);
        plait_peer_close(peer);
    }
    churn->clients_left--;
}

static void clients_get_consistent_metadata_while_regions_come_and_go(void **state)
{
    struct buffer pool = allocate(PLAIT_MEMORY_HOST, 16 * MIB);
    plait_agent *target = START_AGENT(.listen = "127.0.0.1:0");
    struct churn churn = {START_AGENT(.settings = SETTINGS("log=off")), address_of(target), 32};
    plait_region *window[8] = {0};
    void *clients = NULL;
    for (size_t size = 1; churn.clients_left; size++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", size);
        plait_region *oldest = window[size % 8];
        window[size % 8] = REGISTER(target, slice(pool, 0, size), .name = name);
        if (oldest)
            drop(oldest);
        else if (size == 8)
            clients = start_crew(32, fetch_snapshots, &churn);
    }
    drop(clients);
}

enum {
    CALLERS = 8,
    SHARE_BYTES = MIB, /* of each buffer, for each caller */
};

/* One thread of the stress test. Its memory is its own; the agents and the peer are shared. */
struct caller {
    struct pair *pair;
    size_t offset;
    uint64_t random;
    plait_region *local, *served;
    plait_grant *grant;
    plait_transfer *transfer;
};

static void reregister(struct caller *caller, struct side *side, plait_region **region)
{
    plait_region_options options = PLAIT_INIT(plait_region_options, .memory = side->buffer.memory);
    plait_region_close(*region);
    EXPECT(!plait_register(side->agent, side->buffer.address + caller->offset, SHARE_BYTES,
                           &options, region));
}

static void settle(struct caller *caller)
{
    if (!caller->transfer)
        return;
    plait_status status = finish(caller->transfer);
    EXPECT(status == PLAIT_OK || status == PLAIT_ERR_CANCELLED || status == PLAIT_ERR_STALE ||
           status == PLAIT_ERR_TIMEOUT || status == PLAIT_ERR_UNCONFIRMED);
    plait_transfer_release(caller->transfer);
    caller->transfer = NULL;
}

/* Through a new grant, since a WRITE that ended unconfirmed may still land through the old one. */
static void post_at_random(struct caller *caller)
{
    plait_peer *peer = caller->pair->peer;
    uint64_t *random = &caller->random;
    settle(caller);
    plait_grant_revoke(caller->grant);
    struct bytes bytes;
    EXPECT(!plait_grant_create(&caller->served, 1, PLAIT_ACCESS_READ_WRITE, &caller->grant));
    EXPECT(!plait_grant_export(caller->grant, &bytes.at, &bytes.size));
    plait_region *granted = NULL;
    plait_status status = plait_peer_import(peer, bytes.at, bytes.size, &granted, &(size_t){1});
    plait_free(bytes.at);
    if (!status) {
        uint64_t size = random_below(random, SHARE_BYTES) >> random_below(random, 12);
        plait_pieces *local = expect_range(caller->local, 0, size);
        plait_pieces *remote = expect_range(granted, SHARE_BYTES - size, size);
        const plait_transfer_options *options =
            OPTIONS(.notification = size % 3 ? NULL : "", .timeout_ms = size % 5 == 0);
        status =
            (size % 2 ? plait_read : plait_write)(peer, local, remote, options, &caller->transfer);
        plait_pieces_release(local);
        plait_pieces_release(remote);
        plait_region_close(granted);
    }
    EXPECT(status == PLAIT_OK || status == PLAIT_ERR_STALE);
}

static void look_around(struct caller *caller)
{
    plait_notification *notification = NULL;
    EXPECT(plait_notification_take(caller->pair->b.agent, 0, &notification) >= PLAIT_OK);
    plait_notification_free(notification);
    plait_rail_info rail = PLAIT_INIT(plait_rail_info);
    plait_status status = plait_peer_rail(caller->pair->peer, 0, &rail);
    EXPECT(status == PLAIT_OK || status == PLAIT_ERR_STALE);
    EXPECT(strcmp(plait_peer_name(caller->pair->peer), "B") == 0);
    if (!caller->transfer)
        return;
    plait_transfer_info info = PLAIT_INIT(plait_transfer_info);
    EXPECT(!plait_transfer_describe(caller->transfer, &info) && info.placed_bytes <= info.bytes);
    EXPECT(!plait_transfer_fd(caller->transfer, &(int){0}));
}

static void call_at_random(void *context, size_t number)
{
    struct pair *pair = context;
    struct caller caller = {.pair = pair, .offset = number * SHARE_BYTES, .random = number};
    reregister(&caller, &pair->a, &caller.local);
    reregister(&caller, &pair->b, &caller.served);
    for (int call = 0; call < SCALED(1500, 400); call++) {
        uint64_t percent = random_below(&caller.random, 100);
        if (percent < 50)
            post_at_random(&caller);
        else if (percent < 75)
            look_around(&caller);
        else if (percent < 85)
            plait_transfer_cancel(caller.transfer);
        else if (percent < 91)
            reregister(&caller, &pair->a, &caller.local);
        else if (percent < 97)
            reregister(&caller, &pair->b, &caller.served);
        else {
            if (percent == 99)
                plait_peer_invalidate(pair->peer);
            EXPECT(plait_peer_refresh(pair->peer, patience_ms()) == PLAIT_OK);
        }
    }
    settle(&caller);
    plait_grant_revoke(caller.grant);
    plait_region_close(caller.local);
    plait_region_close(caller.served);
}

static void random_calls_from_many_threads_leave_the_agents_working(void **state)
{
    for (plait_memory memory = PLAIT_MEMORY_HOST; memory <= PLAIT_MEMORY_CUDA; memory++) {
        struct pair *pair =
            OPEN_PAIR(.size = CALLERS * SHARE_BYTES, .a_memory = memory, .b_memory = memory,
                      .settings = SETTINGS("channels=4", "idle_timeout=10ms", "staging=16M"));
        drop(start_crew(CALLERS, call_at_random, pair));
        pair->remote = named_region(pair->peer, "pool");
        FOR_EACH_OPERATION(op)
        pair_move(pair, op);
    }
}

static void fail_differently(void *context, size_t number)
{
    EXPECT(plait_parse_size("theirs", &(uint64_t){0}) && strstr(plait_last_error(), "theirs"));
}

static void each_thread_has_its_own_last_error(void **state)
{
    plait_status status = plait_parse_size("ours", &(uint64_t){0});
    drop(start_crew(1, fail_differently, NULL));
    assert_error(status, PLAIT_ERR_INVALID, "ours");
}

static void act_as_child(struct pair *pair, plait_transfer *transfer, size_t descriptors)
{
    plait_region *region = NULL;
    EXPECT(count_descriptors() == descriptors);
    EXPECT(plait_transfer_wait(transfer, PLAIT_FOREVER) == PLAIT_ERR_FORKED);
    EXPECT(plait_notify(pair->peer, "", 0, NULL) == PLAIT_ERR_FORKED);
    EXPECT(plait_peer_refresh(pair->peer, PLAIT_FOREVER) == PLAIT_ERR_FORKED);
    EXPECT(plait_register(pair->a.agent, &region, 1, NULL, &region) == PLAIT_ERR_FORKED);
    EXPECT(plait_notification_take(pair->b.agent, PLAIT_FOREVER, &(plait_notification *){0}) ==
           PLAIT_ERR_FORKED);
    plait_transfer_cancel(transfer);
    drop_newer_than(NULL);
    _exit(0);
}

static void a_forked_child_holds_nothing_and_harms_nothing(void **state)
{
    size_t descriptors = count_descriptors();
    struct pair *pair = OPEN_PAIR(.size = 16 * MIB);
    FOR_EACH_OPERATION(op)
    {
        plait_transfer *transfer = pair_start(pair, op, NULL);
        assert_ok(plait_transfer_fd(transfer, &(int){0}));
        assert_ok(plait_notification_fd(pair->b.agent, &(int){0}));
        pid_t child = fork();
        if (child == 0) {
            alarm(patience_ms() / 1000);
            act_as_child(pair, transfer, descriptors);
        }
        int status = -1;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        assert_arrives(pair, op, transfer);
    }
}

static void signal_handlers_and_the_callers_mask_are_left_alone(void **state)
{
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    sigset_t mask_before = {0}, mask_after = {0};
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    pthread_sigmask(SIG_BLOCK, NULL, &mask_before);
    pair_move(OPEN_PAIR(.size = MIB), WRITE);
    pthread_sigmask(SIG_BLOCK, NULL, &mask_after);
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, NULL, &after[number]);
        assert_true(after[number].sa_handler == before[number].sa_handler);
        assert_int_equal(sigismember(&mask_after, number), sigismember(&mask_before, number));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(small_transfers_from_many_threads_share_a_few_connections),
        TEST(clients_get_consistent_metadata_while_regions_come_and_go),
        TEST(random_calls_from_many_threads_leave_the_agents_working),
        TEST(each_thread_has_its_own_last_error),
        TEST(a_forked_child_holds_nothing_and_harms_nothing),
        TEST(signal_handlers_and_the_callers_mask_are_left_alone),
    };
    return RUN_TESTS(tests, argv);
}
