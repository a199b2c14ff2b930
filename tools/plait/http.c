#include "http.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TIMEOUT_S 5
#define MAX_REPLY_BYTES (256 * MIB)

static bool is_number(const char *text)
{
    return *text && strspn(text, "0123456789") == strlen(text);
}

static bool resolve(const char *address, const char *port, struct addrinfo **found)
{
    char copy[512];
    address += strspn(address, " ");
    address += strncmp(address, "http://", strlen("http://")) == 0 ? strlen("http://") : 0;
    snprintf(copy, sizeof copy, "%.*s", (int)strcspn(address, "/ "), address);
    const char *host = copy + (*copy == '[');
    char *bracket = strchr(copy, ']');
    char *colon = strchr(bracket ? bracket : copy, ':');
    if (is_number(copy)) {
        port = copy;
        host = "";
    } else if (colon && !strchr(colon + 1, ':')) {
        *colon = '\0';
        port = colon + 1;
    }
    if (bracket)
        *bracket = '\0';
    if (!is_number(port) || strtoull(port, NULL, 10) > UINT16_MAX)
        return fail("\"%s\" is not a port", port);
    int result = getaddrinfo(*host ? host : "127.0.0.1", port,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
    return result == 0 || fail("%s", gai_strerror(result));
}

static bool await(int fd, short event, uint64_t deadline_ns)
{
    uint64_t left_ms = (deadline_ns - min_u64(deadline_ns, now_ns())) / NS_PER_MS;
    return (left_ms && poll(&(struct pollfd){fd, event, 0}, 1, (int)left_ms) > 0) ||
           fail("no answer in %d s", TIMEOUT_S);
}

static bool send_request(int fd, const struct addrinfo *to, const char *path, uint64_t deadline_ns)
{
    char request[256];
    int size = snprintf(request, sizeof request, "GET %s HTTP/1.0\r\n\r\n", path);
    if (fd < 0 || (connect(fd, to->ai_addr, to->ai_addrlen) && errno != EINPROGRESS))
        return fail("%s", strerror(errno));
    return await(fd, POLLOUT, deadline_ns) &&
           (send(fd, request, (size_t)size, MSG_NOSIGNAL) == size || fail("%s", strerror(errno)));
}

static bool receive_reply(int fd, FILE *reply, uint64_t deadline_ns)
{
    for (uint64_t total = 0; total <= MAX_REPLY_BYTES;) {
        char part[64 * KIB];
        if (!await(fd, POLLIN, deadline_ns))
            return false;
        ssize_t size = recv(fd, part, sizeof part, 0);
        if (size <= 0)
            return size == 0 || fail("%s", strerror(errno));
        if (fwrite(part, (size_t)size, 1, reply) != 1)
            return fail("out of memory");
        total += (uint64_t)size;
    }
    return fail("the answer is longer than 256 MiB");
}

static bool keep_body(char *reply)
{
    static const char length_header[] = "\r\nContent-Length:";
    const char *body = strstr(reply, "\r\n\r\n");
    const char *status = strchr(reply, ' ');
    if (strncmp(reply, "HTTP/", strlen("HTTP/")) != 0 || !body || !status)
        return fail("the answer is not HTTP");
    if (strtol(status, NULL, 10) != 200)
        return fail("the answer is%.*s", (int)min_u64(strcspn(status, "\r"), 64), status);
    body += strlen("\r\n\r\n");
    const char *length = strcasestr(reply, length_header);
    if (length && length < body &&
        strtoull(length + strlen(length_header), NULL, 10) != strlen(body))
        return fail("the answer was cut short");
    memmove(reply, body, strlen(body) + 1);
    return true;
}

static bool get_from(const struct addrinfo *from, const char *path, char **body)
{
    uint64_t deadline_ns = now_ns() + TIMEOUT_S * NS_PER_S;
    size_t size = 0;
    FILE *reply = open_memstream(body, &size);
    if (!reply)
        return fail("out of memory");
    int fd = socket(from->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok = send_request(fd, from, path, deadline_ns) && receive_reply(fd, reply, deadline_ns);
    if (fd >= 0)
        close(fd);
    ok = (fclose(reply) == 0 || fail("out of memory")) && ok && keep_body(*body);
    if (!ok)
        free(*body);
    return ok;
}

bool http_get(const char *address, const char *default_port, const char *path, char **body)
{
    struct addrinfo *found = NULL;
    if (!resolve(address, default_port, &found))
        return false;
    bool ok = false;
    for (const struct addrinfo *at = found; at && !ok; at = at->ai_next)
        ok = get_from(at, path, body);
    freeaddrinfo(found);
    return ok;
}
