/* Transfers over UCX that are stopped, or whose peer is suspended or killed. */
#include "ucx_pair.h"

#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define SIZE (48 * MIB)
#define PEER_SEED 77

struct child {
    pid_t pid;
    int connection;
};

/* Writes its metadata to standard output, and lives until that is closed. */
static int be_the_peer(void)
{
    plait_agent *agent = START_AGENT(.name = "B", .settings = SETTINGS("backends=ucx", "log=off"));
    struct buffer buffer = allocate(PLAIT_MEMORY_HOST, SIZE);
    fill(slice(buffer, 0, MIB), PEER_SEED);
    REGISTER(agent, buffer, .name = "pool", .ucx = true);
    struct bytes metadata = metadata_of(agent);
    char ignored = 0;
    _exit(write(STDOUT_FILENO, metadata.at, metadata.size) < 0 || read(STDOUT_FILENO, &ignored, 1));
}

static void kill_child(void *argument)
{
    struct child *child = argument;
    kill(child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
    close(child->connection);
    free(child);
}

static struct child *start_child(struct bytes *metadata)
{
    int ends[2];
    posix_spawn_file_actions_t actions;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t pid = 0;
    char *arguments[] = {text("ucx_faults"), text("--peer"), NULL};
    assert_int_equal(posix_spawn(&pid, "/proc/self/exe", &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    struct child *child = own(malloc(sizeof *child), kill_child);
    *child = (struct child){pid, ends[0]};
    metadata->at = scratch(64 * KIB);
    metadata->size = (size_t)read(ends[0], metadata->at, 64 * KIB);
    return child;
}

static void suspend(const struct child *child)
{
    kill(child->pid, SIGSTOP);
    assert_int_equal(waitpid(child->pid, NULL, WUNTRACED), child->pid);
}

static void assert_peer_works(struct pair *pair)
{
    fill(slice(pair->a.buffer, 0, MIB), 1);
    assert_ok(finish(pair_post(pair, READ, 0, MIB, NULL)));
    assert_filled(slice(pair->a.buffer, 0, MIB), PEER_SEED);
}

/* B is another process, which has answered once and is now suspended. */
static struct pair *open_suspended(const char *setting, struct child **child)
{
    struct pair *pair = scratch(sizeof *pair);
    struct bytes metadata;
    pair->a = open_ucx_side("A", SETTINGS("backends=ucx", setting), PLAIT_MEMORY_HOST, SIZE);
    *child = start_child(&metadata);
    pair->peer = connect_with(pair->a.agent, metadata);
    pair->remote = named_region(pair->peer, "pool");
    assert_peer_works(pair);
    suspend(*child);
    return pair;
}

static plait_transfer *post_stuck(struct pair *pair, enum operation op, size_t size,
                                  const plait_transfer_options *options)
{
    plait_transfer *transfer = pair_post(pair, op, MIB, size, options);
    assert_error(plait_transfer_wait(transfer, 100), PLAIT_PENDING, NULL);
    return transfer;
}

/* A transfer that a loaded machine had not yet begun has nothing to confirm. */
static void assert_unconfirmed(plait_transfer *transfer, plait_status if_not_begun,
                               const char *cause)
{
    plait_status outcome = finish(transfer);
    assert_error(outcome, outcome == if_not_begun ? if_not_begun : PLAIT_ERR_UNCONFIRMED, cause);
}

static void nothing_succeeds_until_a_suspended_peer_resumes(void **state)
{
    struct child *child = NULL;
    struct pair *pair = open_suspended("peer_timeout=never", &child);
    plait_transfer *notification = notify(pair->peer, "hello", 5);
    plait_transfer *write = post_stuck(pair, WRITE, 8, NULL);
    assert_error(plait_transfer_wait(notification, 0), PLAIT_PENDING, NULL);
    kill(child->pid, SIGCONT);
    assert_ok(finish(write));
    assert_ok(finish(notification));
}

static void after_a_deadline_no_late_byte_arrives_and_the_peer_works_again(void **state)
{
    struct child *child = NULL;
    struct pair *pair = open_suspended("peer_timeout=never", &child);
    plait_transfer *read = pair_post(pair, READ, MIB, MIB, OPTIONS(.timeout_ms = 200));
    plait_transfer *write = pair_post(pair, WRITE, 2 * MIB, 40 * MIB, OPTIONS(.timeout_ms = 200));
    assert_error(finish(read), PLAIT_ERR_TIMEOUT, "deadline");
    assert_unconfirmed(write, PLAIT_ERR_TIMEOUT, "deadline");
    fill(slice(pair->a.buffer, MIB, MIB), 5);
    kill(child->pid, SIGCONT);
    assert_peer_works(pair);
    assert_filled(slice(pair->a.buffer, MIB, MIB), 5);
}

static void a_silent_peer_fails_its_transfers_and_delays_no_other(void **state)
{
    struct child *child = NULL;
    struct pair *pair = open_suspended("peer_timeout=1s", &child);
    struct side other = open_ucx_side("C", NULL, PLAIT_MEMORY_HOST, 8);
    plait_transfer *read = pair_post(pair, READ, MIB, 40 * MIB, NULL);
    plait_transfer *write = pair_post(pair, WRITE, 0, 8, NULL);
    assert_ok(finish(notify(connect_to(pair->a.agent, other.agent), "", 0)));
    assert_error(finish(read), PLAIT_ERR_UNREACHABLE, "silent");
    assert_unconfirmed(write, PLAIT_ERR_UNREACHABLE, "silent");
}

/* These fit in the socket, so UCX completes them although the peer reads nothing. */
static void a_trickle_of_notifications_does_not_hide_a_peers_silence(void **state)
{
    struct child *child = NULL;
    struct pair *pair = open_suspended("peer_timeout=1s", &child);
    plait_transfer *read = pair_post(pair, READ, MIB, MIB, NULL);
    for (int64_t left_ms = patience_ms(); plait_transfer_wait(read, 100) == PLAIT_PENDING;) {
        assert_true((left_ms -= 100) > 0);
        notify(pair->peer, "", 0);
    }
    assert_error(finish(read), PLAIT_ERR_UNREACHABLE, "silent");
}

static void a_peer_that_is_silent_from_the_start_is_sent_nothing(void **state)
{
    struct pair *pair = scratch(sizeof *pair);
    struct bytes metadata;
    pair->a =
        open_ucx_side("A", SETTINGS("backends=ucx", "peer_timeout=1s"), PLAIT_MEMORY_HOST, MIB);
    struct child *child = start_child(&metadata);
    suspend(child);
    pair->peer = connect_with(pair->a.agent, metadata);
    pair->remote = named_region(pair->peer, "pool");
    assert_error(finish(pair_post(pair, WRITE, 0, 8, NULL)), PLAIT_ERR_UNREACHABLE, "silent");
    kill(child->pid, SIGCONT);
    assert_peer_works(pair);
}

static void a_killed_peer_fails_its_transfers_and_its_successor_works(void **state)
{
    struct child *child = NULL;
    struct pair *pair = open_suspended("peer_timeout=never", &child);
    plait_transfer *read = post_stuck(pair, READ, MIB, NULL);
    plait_transfer *write = post_stuck(pair, WRITE, 40 * MIB, NULL);
    drop(child);
    assert_error(finish(read), PLAIT_ERR_UNREACHABLE, NULL);
    assert_unconfirmed(write, PLAIT_ERR_UNREACHABLE, NULL);
    assert_error(finish(pair_post(pair, READ, 0, 8, NULL)), PLAIT_ERR_UNREACHABLE, NULL);

    struct bytes metadata;
    start_child(&metadata);
    assert_ok(plait_peer_update(pair->peer, metadata.at, metadata.size));
    assert_error(plait_read(pair->peer, range_of(pair->a.region, 0, 8),
                            range_of(pair->remote, 0, 8), NULL, NULL),
                 PLAIT_ERR_STALE, "restarted");
    pair->remote = named_region(pair->peer, "pool");
    assert_peer_works(pair);
}

static void a_new_process_on_the_same_port_is_not_taken_for_the_old(void **state)
{
    struct pair *pair = scratch(sizeof *pair);
    struct bytes old_metadata;
    struct bytes new_metadata;
    pair->a = open_ucx_side("A", NULL, PLAIT_MEMORY_HOST, MIB);
    plait_agent *placeholder = START_AGENT(.name = "port");
    char port[8];
    snprintf(port, sizeof port, "%u", plait_agent_port(placeholder));
    drop(placeholder);
    setenv("UCX_TCP_PORT_RANGE", port, true);
    drop(start_child(&old_metadata));
    start_child(&new_metadata);
    unsetenv("UCX_TCP_PORT_RANGE");

    pair->peer = connect_with(pair->a.agent, old_metadata);
    pair->remote = named_region(pair->peer, "pool");
    FOR_EACH_OPERATION(op)
    assert_error(finish(pair_post(pair, op, 0, 8, NULL)), PLAIT_ERR_STALE, "another agent");
    assert_error(finish(notify(pair->peer, "", 0)), PLAIT_ERR_STALE, "another agent");
    drop(pair->peer);
    pair->peer = connect_with(pair->a.agent, old_metadata);
    plait_transfer *refused = notify(pair->peer, "", 0);
    assert_error(finish(refused), PLAIT_ERR_STALE, "another agent");
    assert_true(describe(refused).peer_gone);
    assert_ok(plait_peer_update(pair->peer, new_metadata.at, new_metadata.size));
    pair->remote = named_region(pair->peer, "pool");
    assert_peer_works(pair);
}

static void closing_anything_ends_a_transfer_with_a_suspended_peer(void **state)
{
    for (int what = 0; what < 3; what++) {
        struct child *child = NULL;
        struct pair *pair = open_suspended("peer_timeout=never", &child);
        plait_transfer *read = post_stuck(pair, READ, 40 * MIB, NULL);
        drop((void *[]){pair->a.region, pair->peer, pair->a.agent}[what]);
        assert_error(finish(read), what ? PLAIT_ERR_CANCELLED : PLAIT_ERR_STALE,
                     what < 2 ? "closed" : "destroyed");
    }
}

static void a_cancelled_transfer_is_over_and_spares_the_others(void **state)
{
    struct pair *pair = OPEN_UCX_PAIR(.size = 16 * MIB);
    pair_move(pair, WRITE);
    FOR_EACH_OPERATION(op)
    {
        struct buffer destination = slice(destination_of(pair, op)->buffer, 0, 8 * MIB);
        fill(slice(source_of(pair, op)->buffer, 8 * MIB, 8 * MIB), 3);
        plait_transfer *endless =
            post(op, pair->peer, run_of((plait_run){pair->a.region, 0, MIB, 0, 1 << 20}),
                 run_of((plait_run){pair->remote, 0, MIB, 0, 1 << 20}), NOTIFYING("never"));
        plait_transfer *other = pair_post(pair, op, 8 * MIB, 8 * MIB, NULL);
        assert_ok(finish(notify(pair->peer, "overtakes", 9)));
        assert_notified(pair->b.agent, "overtakes");
        plait_transfer_cancel(endless);
        assert_error(finish(endless), PLAIT_ERR_CANCELLED, NULL);
        fill(destination, 4);
        assert_ok(finish(other));
        assert_filled(slice(destination_of(pair, op)->buffer, 8 * MIB, 8 * MIB), 3);
        assert_filled(destination, 4);
        assert_not_notified(pair->b.agent);
    }
}

static void closing_one_direction_spares_the_other(void **state)
{
    struct pair *pair = OPEN_UCX_PAIR(.size = 8 * MIB);
    for (int round = 0; round < 5; round++) {
        plait_peer *back = connect_to(pair->b.agent, pair->a.agent);
        assert_ok(finish(notify(back, "", 0)));
        plait_transfer *transfer = pair_start(pair, WRITE, NULL);
        drop(back);
        assert_arrives(pair, WRITE, transfer);
    }
}

static void closed_peers_leave_no_growing_pile_of_connections(void **state)
{
    struct pair *pair = OPEN_UCX_PAIR();
    size_t after_first = 0;
    for (int round = 0; round < 20; round++) {
        plait_peer *again = connect_to(pair->a.agent, pair->b.agent);
        assert_ok(finish(notify(again, "", 0)));
        drop(again);
        after_first = round ? after_first : count_descriptors();
    }
    assert_eventually(count_descriptors() <= after_first + 4);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--peer") == 0)
        return be_the_peer();
    const struct CMUnitTest tests[] = {
        TEST(nothing_succeeds_until_a_suspended_peer_resumes),
        TEST(after_a_deadline_no_late_byte_arrives_and_the_peer_works_again),
        TEST(a_silent_peer_fails_its_transfers_and_delays_no_other),
        TEST(a_peer_that_is_silent_from_the_start_is_sent_nothing),
        TEST(a_trickle_of_notifications_does_not_hide_a_peers_silence),
        TEST(a_new_process_on_the_same_port_is_not_taken_for_the_old),
        TEST(a_killed_peer_fails_its_transfers_and_its_successor_works),
        TEST(closing_anything_ends_a_transfer_with_a_suspended_peer),
        TEST(a_cancelled_transfer_is_over_and_spares_the_others),
        TEST(closing_one_direction_spares_the_other),
        TEST(closed_peers_leave_no_growing_pile_of_connections),
    };
    /* On one host UCX would read a suspended process through the kernel. */
    setenv("UCX_TLS", "tcp", true);
    /* Its memory hooks take 0.4 s to install in each process, and TCP has no use for them. */
    setenv("UCX_MEM_EVENTS", "n", true);
    find_ucx();
    return RUN_TESTS(tests, argv);
}
