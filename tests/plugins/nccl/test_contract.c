/* What NCCL expects of a net plugin, with both ends in one process. */
#include "caller.h"
#include "support/crew.h"

#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

struct connection {
    struct caller *net;
    void *sender;
    void *receiver;
};

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char warnings[16 * KIB];

__attribute__((format(printf, 5, 6))) static void keep_warnings(int level, unsigned long subsystems,
                                                                const char *file, int line,
                                                                const char *format, ...)
{
    if (level != NCCL_LOG_WARN)
        return;
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&log_lock);
    size_t used = strlen(warnings);
    vsnprintf(warnings + used, sizeof warnings - used, format, values);
    pthread_mutex_unlock(&log_lock);
    va_end(values);
}

/* Whether `words` were in a warning since the last call. */
static bool warned(const char *words)
{
    pthread_mutex_lock(&log_lock);
    bool found = strstr(warnings, words);
    if (!found)
        print_message("the warnings: %s\n", warnings);
    *warnings = '\0';
    pthread_mutex_unlock(&log_lock);
    return found;
}

#define assert_success(call) assert_int_equal(call, NCCL_SUCCESS)

static void close_net(void *net)
{
    caller_close(net);
}

static struct caller *open_net(int version)
{
    struct caller *net = scratch(sizeof *net);
    assert_success(caller_open(net, NCCL_PLUGIN, version, keep_warnings));
    return own(net, close_net);
}

/* These three assert nothing, so that any thread may call them. */
static bool join(struct caller *from, struct caller *to, struct connection *connection)
{
    uint8_t handle[NCCL_HANDLE_SIZE];
    void *listener = NULL;
    void *offload = NULL;
    *connection = (struct connection){.net = from};
    if (caller_listen(to, 0, handle, &listener))
        return false;
    int64_t give_up_ms = now_ms() + patience_ms();
    for (; !connection->sender || !connection->receiver; usleep(100))
        if ((!connection->sender && caller_connect(from, 1, handle, &connection->sender)) ||
            (!connection->receiver && to->v8->accept(listener, &connection->receiver, &offload)) ||
            now_ms() > give_up_ms)
            return false;
    return !to->v8->close_listener(listener) && !offload;
}

/* The size that the request moved, minus the result if it failed, or INT_MIN if it never ended. */
static int outcome(const struct caller *net, void *request)
{
    int done = 0;
    int size = INT_MIN;
    for (int64_t give_up_ms = now_ms() + patience_ms(); now_ms() < give_up_ms; usleep(100)) {
        nccl_result result = net->v8->test(request, &done, &size);
        if (result || done)
            return result ? -(int)result : size;
    }
    return INT_MIN;
}

static bool carries(struct connection *connection, size_t size, size_t room)
{
    const struct caller *net = connection->net;
    uint8_t *sent = malloc(size + 1);
    uint8_t *got = calloc(1, room + 1);
    for (size_t i = 0; i < size; i++)
        sent[i] = (uint8_t)(1 + (i + size) % 251);
    void *send = NULL;
    void *receive = NULL;
    bool right = !caller_send(net, connection->sender, sent, size, NULL, &send) &&
                 !caller_receive(net, connection->receiver, got, room, NULL, &receive) &&
                 outcome(net, receive) == (int)size && outcome(net, send) == (int)size &&
                 memcmp(sent, got, size) == 0;
    for (size_t i = size; i <= room; i++)
        right &= got[i] == 0;
    free(sent);
    free(got);
    return right;
}

static void part(void *object)
{
    struct connection *connection = object;
    connection->net->v8->close_send(connection->sender);
    connection->net->v8->close_receive(connection->receiver);
}

static struct connection *connected(struct caller *net)
{
    struct connection *connection = scratch(sizeof *connection);
    assert_true(join(net, net, connection));
    return own(connection, part);
}

static void check_sizes(int version)
{
    struct connection *connection = connected(open_net(version));
    static const size_t sizes[] = {0, 1, 8, 32 * KIB + 1, 128 * KIB, 0, MIB, 5 * MIB + 3};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_true(carries(connection, sizes[i], sizes[i]));
        assert_true(carries(connection, sizes[i], 2 * sizes[i] + 100));
    }
}

static void a_receive_learns_the_size_of_an_equal_smaller_or_empty_message(void **state)
{
    check_sizes(11);
    check_sizes(12);
}

