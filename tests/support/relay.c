#include "relay.h"

#include "sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>

enum {
    MAX_CONNECTIONS = 128,
    FLOW_BYTES = 256 * KIB,
    BURST_MS = 20,
};

/* One direction of a connection. It reads again only when it has passed everything on. */
struct flow {
    int from;
    bool ended;
    size_t size, sent;
    int64_t read_ms, paced_ms;
    uint8_t bytes[FLOW_BYTES];
};

struct relay {
    pthread_t thread;
    int listener;
    char address[24];

    pthread_mutex_t lock; /* guards the rest, and is held for each of the thread's rounds */
    bool stopping, resetting;
    uint16_t target_port;
    struct relay_faults faults;
    uint64_t accepted;
    size_t count;
    struct flow *connections[MAX_CONNECTIONS]; /* two flows each */
};

static void end_connection(struct relay *relay, size_t index, bool reset)
{
    struct flow *flows = relay->connections[index];
    for (int i = 0; i < 2; i++) {
        struct linger linger = {.l_onoff = reset};
        setsockopt(flows[i].from, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
        close(flows[i].from);
    }
    free(flows);
    relay->connections[index] = relay->connections[--relay->count];
}

static void accept_connections(struct relay *relay)
{
    for (int fd; relay->count < MAX_CONNECTIONS &&
                 (fd = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        struct flow *flows = calloc(2, sizeof *flows);
        if (!flows)
            abort();
        flows[0].from = fd;
        flows[1].from = dial(relay->target_port);
        for (int i = 0; i < 2; i++)
            setsockopt(flows[i].from, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        relay->accepted++;
        relay->connections[relay->count++] = flows;
        if (flows[1].from < 0)
            end_connection(relay, relay->count - 1, true);
    }
}

static void take_in(struct flow *flow)
{
    if (flow->ended || flow->sent < flow->size)
        return;
    ssize_t size = recv(flow->from, flow->bytes, sizeof flow->bytes, MSG_DONTWAIT);
    flow->ended = size == 0 || (size < 0 && errno != EAGAIN);
    flow->size = size > 0 ? size : 0;
    flow->sent = 0;
    flow->read_ms = now_ms();
}

/* False once the connection is over. */
static bool pass_on(struct flow *flow, int to, const struct relay_faults *faults)
{
    int64_t now = now_ms();
    if (faults->blackhole || now < flow->read_ms + faults->delay_ms)
        return true;
    size_t size = flow->size - flow->sent;
    if (size && faults->bytes_per_s) {
        int64_t earned_ms = now - flow->paced_ms < BURST_MS ? now - flow->paced_ms : BURST_MS;
        size_t allowed = faults->bytes_per_s * earned_ms / 1000;
        size = size < allowed ? size : allowed;
        flow->paced_ms = now;
    }
    ssize_t sent = size ? send(to, flow->bytes + flow->sent, size, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    flow->sent += sent > 0 ? sent : 0;
    return !flow->ended && (sent >= 0 || errno == EAGAIN);
}

/* Returns the number of descriptors worth waiting for. */
static nfds_t run_round(struct relay *relay, struct pollfd *waits)
{
    nfds_t count = 0;
    accept_connections(relay);
    for (size_t i = relay->count; i--;) {
        struct flow *flows = relay->connections[i];
        bool open = !relay->resetting && !relay->stopping;
        for (int side = 0; side < 2 && open; side++) {
            take_in(&flows[side]);
            open = pass_on(&flows[side], flows[!side].from, &relay->faults);
            if (!flows[side].ended && flows[side].sent == flows[side].size)
                waits[count++] = (struct pollfd){.fd = flows[side].from, .events = POLLIN};
        }
        if (!open)
            end_connection(relay, i, relay->resetting);
    }
    relay->resetting = false;
    return count;
}

/* A round each millisecond, at the least, serves in place of timers and of waiting for room. */
static void *run_relay(void *argument)
{
    struct relay *relay = argument;
    for (bool stopping = false; !stopping;) {
        struct pollfd waits[2 * MAX_CONNECTIONS];
        pthread_mutex_lock(&relay->lock);
        nfds_t count = run_round(relay, waits);
        stopping = relay->stopping;
        pthread_mutex_unlock(&relay->lock);
        poll(waits, count, 1);
    }
    return NULL;
}

#define LOCKED(relay, statement)                                                                   \
    (pthread_mutex_lock(&(relay)->lock), (statement), pthread_mutex_unlock(&(relay)->lock))

static void close_relay(void *thing)
{
    struct relay *relay = thing;
    LOCKED(relay, relay->stopping = true);
    pthread_join(relay->thread, NULL);
    close(relay->listener);
}

struct relay *relay_open(void)
{
    struct relay *relay = scratch(sizeof *relay);
    uint16_t port = 0;
    relay->listener = bind_free_port(&port);
    setsockopt(relay->listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    snprintf(relay->address, sizeof relay->address, "127.0.0.1:%u", port);
    pthread_mutex_init(&relay->lock, NULL);
    assert_int_equal(pthread_create(&relay->thread, NULL, run_relay, relay), 0);
    return own(relay, close_relay);
}

void relay_forward_to(struct relay *relay, uint16_t port)
{
    LOCKED(relay, relay->target_port = port);
    RELAY_SET(relay, .closed = false);
}

const char *relay_address(const struct relay *relay)
{
    return relay->address;
}

void relay_set(struct relay *relay, struct relay_faults faults)
{
    LOCKED(relay, relay->faults = faults);
    if (faults.closed)
        shutdown(relay->listener, SHUT_RD);
    else
        assert_int_equal(listen(relay->listener, MAX_CONNECTIONS), 0);
}

static bool is_resetting(struct relay *relay)
{
    bool resetting = false;
    LOCKED(relay, resetting = relay->resetting);
    return resetting;
}

void relay_reset(struct relay *relay)
{
    LOCKED(relay, relay->resetting = true);
    assert_eventually(!is_resetting(relay));
}

uint64_t relay_connections_accepted(struct relay *relay)
{
    uint64_t accepted = 0;
    LOCKED(relay, accepted = relay->accepted);
    return accepted;
}

uint64_t relay_bytes_held(struct relay *relay)
{
    uint64_t held = 0;
    pthread_mutex_lock(&relay->lock);
    for (size_t i = 0; i < relay->count; i++)
        for (int side = 0; side < 2; side++)
            held += relay->connections[i][side].size - relay->connections[i][side].sent;
    pthread_mutex_unlock(&relay->lock);
    return held;
}
