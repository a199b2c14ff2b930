#include "base/address.h"

#include "base/parse.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};

bool address_is_ipv4(const struct address *address)
{
    return memcmp(address->ip, ipv4_prefix, sizeof ipv4_prefix) == 0;
}

bool address_is_any(const struct address *address)
{
    static const uint8_t zeros[16];
    size_t start = address_is_ipv4(address) ? sizeof ipv4_prefix : 0;
    return memcmp(address->ip + start, zeros, sizeof zeros - start) == 0;
}

bool address_is_loopback(const struct address *address)
{
    if (address_is_ipv4(address))
        return address->ip[12] == 127;
    return memcmp(address->ip, &in6addr_loopback, sizeof address->ip) == 0;
}

bool address_is_link_local(const struct address *address)
{
    if (address_is_ipv4(address))
        return address->ip[12] == 169 && address->ip[13] == 254;
    return address->ip[0] == 0xfe && (address->ip[1] & 0xc0) == 0x80;
}

bool address_same_ip(const struct address *a, const struct address *b)
{
    return memcmp(a->ip, b->ip, sizeof a->ip) == 0;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return address_same_ip(a, b) && a->port == b->port;
}

bool address_same_subnet(const struct address *a, const struct address *b, unsigned prefix_bits)
{
    unsigned whole = prefix_bits / 8;
    unsigned rest = prefix_bits % 8;
    return memcmp(a->ip, b->ip, whole) == 0 &&
           (!rest || (a->ip[whole] ^ b->ip[whole]) >> (8 - rest) == 0);
}

struct address address_loopback(bool ipv4, uint16_t port)
{
    struct address address = {.ip[15] = 1, .port = port};
    if (ipv4) {
        memcpy(address.ip, ipv4_prefix, sizeof ipv4_prefix);
        address.ip[12] = 127;
    }
    return address;
}

bool address_from_socket(struct address *address, const struct sockaddr *socket_address)
{
    if (socket_address->sa_family == AF_INET) {
        struct sockaddr_in ipv4;
        memcpy(&ipv4, socket_address, sizeof ipv4);
        memcpy(address->ip, ipv4_prefix, sizeof ipv4_prefix);
        memcpy(address->ip + sizeof ipv4_prefix, &ipv4.sin_addr, sizeof ipv4.sin_addr);
        address->port = ntohs(ipv4.sin_port);
        return true;
    }
    if (socket_address->sa_family != AF_INET6)
        return false;
    struct sockaddr_in6 ipv6;
    memcpy(&ipv6, socket_address, sizeof ipv6);
    memcpy(address->ip, &ipv6.sin6_addr, sizeof address->ip);
    address->port = ntohs(ipv6.sin6_port);
    return true;
}

socklen_t address_to_socket(const struct address *address, struct sockaddr_storage *storage)
{
    if (address_is_ipv4(address)) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(address->port)};
        memcpy(&ipv4.sin_addr, address->ip + sizeof ipv4_prefix, sizeof ipv4.sin_addr);
        memcpy(storage, &ipv4, sizeof ipv4);
        return sizeof ipv4;
    }
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
    memcpy(&ipv6.sin6_addr, address->ip, sizeof address->ip);
    memcpy(storage, &ipv6, sizeof ipv6);
    return sizeof ipv6;
}

struct address_text address_format(const struct address *address)
{
    struct address_text result;
    char ip[INET6_ADDRSTRLEN];
    bool ipv4 = address_is_ipv4(address);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, address->ip + (ipv4 ? sizeof ipv4_prefix : 0), ip,
              sizeof ip);
    snprintf(result.text, sizeof result.text, ipv4 ? "%s:%u" : "[%s]:%u", ip, address->port);
    return result;
}

/* Cuts `text` in place. `*port` stays NULL if it has none. */
static bool split_host_and_port(char *text, char **host, char **port)
{
    *host = text;
    char *colon = strchr(text, ':');
    if (*text == '[') {
        char *bracket = strchr(text, ']');
        if (!bracket || (bracket[1] && bracket[1] != ':'))
            return false;
        *bracket = '\0';
        *host = text + 1;
        colon = bracket[1] ? bracket + 1 : NULL;
    } else if (colon && strchr(colon + 1, ':')) {
        colon = NULL; /* a bare IPv6 address */
    }
    if (colon) {
        *colon = '\0';
        *port = colon + 1;
    }
    return **host || *port;
}

static plait_status look_up(const char *host, struct address *addresses, size_t *count,
                            struct error *error)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int result = getaddrinfo(host, NULL, &hints, &found);
    if (result)
        return fail(error, result == EAI_MEMORY ? PLAIT_ERR_NO_MEMORY : PLAIT_ERR_UNREACHABLE,
                    "cannot find host \"%s\": %s", host, gai_strerror(result));
    size_t room = *count;
    *count = 0;
    for (const struct addrinfo *at = found; at && *count < room; at = at->ai_next)
        *count += address_from_socket(&addresses[*count], at->ai_addr);
    freeaddrinfo(found);
    if (!*count)
        return fail(error, PLAIT_ERR_UNREACHABLE, "host \"%s\" has no IP address", host);
    return PLAIT_OK;
}

plait_status address_resolve(const char *text, uint16_t default_port, struct address *addresses,
                             size_t *count, struct error *error)
{
    char copy[280];
    char *host = NULL;
    char *port_text = NULL;
    uint64_t port = default_port;
    if (!copy_trimmed(copy, sizeof copy, text, strlen(text)) ||
        !split_host_and_port(copy, &host, &port_text) || strpbrk(host, " /"))
        return fail(error, PLAIT_ERR_INVALID,
                    "\"%.100s\" is not an address; write HOST, HOST:PORT or [::1]:PORT", text);
    if (port_text && (parse_count(port_text, &port, error) || port > UINT16_MAX))
        return fail(error, PLAIT_ERR_INVALID, "the port in \"%.100s\" is not from 0 to 65535",
                    text);
    if (!*host || strcmp(host, "*") == 0) {
        addresses[0] = (struct address){0};
        *count = 1;
    } else if (look_up(host, addresses, count, error)) {
        return error->status;
    }
    for (size_t i = 0; i < *count; i++)
        addresses[i].port = (uint16_t)port;
    return PLAIT_OK;
}
