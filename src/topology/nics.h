/* This host's network interfaces. */
#ifndef PLAIT_TOPOLOGY_NICS_H
#define PLAIT_TOPOLOGY_NICS_H

#include "base/address.h"
#include "base/crypto.h"

#include <net/if.h>

enum {
    MAX_NICS = 16,
    MAX_HOST_ADDRESSES = 256
};

/* One address of one interface. */
struct interface {
    char name[IF_NAMESIZE];
    struct address address;
    uint8_t prefix_bits; /* as address_same_subnet() takes it */
    int8_t nic;          /* which of the chosen NICs it belongs to, or -1 */
};

struct host {
    struct id id; /* equal for processes that share a loopback interface */
    struct interface interfaces[MAX_HOST_ADDRESSES];
    unsigned interface_count, nic_count;
    bool nics_named; /* the user chose them, so no other may be used */
};

/* Lists the interfaces that are up and calls host_choose_nics(). */
plait_status host_discover(struct host *host, const char *wanted, struct error *error);
/* Chooses the interfaces that `wanted` names, or with an empty list those that look real. A NIC
 * gets its first IPv4 and its first IPv6 address. */
plait_status host_choose_nics(struct host *host, const char *wanted, struct error *error);
/* Whether another interface has an address in the subnet of this one. */
bool host_shares_subnet(const struct host *host, const struct interface *nic);
/* NULL if no interface has that IP address. */
const struct interface *host_find(const struct host *host, const struct address *address);

#endif