static void a_comm_holds_32_requests_which_match_in_order_and_start_untested(void **state)
{
    enum {
        ROOM = 256 * KIB
    };
    struct caller *net = open_net(NEWEST_VERSION);
    char *sent = scratch(NCCL_MAX_REQUESTS * ROOM);
    char *got = scratch(NCCL_MAX_REQUESTS * ROOM);
    struct connection *connection = connected(net);
    void *sends[NCCL_MAX_REQUESTS + 1];
    void *receives[NCCL_MAX_REQUESTS + 1];
    for (size_t i = 0; i < NCCL_MAX_REQUESTS; i++) {
        size_t size = i % 2 ? ROOM - i : i; /* so that small ones could overtake */
        memset(sent + i * ROOM, (int)i + 1, size);
        assert_success(
            caller_send(net, connection->sender, sent + i * ROOM, size, NULL, &sends[i]));
        assert_non_null(sends[i]);
    }
    for (size_t i = 0; i < NCCL_MAX_REQUESTS; i++) {
        assert_success(
            caller_receive(net, connection->receiver, got + i * ROOM, ROOM, NULL, &receives[i]));
        assert_non_null(receives[i]);
    }
    void **more = &receives[NCCL_MAX_REQUESTS];
    assert_success(caller_receive(net, connection->receiver, got, ROOM, NULL, more));
    assert_null(*more);
    assert_success(caller_send(net, connection->sender, sent, 1, NULL, more));
    assert_null(*more);

    for (size_t i = NCCL_MAX_REQUESTS; i-- > 0;)
        assert_int_equal(outcome(net, receives[i]), i % 2 ? ROOM - i : i);
    for (size_t i = 0; i < NCCL_MAX_REQUESTS; i++)
        assert_int_equal(outcome(net, sends[i]), i % 2 ? ROOM - i : i);
    assert_memory_equal(sent, got, NCCL_MAX_REQUESTS * ROOM);
    assert_true(carries(connection, 8, 8));
}

static void a_message_too_large_for_its_receive_is_an_error_and_overruns_nothing(void **state)
{
    struct caller *net = open_net(NEWEST_VERSION);
    char *got = scratch(16);
    struct connection *connection = connected(net);
    void *send = NULL;
    void *receive = NULL;
    assert_success(caller_receive(net, connection->receiver, got, 8, NULL, &receive));
    assert_success(caller_send(net, connection->sender, "0123456789abcde", 16, NULL, &send));
    assert_int_equal(outcome(net, receive), -NCCL_INVALID_USAGE);
    assert_true(warned("cannot receive"));
    assert_memory_equal(got + 8, (char[8]){0}, 8);
}

static void a_message_outlives_its_sender_and_later_receives_fail(void **state)
{
    struct caller *net = open_net(NEWEST_VERSION);
    uint8_t handle[NCCL_HANDLE_SIZE];
    void *listener = NULL;
    void *comm = NULL;
    void *request = NULL;
    assert_success(caller_listen(net, 0, handle, &listener));
    assert_success(net->v8->accept(listener, &comm, NULL));
    assert_null(comm);
    assert_eventually(!caller_connect(net, 0, handle, &comm) && comm);
    assert_success(caller_send(net, comm, "goodbye", 8, NULL, &request));
    assert_int_equal(outcome(net, request), 8);
    assert_success(net->v8->close_send(comm));

    char *got = scratch(8);
    assert_eventually(!net->v8->accept(listener, &comm, NULL) && comm);
    assert_success(caller_receive(net, comm, got, 8, NULL, &request));
    assert_int_equal(outcome(net, request), 8);
    assert_string_equal(got, "goodbye");
    nccl_result result = caller_receive(net, comm, got, 8, NULL, &request);
    assert_int_equal(result ? -(int)result : outcome(net, request), -NCCL_REMOTE_ERROR);
}

