#include "sockets.h"

#include <netinet/in.h>
#include <poll.h>

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

int dial(uint16_t port)
{
    struct sockaddr_in address = loopback(port);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    close(fd);
    return -1;
}

static int bind_port(uint16_t *port)
{
    struct sockaddr_in address = loopback(*port);
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(fd, (struct sockaddr *)&address, size) != 0) {
        close(fd);
        return -1;
    }
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    *port = ntohs(address.sin_port);
    return fd;
}

/* A socket keeps its port when it stops listening only if it asked for it by number. */
int bind_free_port(uint16_t *port)
{
    int fd = -1;
    for (int tries = 0; fd < 0 && tries < 10; tries++) {
        *port = 0;
        close(bind_port(port));
        fd = bind_port(port);
    }
    assert_true(fd >= 0);
    return fd;
}

static void close_descriptor(void *fd)
{
    close(*(int *)fd);
}

int *own_descriptor(int fd)
{
    assert_true(fd >= 0);
    int *held = scratch(sizeof *held);
    *held = fd;
    return own(held, close_descriptor);
}

bool is_readable(int fd, int64_t timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)timeout_ms) == 1;
}
