/* Threads that open, use and end streams at random, while their connections are reset. Each buffer
 * is freed as soon as its transfer has ended, so a sanitizer sees any later touch.
 * TEST_SEED changes the choices. */
#include "support/crew.h"
#include "support/pair.h"

#include <stdatomic.h>

enum {
    THREADS = 4,
    SESSIONS = SCALED(40, 12),
    MESSAGES = 12,
    LARGEST = 600 * 1024,
    RESET_EVERY_US = 40000
};

enum mishap {
    CANCEL_A_SEND,
    CANCEL_A_RECEIVE,
    CLOSE_THE_SENDER,
    CLOSE_THE_RECEIVER,
    NONE, /* and above */
    MISHAP_CHOICES = 2 * NONE
};

struct stress {
    struct pair *pair;
    uint64_t seed;
    atomic_size_t threads_done, messages_checked;
};

struct end {
    plait_stream *stream;
    size_t posted;
    plait_transfer *transfers[MESSAGES];
    uint8_t *buffers[MESSAGES];
};

struct session {
    struct stress *stress;
    struct end from, to;
    size_t sizes[MESSAGES];
    uint64_t contents;
    bool disturbed;
};

static void post_next(struct session *session, struct end *end)
{
    if (!end->stream || end->posted == MESSAGES)
        return;
    size_t i = end->posted;
    size_t size = session->sizes[i];
    uint8_t *buffer = malloc(size + 1);
    if (end == &session->from)
        pattern(buffer, size, session->contents + i);
    plait_status status = end == &session->from
                              ? plait_send(end->stream, buffer, size, &end->transfers[i])
                              : plait_receive(end->stream, buffer, size + 1, &end->transfers[i]);
    EXPECT(!status || session->disturbed);
    if (status)
        free(buffer);
    else
        end->buffers[end->posted++] = buffer;
}

static void check_message(struct session *session, size_t i)
{
    plait_transfer_info info = PLAIT_INIT(plait_transfer_info);
    EXPECT(!plait_transfer_describe(session->to.transfers[i], &info));
    EXPECT(info.bytes == session->sizes[i]);
    uint8_t *wanted = malloc(info.bytes + 1);
    pattern(wanted, info.bytes, session->contents + i);
    EXPECT(memcmp(wanted, session->to.buffers[i], info.bytes) == 0);
    free(wanted);
    session->stress->messages_checked++;
}

/* True when none is left. */
static bool reap(struct session *session, struct end *end, int64_t timeout_ms)
{
    bool all = true;
    for (size_t i = 0; i < end->posted; i++) {
        if (!end->transfers[i])
            continue;
        plait_status status = plait_transfer_wait(end->transfers[i], timeout_ms);
        all &= status != PLAIT_PENDING;
        if (status == PLAIT_PENDING)
            continue;
        EXPECT(!status || session->disturbed);
        if (!status && end == &session->to)
            check_message(session, i);
        free(end->buffers[i]);
        plait_transfer_release(end->transfers[i]);
        end->transfers[i] = NULL;
    }
    return all;
}

static void close_end(struct session *session, struct end *end)
{
    plait_stream_close(end->stream);
    end->stream = NULL;
    EXPECT(reap(session, end, 0));
}

static void disturb(struct session *session, enum mishap mishap)
{
    session->disturbed = true;
    bool sender = mishap == CANCEL_A_SEND || mishap == CLOSE_THE_SENDER;
    struct end *end = sender ? &session->from : &session->to;
    if (mishap >= CLOSE_THE_SENDER)
        close_end(session, end);
    else if (end->posted)
        plait_transfer_cancel(end->transfers[end->posted - 1]);
}