static void deregistered_memory_is_left_alone_though_the_comm_is_still_open(void **state)
{
    struct caller *net = open_net(NEWEST_VERSION);
    char *sent = scratch(8 * MIB);
    struct connection *connection = connected(net);
    void *receiver = connection->receiver;
    char *ring = mmap(NULL, 8 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *memory = NULL;
    void *other = NULL;
    void *request = NULL;
    void *send = NULL;
    assert_success(net->v8->register_memory(receiver, ring, 8 * MIB, NCCL_POINTER_HOST, &memory));
    assert_success(net->v8->register_memory(receiver, sent, 8, NCCL_POINTER_HOST, &other));

    assert_success(caller_receive(net, receiver, ring, 8 * MIB, memory, &request));
    assert_success(net->v8->deregister_memory(receiver, other));
    assert_success(caller_send(net, connection->sender, sent, 8, NULL, &send));
    assert_int_equal(outcome(net, request), 8);

    assert_success(caller_receive(net, receiver, ring, 8 * MIB, memory, &request));
    assert_success(net->v8->deregister_memory(receiver, memory));
    assert_int_equal(mprotect(ring, 8 * MIB, PROT_NONE), 0);
    nccl_result result = caller_send(net, connection->sender, sent, 8 * MIB, NULL, &send);
    assert_int_equal(result ? -(int)result : outcome(net, send), -NCCL_REMOTE_ERROR);
    assert_int_equal(caller_receive(net, receiver, sent, 8, NULL, &request), NCCL_INVALID_USAGE);
    munmap(ring, 8 * MIB);
}

static nccl_result connect_result(struct caller *net, void *handle)
{
    void *comm = NULL;
    nccl_result result = NCCL_SUCCESS;
    assert_eventually((result = caller_connect(net, 0, handle, &comm)) || comm);
    return result;
}

static void connecting_fails_for_a_closed_listener_or_a_damaged_handle(void **state)
{
    struct caller *net = open_net(NEWEST_VERSION);
    uint8_t handle[NCCL_HANDLE_SIZE];
    void *listener = NULL;
    assert_success(caller_listen(net, 0, handle, &listener));
    assert_success(net->v8->close_listener(listener));
    assert_int_equal(connect_result(net, handle), NCCL_REMOTE_ERROR);
    assert_true(warned("cannot connect"));
    memset(handle, 0, sizeof handle);
    assert_int_not_equal(connect_result(net, handle), NCCL_SUCCESS);
    assert_true(warned("cannot connect"));
}

static void what_the_properties_rule_out_is_refused(void **state)
{
    struct caller *net = open_net(NEWEST_VERSION);
    struct connection *connection = connected(net);
    struct nccl_properties_v12 properties;
    void *two[2] = {0};
    void *out = NULL;
    assert_success(net->v12->properties(0, &properties));
    assert_int_equal(
        caller_send(net, connection->sender, two, properties.max_p2p_bytes + 1, NULL, &out),
        NCCL_INVALID_ARGUMENT);
    assert_int_equal(net->v12->receive(connection->receiver, 2, two, (size_t[2]){0}, (int[2]){0},
                                       two, two, &out),
                     NCCL_INVALID_ARGUMENT);
    assert_int_equal(net->v12->register_memory(connection->sender, two, 8, 2, &out),
                     NCCL_INVALID_ARGUMENT);
    assert_int_equal(net->v12->properties(-1, &properties), NCCL_INVALID_ARGUMENT);
    assert_true(carries(connection, 8, 8));
}

static void a_peer_that_is_late_but_alive_is_awaited_past_the_timeout(void **state)
{
    enum {
        SIZE = 32 << 20
    }; /* too large to go before its receive */
    set_variable("PLAIT_PEER_TIMEOUT", "1s");
    set_variable("PLAIT_IDLE_TIMEOUT", "1s");
    struct caller *net = open_net(NEWEST_VERSION);
    char *sent = scratch(SIZE);
    char *got = scratch(SIZE + 8);
    struct connection *unsent = connected(net);
    struct connection *unreceived = connected(net);
    void *requests[4];
    assert_success(caller_receive(net, unsent->receiver, got + SIZE, 8, NULL, &requests[0]));
    assert_success(caller_send(net, unreceived->sender, sent, SIZE, NULL, &requests[1]));
    usleep(2500 * 1000);
    assert_success(caller_send(net, unsent->sender, sent, 8, NULL, &requests[2]));
    assert_success(caller_receive(net, unreceived->receiver, got, SIZE, NULL, &requests[3]));
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_int_equal(outcome(net, requests[i]), i % 2 ? SIZE : 8);
}

static void settings_choose_the_devices_which_come_in_pairs(void **state)
{
    set_variable("PLAIT_NCCL_CHANNELS", " 6\r\n");
    set_variable("PLAIT_NCCL_SPEED", "25000");
    struct caller *net = open_net(NEWEST_VERSION);
    int count = 0;
    assert_success(net->v12->devices(&count));
    assert_int_equal(count, 6);
    for (int i = 0; i < count; i++) {
        struct nccl_properties_v12 properties;
        assert_success(net->v12->properties(i, &properties));
        assert_string_equal(properties.name, text("plait%d", i));
        assert_int_equal(properties.guid, i / 2);
        assert_int_equal(properties.speed_mbps, 25000);
    }
}

static void a_bad_setting_fails_init_with_its_cause_and_leaves_nothing(void **state)
{
    static const char *const cases[][3] = {
        {"PLAIT_NCCL_CHANNELS", "33", "PLAIT_NCCL_CHANNELS must be a number from 2 to 32"},
        {"PLAIT_NCCL_SPEED", "%s\nfast", "not \"%s?fast\""},
        {"NCCL_SOCKET_IFNAME", "=nothing", "NCCL_SOCKET_IFNAME==nothing selects no interface"},
        {"PLAIT_RAILS", "nothing", "no interface \"nothing\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct caller net;
        void *variable = set_variable(cases[i][0], cases[i][1]);
        nccl_result result = caller_open(&net, NCCL_PLUGIN, NEWEST_VERSION, keep_warnings);
        drop(variable);
        caller_close(&net);
        assert_int_not_equal(result, NCCL_SUCCESS);
        assert_true(warned(cases[i][2]));
    }
}

static void communicators_share_an_agent_until_the_last_is_finalized(void **state)
{
    struct caller *first = open_net(12);
    size_t threads = count_plait_threads();
    struct caller *second = open_net(11);
    assert_int_equal(count_plait_threads(), threads);
    struct connection *connection = connected(second);
    drop(first);
    assert_true(carries(connection, MIB, MIB));
    drop(connection);
    drop(second);
    assert_eventually(count_plait_threads() == 0);
    assert_true(carries(connected(open_net(12)), MIB, MIB));
}

static void finalize_closes_what_an_aborted_communicator_left(void **state)
{
    struct caller *survivor = open_net(NEWEST_VERSION);
    char *got = scratch(8);
    struct caller *aborted = open_net(NEWEST_VERSION);
    struct connection connection;
    uint8_t handle[NCCL_HANDLE_SIZE];
    void *object = NULL;
    void *request = NULL;
    assert_true(join(aborted, survivor, &connection));
    assert_success(caller_receive(survivor, connection.receiver, got, 8, NULL, &request));
    assert_success(caller_listen(survivor, 0, handle, &object));
    assert_success(caller_connect(aborted, 0, handle, &object));
    assert_success(caller_listen(aborted, 0, handle, &object));
    drop(aborted);
    assert_int_equal(outcome(survivor, request), -NCCL_REMOTE_ERROR);
    assert_int_equal(connect_result(survivor, handle), NCCL_REMOTE_ERROR);
}

static void live_as_communicators(void *context, size_t number)
{
    for (int life = 0; life < 3; life++) {
        struct caller net;
        struct connection connections[16];
        EXPECT(!caller_open(&net, NCCL_PLUGIN, 11 + life % 2, keep_warnings));
        for (size_t i = 0; i < COUNT_OF(connections); i++)
            EXPECT(join(&net, &net, &connections[i]));
        for (size_t i = 0; i < COUNT_OF(connections); i++)
            EXPECT(carries(&connections[i], (size_t)8 << i, 256 * KIB));
        for (size_t i = 0; i < COUNT_OF(connections); i++)
            part(&connections[i]);
        caller_close(&net);
    }
}

static void communicators_come_and_go_on_many_threads(void **state)
{
    start_crew(8, live_as_communicators, NULL);
}

static void a_forked_child_gets_its_own_agent_and_spares_the_parents(void **state)
{
    struct caller *net = open_net(NEWEST_VERSION);
    struct connection *connection = connected(net);
    pid_t child = fork();
    if (child == 0) {
        EXPECT(!carries(connection, 8, 8));
#ifndef __SANITIZE_THREAD__ /* which cannot start threads after a fork */
        live_as_communicators(NULL, 0);
#endif
        caller_close(net);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_true(carries(connection, MIB, MIB));
}

/* Its agent stays, so it comes last. */
static void versions_with_no_finalize_work_again_after_unloading(void **state)
{
    size_t threads = 0;
    for (int version = OLDEST_VERSION; version <= 10; version++) {
        check_sizes(version);
        drop_newer_than(NULL);
        threads = threads ? threads : count_plait_threads();
        assert_int_equal(count_plait_threads(), threads);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_receive_learns_the_size_of_an_equal_smaller_or_empty_message),
        TEST(a_comm_holds_32_requests_which_match_in_order_and_start_untested),
        TEST(a_message_too_large_for_its_receive_is_an_error_and_overruns_nothing),
        TEST(a_message_outlives_its_sender_and_later_receives_fail),
        TEST(deregistered_memory_is_left_alone_though_the_comm_is_still_open),
        TEST(connecting_fails_for_a_closed_listener_or_a_damaged_handle),
        TEST(what_the_properties_rule_out_is_refused),
        TEST(a_peer_that_is_late_but_alive_is_awaited_past_the_timeout),
        TEST(settings_choose_the_devices_which_come_in_pairs),
        TEST(a_bad_setting_fails_init_with_its_cause_and_leaves_nothing),
        TEST(communicators_share_an_agent_until_the_last_is_finalized),
        TEST(finalize_closes_what_an_aborted_communicator_left),
        TEST(communicators_come_and_go_on_many_threads),
        TEST(a_forked_child_gets_its_own_agent_and_spares_the_parents),
        cmocka_unit_test_setup(versions_with_no_finalize_work_again_after_unloading, begin_test),
    };
    return RUN_TESTS(tests, argv);
}
