#include "base/address.h"

#include <arpa/inet.h>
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
