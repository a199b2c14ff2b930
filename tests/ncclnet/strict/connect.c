/* Devices, listeners and comms. */
#include "internal.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ACCEPT_TRIES = 4
};

/* As with TCPX, the caller's copy holds the state of its connect. */
struct handle {
    struct sockaddr_in address;
    char unused[80 - sizeof(struct sockaddr_in)];
    struct comm *connecting;
    bool spent;
};

struct listener {
    int fd, tries;
    bool spent;
};

struct strict_state strict_state;
logger_fn *logger;
struct device devices[MOST_DEVICES];
static int device_count;

void die(const char *misuse)
{
    fprintf(stderr, "strict plugin: %s\n", misuse);
    abort();
}

bool fault_strikes(enum strict_fault fault)
{
    return atomic_compare_exchange_strong(&strict_state.fault, &fault, NO_FAULT);
}

static void add_device(const struct ifaddrs *interfaces, const char *name)
{
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        if (at->ifa_addr && at->ifa_addr->sa_family == AF_INET && !strcmp(at->ifa_name, name)) {
            snprintf(devices[device_count].name, sizeof devices->name, "%s", name);
            devices[device_count++].address = ((struct sockaddr_in *)at->ifa_addr)->sin_addr;
            return;
        }
    }
    WARN("there is no NIC %s", name);
}

int strict_init(logger_fn *log)
{
    REQUIRE(!logger, "a second init");
    REQUIRE(!unpacks || getenv("NCCL_DYNAMIC_CHUNK_SIZE"), "init without a chunk size");
    logger = log;
    const char *fault = getenv("STRICT_FAULT");
    strict_state.fault = fault ? (enum strict_fault)strtol(fault, NULL, 10) : NO_FAULT;
    while (strict_state.fault == INIT_STALLS)
        usleep(1000);
    if (strict_state.fault == INIT_FAILS) {
        WARN("no receive manager answers");
        return INTERNAL_ERROR;
    }
    char names[128];
    const char *wanted = getenv("STRICT_DEVICES");
    snprintf(names, sizeof names, "%s", wanted ? wanted : "lo");
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces))
        return SYSTEM_ERROR;
    for (char *rest = names; rest && device_count < MOST_DEVICES;)
        add_device(interfaces, strsep(&rest, ","));
    freeifaddrs(interfaces);
    logger(3, 1, __FILE__, __LINE__, "started with %d devices", device_count);
    return SUCCESS;
}

int strict_devices(int *count)
{
    *count = device_count;
    return SUCCESS;
}

static int open_socket(int device)
{
    REQUIRE(device >= 0 && device < device_count, "no such device");
    strict_state.devices_used |= 1 << device;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = devices[device].address};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    REQUIRE(fd >= 0 && !bind(fd, (struct sockaddr *)&address, sizeof address), "no socket is left");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

static void block_during(enum strict_fault fault)
{
    REQUIRE(!strict_state.blocked_calls++ || !unpacks, "two of TCPX's calls set up at once");
    while (strict_state.fault == fault)
        usleep(1000);
    strict_state.blocked_calls--;
}

int strict_listen(int device, void *opaque, void **made)
{
    struct handle *handle = opaque;
    block_during(LISTEN_BLOCKS);
    struct listener *listener = calloc(1, sizeof *listener);
    listener->fd = open_socket(device);
    *handle = (struct handle){0};
    listen(listener->fd, 1);
    getsockname(listener->fd, (struct sockaddr *)&handle->address,
                &(socklen_t){sizeof handle->address});
    strict_state.listeners++;
    *made = listener;
    return SUCCESS;
}

static struct comm *new_comm(int fd, bool sends, struct device_handle *handle)
{
    struct comm *comm = calloc(1, sizeof *comm);
    comm->fd = fd;
    comm->sends = sends;
    comm->gpu = unpacks ? gpu_open(handle) : NULL;
    strict_state.comms++;
    return comm;
}

int strict_connect(int device, void *opaque, void **comm)
{
    struct handle *handle = opaque;
    REQUIRE(!handle->spent, "a handle was used again");
    *comm = NULL;
    if (!handle->connecting) {
        handle->connecting = new_comm(open_socket(device), true, NULL);
        (void)connect(handle->connecting->fd, (struct sockaddr *)&handle->address,
                      sizeof handle->address);
        return SUCCESS;
    }
    struct pollfd state = {handle->connecting->fd, POLLOUT, 0};
    if (poll(&state, 1, 0) <= 0)
        return SUCCESS;
    handle->spent = true;
    if (state.revents & (POLLERR | POLLHUP) || strict_state.fault == CONNECT_FAILS) {
        WARN("the connection was refused");
        strict_close(handle->connecting);
        return SYSTEM_ERROR;
    }
    *comm = handle->connecting;
    return SUCCESS;
}

int strict_accept(void *opaque, void **comm, struct device_handle **handle)
{
    struct listener *listener = opaque;
    REQUIRE(!listener->spent, "a second accept on one listener");
    REQUIRE(!unpacks || (handle && *handle && (uintptr_t)*handle % 16 == 0),
            "accept without an aligned device handle");
    *comm = NULL;
    block_during(ACCEPT_BLOCKS);
    if (++listener->tries < ACCEPT_TRIES || strict_state.fault == ACCEPT_STALLS)
        return SUCCESS;
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno == EAGAIN)
        return SUCCESS;
    listener->spent = true;
    if (fd < 0)
        return SYSTEM_ERROR;
    *comm = new_comm(fd, false, unpacks ? *handle : NULL);
    return SUCCESS;
}

int strict_close(void *opaque)
{
    struct comm *comm = opaque;
    REQUIRE(!comm->in_use, "a comm was closed while another thread used it");
    REQUIRE(!comm->registrations, "a comm was closed with memory registered");
    REQUIRE(comm->freed == comm->done, "a comm was closed with receives not consumed");
    if (comm->sends)
        strict_state.sends_open -= (long)(comm->posted - comm->done);
    close(comm->fd);
    gpu_close(comm->gpu);
    free(comm);
    strict_state.comms--;
    return SUCCESS;
}

int strict_close_listener(void *opaque)
{
    struct listener *listener = opaque;
    REQUIRE(!unpacks || !listener->tries || listener->spent,
            "a listener was closed while TCPX's thread would still use it");
    close(listener->fd);
    free(listener);
    strict_state.listeners--;
    return SUCCESS;
}
