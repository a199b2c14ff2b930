/* Host names, when the name server is slow. */
#include "peers.h"
#include "support/crew.h"

#include <dlfcn.h>
#include <netdb.h>
#include <semaphore.h>
#include <stdatomic.h>

#define STALLED_HOST "stalled.invalid"

static sem_t name_server;
static atomic_uint questions;

/* Stands in for a name server that places one host on loopback, once `name_server` is dropped. */
PLAIT_API int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                          struct addrinfo **pai)
{
    if (name && strcmp(name, STALLED_HOST) == 0) {
        questions++;
        sem_wait(&name_server);
        sem_post(&name_server);
        name = "127.0.0.1";
    }
    return ((__typeof__(&getaddrinfo))dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, req, pai);
}

static void answer(void *semaphore)
{
    sem_post(semaphore);
}

static void stall(void)
{
    questions = 0;
    sem_init(&name_server, 0, 0);
    own(&name_server, answer);
}

static plait_status connect_briefly(plait_agent *agent, const char *address)
{
    return plait_connect(agent, address, 20, &(plait_peer *){NULL});
}

static void calls_end_at_their_timeouts_and_share_one_question(void **state)
{
    stall();
    plait_agent *a = START_AGENT(.settings = SETTINGS("secret="));
    assert_error(connect_briefly(a, STALLED_HOST), PLAIT_ERR_UNREACHABLE, "name server");
    assert_error(connect_briefly(a, "nixl://" STALLED_HOST), PLAIT_ERR_UNREACHABLE, "name server");
    assert_error(plait_agent_publish(a, "nixl://" STALLED_HOST, 20), PLAIT_ERR_UNREACHABLE,
                 "name server");
    assert_eventually(questions == 1);
    drop(a);
}

static void answer_when_asked(void *context, size_t number)
{
    while (!questions)
        usleep(1000);
    sem_post(&name_server);
}

static void a_late_answer_is_used(void **state)
{
    stall();
    plait_agent *a = START_AGENT(.name = "a");
    plait_agent *b = START_AGENT(.name = "b", .listen = "127.0.0.1:0");
    start_crew(1, answer_when_asked, NULL);
    assert_reaches(connect_by_address(a, text(STALLED_HOST "%s", strchr(address_of(b), ':'))), b);
}

static void etcds_name_holds_up_neither_calls_nor_destruction(void **state)
{
    if (!HAS_ETCD_MODULE)
        skip();
    size_t descriptors = count_descriptors();
    stall();
    plait_agent *a = START_AGENT(.name = "a", .settings = SETTINGS("etcd=" STALLED_HOST));
    assert_error(connect_briefly(a, "name://b"), PLAIT_ERR_UNREACHABLE, "no answer in time");
    assert_error(plait_agent_publish(a, "etcd", 20), PLAIT_ERR_UNREACHABLE, "no answer in time");
    drop(a);
    drop(&name_server);
    assert_eventually(count_descriptors() <= descriptors);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(calls_end_at_their_timeouts_and_share_one_question),
        TEST(a_late_answer_is_used),
        TEST(etcds_name_holds_up_neither_calls_nor_destruction),
    };
    return RUN_TESTS(tests, argv);
}
