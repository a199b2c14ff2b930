#include "topology/nics.h"

#include "base/parse.h"
#include "base/util.h"
#include "topology/sysfs.h"

#include <errno.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Bridges and tunnels that have the same address on many hosts, or that cross the real NICs. */
static const char look_alikes[] =
    "docker* br-* virbr* veth* cni* flannel* cali* cilium* kube-* lxc* lxd* podman* weave* vxlan* "
    "tunl* tun* tap* tailscale* wg* zt* dummy* nodelocaldns vmnet* vboxnet*";

static bool matches_any(const char *patterns, const char *name)
{
    char pattern[64];
    while (next_item(&patterns, pattern, sizeof pattern))
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

static void choose(struct host *host, struct interface *candidate)
{
    int nic = (int)host->nic_count;
    for (const struct interface *other = host->interfaces; other < candidate; other++) {
        if (other->nic < 0 || strcmp(other->name, candidate->name) != 0)
            continue;
        if (address_is_ipv4(&other->address) == address_is_ipv4(&candidate->address))
            return;
        nic = (int)other->nic;
    }
    if (nic == MAX_NICS)
        return;
    candidate->nic = (int8_t)nic;
    host->nic_count += nic == (int)host->nic_count;
}

static void choose_matching(struct host *host, const char *wanted, const char *unwanted)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        struct interface *at = &host->interfaces[i];
        bool scoped = address_is_link_local(&at->address) &&
                      !(host->nics_named && address_is_ipv4(&at->address));
        at->nic = -1;
        if (!scoped && !address_is_loopback(&at->address) && strcmp(at->name, "lo") != 0 &&
            matches_any(wanted, at->name) && !matches_any(unwanted, at->name))
            choose(host, at);
    }
}

static plait_status check_name(const struct host *host, const char *pattern, struct error *error)
{
    char known[160] = "";
    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface *at = &host->interfaces[i];
        if (at->nic < 0 && address_is_link_local(&at->address))
            continue;
        if (fnmatch(pattern, at->name, 0) == 0)
            return PLAIT_OK;
        if (!matches_any(known, at->name))
            append_item(known, sizeof known, ", ", "%s", at->name);
    }
    return fail(error, PLAIT_ERR_INVALID,
                "rails: no interface \"%s\" is up and has an address; this host has %s", pattern,
                *known ? known : "none");
}

plait_status host_choose_nics(struct host *host, const char *wanted, struct error *error)
{
    char pattern[64];
    host->nic_count = 0;
    host->nics_named = *wanted != '\0';
    choose_matching(host, *wanted ? wanted : "*", *wanted ? "" : look_alikes);
    if (!host->nic_count && !*wanted)
        choose_matching(host, "*", "");
    while (next_item(&wanted, pattern, sizeof pattern))
        if (check_name(host, pattern, error))
            return error->status;
    return PLAIT_OK;
}

static uint8_t count_prefix_bits(const struct sockaddr *netmask)
{
    struct address mask;
    if (!netmask || !address_from_socket(&mask, netmask))
        return 128;
    bool ipv4 = netmask->sa_family == AF_INET;
    int bits = ipv4 ? 96 : 0;
    for (size_t i = ipv4 ? 12 : 0; i < sizeof mask.ip; i++)
        bits += __builtin_popcount(mask.ip[i]);
    return (uint8_t)bits;
}

/* The running kernel and the network namespace; the host's name where /proc is hidden. */
static plait_status identify(struct id *id, struct error *error)
{
    char boot[64] = "";
    if (!read_first_line("/proc/sys/kernel/random/boot_id", boot, sizeof boot))
        gethostname(boot, sizeof boot - 1);
    struct stat namespace = {0};
    stat("/proc/thread-self/ns/net", &namespace);

    char text[96];
    struct digest digest;
    snprintf(text, sizeof text, "%s %ju", boot, (uintmax_t) namespace.st_ino);
    if (sha256(text, strlen(text), &digest, error))
        return error->status;
    memcpy(id->bytes, digest.bytes, sizeof id->bytes);
    return PLAIT_OK;
}

plait_status host_discover(struct host *host, const char *wanted, struct error *error)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all))
        return fail_errno(error, PLAIT_ERR_SYSTEM, errno, "cannot list network interfaces");
    host->interface_count = 0;
    for (const struct ifaddrs *at = all; at; at = at->ifa_next) {
        struct interface found = {.prefix_bits = count_prefix_bits(at->ifa_netmask)};
        if (!(at->ifa_flags & IFF_UP) || !at->ifa_addr ||
            !address_from_socket(&found.address, at->ifa_addr))
            continue;
        /* An alias such as eth0:1 is the same NIC. */
        snprintf(found.name, sizeof found.name, "%.*s", (int)strcspn(at->ifa_name, ":"),
                 at->ifa_name);
        /* A Kubernetes node has thousands of service addresses, which must not crowd out NICs. */
        bool unlikely = matches_any(look_alikes, found.name) && !matches_any(wanted, found.name);
        if (host->interface_count < MAX_HOST_ADDRESSES / (unlikely ? 2 : 1))
            host->interfaces[host->interface_count++] = found;
    }
    freeifaddrs(all);
    if (identify(&host->id, error))
        return error->status;
    return host_choose_nics(host, wanted, error);
}

bool host_shares_subnet(const struct host *host, const struct interface *nic)
{
    for (unsigned i = 0; i < host->interface_count; i++) {
        const struct interface *other = &host->interfaces[i];
        if (strcmp(other->name, nic->name) != 0 &&
            address_same_subnet(&nic->address, &other->address, nic->prefix_bits))
            return true;
    }
    return false;
}

const struct interface *host_find(const struct host *host, const struct address *address)
{
    for (unsigned i = 0; i < host->interface_count; i++)
        if (address_same_ip(&host->interfaces[i].address, address))
            return &host->interfaces[i];
    return NULL;
}
