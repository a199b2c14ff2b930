#include "control/contact.h"

enum {
    ADDRESS_VERSION = 1,
    IP_SIZE = 16,
    /* An endpoint starts with a byte that holds these and the length of its IP address's rest. */
    HAS_PORT = 1 << 5,
    KIND_SHIFT = 6,
};

/* Each endpoint is written as its difference from the one before, and the first from this. */
static const struct address before_the_first = {.ip = {[10] = 0xff, 0xff}};

static void write_endpoint(struct writer *out, const struct endpoint *endpoint,
                           const struct address *previous)
{
    const struct address *address = &endpoint->address;
    unsigned shared = 0;
    while (shared < IP_SIZE && address->ip[shared] == previous->ip[shared])
        shared++;
    bool has_port = address->port != previous->port;
    write_u8(out, endpoint->kind << KIND_SHIFT | (has_port ? HAS_PORT : 0) | (IP_SIZE - shared));
    write_u8(out, endpoint->nic);
    write_bytes(out, address->ip + shared, IP_SIZE - shared);
    if (has_port)
        write_u16(out, address->port);
}

static bool fits(const struct contact *address, const struct endpoints *endpoints,
                 uint8_t bytes[PLAIT_ADDRESS_SIZE])
{
    struct writer out = writer_of(memset(bytes, 0, PLAIT_ADDRESS_SIZE), PLAIT_ADDRESS_SIZE);
    write_u8(&out, ADDRESS_VERSION);
    write_bytes(&out, &address->identity.incarnation, ID_SIZE);
    write_bytes(&out, &address->identity.token, ID_SIZE);
    write_bytes(&out, &endpoints->host_id, ID_SIZE);
    write_u64(&out, address->key);
    write_varint(&out, address->ahead_bytes);
    write_u8(&out, endpoints->count);
    for (unsigned i = 0; i < endpoints->count; i++)
        write_endpoint(&out, &endpoints->at[i],
                       i ? &endpoints->at[i - 1].address : &before_the_first);
    return !out.overrun;
}

/* The higher goes first when room is short. */
enum expendability {
    NEEDED,
    IPV6_TWIN,
    FURTHER_ADDRESS
};

static enum expendability expendability_of(const struct endpoints *endpoints,
                                           const struct endpoint *endpoint)
{
    if (endpoint->kind != ENDPOINT_NIC)
        return NEEDED;
    enum expendability found = NEEDED;
    for (const struct endpoint *other = endpoints->at; other < endpoints->at + endpoints->count;
         other++) {
        if (other->kind != ENDPOINT_NIC || other->nic != endpoint->nic)
            continue;
        bool ipv4 = address_is_ipv4(&other->address);
        if (ipv4 == address_is_ipv4(&endpoint->address) && other < endpoint)
            return FURTHER_ADDRESS;
        if (ipv4 && !address_is_ipv4(&endpoint->address))
            found = IPV6_TWIN;
    }
    return found;
}

static void drop(struct endpoints *endpoints, unsigned index)
{
    endpoints->count--;
    memmove(&endpoints->at[index], &endpoints->at[index + 1],
            (endpoints->count - index) * sizeof *endpoints->at);
}

unsigned contact_write(const struct contact *address, uint8_t bytes[PLAIT_ADDRESS_SIZE])
{
    struct endpoints kept = address->endpoints;
    /* A bridge's or an overlay's address is only a last resort. */
    while (!fits(address, &kept, bytes) && kept.at[kept.count - 1].kind == ENDPOINT_INDIRECT)
        kept.count--;
    for (enum expendability level = FURTHER_ADDRESS; level > NEEDED; level--) {
        if (fits(address, &kept, bytes))
            return 0;
        for (unsigned i = kept.count; i--;)
            if (expendability_of(&kept, &kept.at[i]) == level)
                drop(&kept, i);
    }
    unsigned left_out = 0;
    for (; !fits(address, &kept, bytes); kept.count--)
        left_out++;
    return left_out;
}

static bool read_endpoint(struct reader *in, struct endpoint *endpoint,
                          const struct address *previous)
{
    unsigned first = read_u8(in);
    unsigned rest = first % HAS_PORT;
    *endpoint = (struct endpoint){*previous, (uint8_t)(first >> KIND_SHIFT), read_u8(in)};
    if (rest > IP_SIZE || endpoint->nic >= MAX_NICS)
        return false;
    read_bytes(in, endpoint->address.ip + IP_SIZE - rest, rest);
    if (first & HAS_PORT)
        endpoint->address.port = read_u16(in);
    return !in->overrun;
}

plait_status contact_read(const uint8_t bytes[PLAIT_ADDRESS_SIZE], struct contact *address,
                          struct error *error)
{
    struct reader in = reader_of(bytes, PLAIT_ADDRESS_SIZE);
    struct endpoints *endpoints = &address->endpoints;
    bool valid = read_u8(&in) == ADDRESS_VERSION;
    read_bytes(&in, &address->identity.incarnation, ID_SIZE);
    read_bytes(&in, &address->identity.token, ID_SIZE);
    read_bytes(&in, &endpoints->host_id, ID_SIZE);
    address->key = read_u64(&in);
    address->ahead_bytes = (uint32_t)read_varint(&in);
    endpoints->count = read_u8(&in);
    valid &= endpoints->count && endpoints->count <= MAX_ENDPOINTS;
    for (unsigned i = 0; valid && i < endpoints->count; i++)
        valid = read_endpoint(&in, &endpoints->at[i],
                              i ? &endpoints->at[i - 1].address : &before_the_first);
    if (valid)
        return PLAIT_OK;
    return fail(
        error, PLAIT_ERR_PROTOCOL,
        "these bytes are not the address of a stream, or a return address, of this version");
}