static void open_session(struct session *session, struct stress *stress, uint64_t *random)
{
    *session = (struct session){.stress = stress, .contents = random_next(random)};
    for (size_t i = 0; i < MESSAGES; i++)
        session->sizes[i] = random_below(random, (LARGEST >> random_below(random, 3) * 8) + 1);
    plait_agent *agents[] = {stress->pair->a.agent, stress->pair->b.agent};
    size_t receiver = random_below(random, 2);
    uint8_t address[PLAIT_ADDRESS_SIZE];
    EXPECT(!plait_stream_listen(agents[receiver], address, &session->to.stream));
    EXPECT(!plait_stream_connect(agents[!receiver], address, &session->from.stream));
}

static void run_session(struct stress *stress, uint64_t *random)
{
    struct session session;
    open_session(&session, stress, random);
    enum mishap mishap = random_below(random, MISHAP_CHOICES);
    size_t mishap_step = random_below(random, 2 * (size_t)MESSAGES);
    for (size_t step = 0; step < 2 * (size_t)MESSAGES; step++) {
        post_next(&session, random_below(random, 2) ? &session.from : &session.to);
        if (step == mishap_step && mishap < NONE)
            disturb(&session, mishap);
        bool linger = !random_below(random, 16);
        reap(&session, &session.from, linger);
        reap(&session, &session.to, 0);
    }
    for (size_t i = 0; i < MESSAGES; i++) {
        post_next(&session, &session.from);
        post_next(&session, &session.to);
    }
    EXPECT(reap(&session, &session.to, patience_ms()));
    if (random_below(random, 2))
        close_end(&session, &session.to);
    EXPECT(reap(&session, &session.from, patience_ms()));
    close_end(&session, &session.from);
    close_end(&session, &session.to);
}

static void run_sessions(void *context, size_t number)
{
    struct stress *stress = context;
    uint64_t random = stress->seed * THREADS + number;
    for (size_t i = 0; i < SESSIONS; i++)
        run_session(stress, &random);
    stress->threads_done++;
}

static void every_transfer_ends_and_only_a_disturbed_stream_fails(void **state)
{
    struct stress *stress = scratch(sizeof *stress);
    stress->seed = test_seed();
    stress->pair = OPEN_PAIR(.relays = 2, .settings = SETTINGS("stream_ahead=512K"));
    void *crew = start_crew(THREADS, run_sessions, stress);
    uint64_t random = stress->seed;
    /* Resets keep step with progress, or on a slow machine they would leave no time for any. */
    for (size_t checked = 0; stress->threads_done < THREADS; usleep(RESET_EVERY_US)) {
        if (stress->messages_checked < checked + 2 * (size_t)MESSAGES)
            continue;
        checked = stress->messages_checked;
        relay_reset(stress->pair->relays[random_below(&random, 2)]);
    }
    drop(crew);
    assert_true(stress->messages_checked > (size_t)THREADS * SESSIONS);
}

static void finish_doomed(void *context, size_t number)
{
    struct session *session = (struct session *)context + number;
    session->disturbed = true;
    for (size_t i = 0; i < MESSAGES; i++) {
        post_next(session, &session->from);
        post_next(session, &session->to);
    }
    if (number % 2)
        EXPECT(reap(session, &session->from, patience_ms()));
    close_end(session, &session->from);
    close_end(session, &session->to);
}

static void an_agent_can_be_destroyed_while_its_streams_are_used_and_closed(void **state)
{
    uint64_t random = test_seed();
    for (size_t round = 0; round < SESSIONS / 4; round++) {
        struct stress *stress = scratch(sizeof *stress);
        stress->pair = OPEN_PAIR(.settings = SETTINGS("stream_ahead=512K"));
        struct session *sessions = scratch(THREADS * sizeof *sessions);
        for (size_t i = 0; i < THREADS; i++)
            open_session(&sessions[i], stress, &random);
        start_crew(THREADS, finish_doomed, sessions);
        usleep((useconds_t)random_below(&random, 10000));
        drop(stress->pair->a.agent);
        drop_newer_than(NULL);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(every_transfer_ends_and_only_a_disturbed_stream_fails),
        TEST(an_agent_can_be_destroyed_while_its_streams_are_used_and_closed),
    };
    return RUN_TESTS(tests, argv);
}
