#include "fuzz/harness.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"
#include "channel/tcp/socket.h"

#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

void (*fuzz_on_connect)(int fd);
static _Atomic uint8_t random_byte;
static _Atomic uint64_t skipped_ns;
static const char *seed_directory;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
__typeof__(getaddrinfo) __real_getaddrinfo, __wrap_getaddrinfo;
__typeof__(clock_gettime) __real_clock_gettime, __wrap_clock_gettime;
__typeof__(futex_wait) __real_futex_wait, __wrap_futex_wait;
__typeof__(tcp_connect) __wrap_tcp_connect;
__typeof__(tcp_connect_channel) __wrap_tcp_connect_channel;
__typeof__(random_fill) __real_random_fill, __wrap_random_fill;
int __real___lsan_do_recoverable_leak_check(void), __wrap___lsan_do_recoverable_leak_check(void);

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, service, &numeric, found);
}

plait_status __wrap_tcp_connect(const struct route *route, int *fd, bool *bound,
                                struct error *error)
{
    (void)route, (void)error;
    CHECK(fuzz_on_connect);
    int ours;
    fuzz_socket_pair(fd, &ours);
    fuzz_on_connect(ours);
    *bound = false;
    return PLAIT_OK;
}

plait_status __wrap_tcp_connect_channel(const struct route *route, bool small_segments, int *fd,
                                        bool *bound, struct error *error)
{
    (void)small_segments;
    return __wrap_tcp_connect(route, fd, bound, error);
}

plait_status __wrap_random_fill(void *bytes, size_t size, struct error *error)
{
    if (!random_byte)
        return __real_random_fill(bytes, size, error);
    memset(bytes, random_byte, size);
    return PLAIT_OK;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = __real_clock_gettime(clock, time);
    uint64_t now_ns = (uint64_t)time->tv_sec * SECOND + (uint64_t)time->tv_nsec + skipped_ns;
    *time = (struct timespec){(time_t)(now_ns / SECOND), (long)(now_ns % SECOND)};
    return result;
}

/* The kernel's clock has not skipped. */
void __wrap_futex_wait(atomic_uint *word, unsigned expected, uint64_t deadline_ns)
{
    __real_futex_wait(word, expected, deadline_ns == NEVER ? NEVER : deadline_ns - skipped_ns);
}

/* libFuzzer looks while the agent's threads still close channels. A leak is there later too. */
int __wrap___lsan_do_recoverable_leak_check(void)
{
    if (!__real___lsan_do_recoverable_leak_check())
        return 0;
    sleep(2);
    return __real___lsan_do_recoverable_leak_check();
}
// NOLINTEND(bugprone-reserved-identifier)

void fuzz_skip_time(uint64_t duration_ns)
{
    skipped_ns += duration_ns;
}

void fuzz_set_random(uint8_t byte)
{
    random_byte = byte;
}

void fuzz_send_and_finish(int fd, const void *bytes, size_t size)
{
    CHECK(send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
    shutdown(fd, SHUT_WR);
}

void fuzz_socket_pair(int *library_end, int *our_end)
{
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    CHECK(!fcntl(ends[0], F_SETFL, O_NONBLOCK));
    *library_end = DESCRIPTOR_OPEN(ends[0]);
    *our_end = ends[1];
}

bool is_message(const char *text)
{
    char *copy = strdup(text);
    CHECK(copy);
    make_printable(copy);
    bool unchanged = strcmp(copy, text) == 0;
    free(copy);
    return *text && unchanged;
}

void fuzz_log(void *context, plait_log_level level, const char *line)
{
    (void)context, (void)level;
    CHECK(is_message(line));
}

plait_agent *fuzz_agent(bool with_plugin, bool plaintext)
{
    const char *backends = with_plugin ? "backends=nccl-net" : "backends=tcp";
    const char *encrypt = plaintext ? "encrypt=false" : "encrypt=true";
    const char *const settings[] = {
        "bind=127.0.0.1:0", "workers=1", "staging=16MiB", "peer_timeout=5s",
        "log=debug",        backends,    encrypt,         NULL};
    plait_agent_options options =
        PLAIT_INIT(plait_agent_options, .name = "fuzzed", .settings = settings, .log = fuzz_log);
    plait_agent *agent;
    CHECK(!plait_agent_create(&options, &agent));
    return agent;
}

void fuzz_seed(const void *bytes, size_t size)
{
    static unsigned count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%u", seed_directory, count++);
    FILE *file = fopen(path, "we");
    CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    fuzz_set_up();
    if ((seed_directory = getenv("FUZZ_SEED_DIR")))
        fuzz_make_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    fuzz_one(bytes, size);
    return 0;
}
