/* The choice of NICs and the pairing of rails, on made-up hosts. */
#include "unit/unit.h"

#include "unit/hosts.h"

static struct host ours, theirs;
static struct error error;
static char description[512];

#define DESCRIBE(...)                                                                              \
    snprintf(description + strlen(description), sizeof description - strlen(description),          \
             __VA_ARGS__)

/* Each chosen address as its interface and its NIC's number, or else the error. */
static const char *chosen(const char *interfaces, const char *rails)
{
    if (make_host(&ours, 1, interfaces, rails, &error))
        return error.text;
    *description = '\0';
    for (unsigned i = 0; i < ours.interface_count; i++)
        if (ours.interfaces[i].nic >= 0)
            DESCRIBE("%s%s=%d", *description ? " " : "", ours.interfaces[i].name,
                     ours.interfaces[i].nic);
    return description;
}

/* Each route as "device>address", with "?" after a spare one, or else the error. */
static const char *routes_to(struct endpoints peer, const struct address *dialled)
{
    struct routes routes;
    if (routes_plan(&routes, &ours, &peer, dialled, &error))
        return error.text;
    *description = '\0';
    for (unsigned i = 0; i < routes.count; i++) {
        struct address_text remote = address_format(&routes.at[i].remote);
        *strrchr(remote.text, ':') = '\0';
        DESCRIBE("%s%s>%s%s", i ? " " : "", routes.at[i].device, remote.text,
                 routes.at[i].spare ? "?" : "");
    }
    return description;
}

static const char *paired(const char *our_interfaces, const char *rails,
                          const char *their_interfaces)
{
    assert_ok(make_host(&ours, 1, our_interfaces, rails, &error));
    assert_ok(make_host(&theirs, 2, their_interfaces, "", &error));
    return routes_to(endpoints_of(&theirs, ""), NULL);
}

static void bridges_tunnels_and_link_local_addresses_are_passed_over(void **state)
{
    assert_string_equal(chosen("lo 127.0.0.1, docker0 172.17.0.1, br-1f 172.18.0.1, "
                               "idrac 169.254.0.2, ens1 fe80::1, ens1 10.0.0.1, wg0 10.9.0.1",
                               ""),
                        "ens1=0");
}

static void a_look_alike_serves_when_it_is_named_or_alone(void **state)
{
    assert_string_equal(chosen("docker0 172.17.0.1, eth0 10.0.0.1", "docker0"), "docker0=0");
    assert_string_equal(chosen("lo 127.0.0.1, veth1 10.0.0.1", ""), "veth1=0");
}

static void a_nic_has_one_address_of_each_family(void **state)
{
    assert_string_equal(
        chosen("eth0 10.0.0.1, eth0 10.0.0.9, eth1 10.0.1.1, eth0 fd00::1, eth0 fd00::9", ""),
        "eth0=0 eth1=1 eth0=0");
}

static void rails_are_named_by_list_or_pattern(void **state)
{
    const char *interfaces = "eth0 10.0.0.1, ens1 10.0.1.1, ens2 10.0.2.1";
    assert_string_equal(chosen(interfaces, "ens*"), "ens1=0 ens2=1");
    assert_string_equal(chosen(interfaces, "eth0, ens2"), "eth0=0 ens2=1");
    assert_mentions(chosen(interfaces, "ens1,ib0"), "\"ib0\"");
    assert_mentions(error.text, "eth0, ens1, ens2");
}

static void nics_pair_by_subnet_whatever_their_order(void **state)
{
    assert_string_equal(paired("a 10.0.1.1, b 10.0.2.1", "", "x 10.0.2.2, y 10.0.1.2"),
                        "a>10.0.1.2 b>10.0.2.2 >10.0.2.2? >10.0.1.2?");
}

static void nics_in_one_subnet_pair_one_to_one(void **state)
{
    assert_string_equal(paired("a 10.0.0.1, b 10.0.0.2, c 10.0.0.3", "*", "x 10.0.0.4, y 10.0.0.5"),
                        "a>10.0.0.4 b>10.0.0.5");
}

static void routed_nics_pair_in_order_after_those_that_share_a_subnet(void **state)
{
    assert_string_equal(
        paired("a 10.1.1.1, b 10.1.2.1, c 10.0.0.1", "*", "x 10.0.0.2, y 10.2.1.1, z 10.2.2.1"),
        "c>10.0.0.2 a>10.2.1.1 b>10.2.2.1");
}

static void an_address_that_both_hosts_have_is_no_route(void **state)
{
    assert_string_equal(
        paired("bridge 172.17.0.1, a 10.0.0.1", "", "bridge 172.17.0.1, x 10.0.0.2"),
        "a>10.0.0.2 >10.0.0.2?");
}

static void ipv6_serves_where_ipv4_is_missing(void **state)
{
    const char *both = "x 10.0.0.2, x fd00::2";
    assert_string_equal(paired("a fd00::1", "a", both), "a>[fd00::2]");
    assert_string_equal(paired("a fd00::1, a 10.0.0.1", "a", both), "a>10.0.0.2");
    assert_mentions(paired("a fd00::1", "a", "x 10.0.0.2"), "PLAIT_RAILS");
}

static void named_rails_are_the_only_ones(void **state)
{
    assert_string_equal(paired("a 10.0.1.1, b 10.0.2.1", "b", "x 10.0.1.2, y 10.0.2.2"),
                        "b>10.0.2.2");
    const struct address dialled = address_of("10.0.1.2");
    assert_string_equal(routes_to(endpoints_of(&theirs, ""), &dialled), "b>10.0.2.2");
}

static void advertised_addresses_replace_the_nics(void **state)
{
    paired("a 10.0.0.1", "", "x 10.0.0.2");
    assert_string_equal(routes_to(endpoints_of(&theirs, "192.0.2.1:1, 192.0.2.2"), NULL),
                        ">192.0.2.1 >192.0.2.2");
}

static void loopback_serves_the_same_host_but_not_its_clone(void **state)
{
    assert_mentions(paired("a 10.0.0.1", "a", "lo 127.0.0.1"), "PLAIT_ADVERTISE");
    assert_string_equal(routes_to(endpoints_of(&ours, ""), NULL), ">127.0.0.1");
    assert_ok(make_host(&theirs, 1, "a 10.0.0.2", "", &error));
    assert_string_equal(routes_to(endpoints_of(&theirs, ""), NULL), "a>10.0.0.2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bridges_tunnels_and_link_local_addresses_are_passed_over),
        cmocka_unit_test(a_look_alike_serves_when_it_is_named_or_alone),
        cmocka_unit_test(a_nic_has_one_address_of_each_family),
        cmocka_unit_test(rails_are_named_by_list_or_pattern),
        cmocka_unit_test(nics_pair_by_subnet_whatever_their_order),
        cmocka_unit_test(nics_in_one_subnet_pair_one_to_one),
        cmocka_unit_test(routed_nics_pair_in_order_after_those_that_share_a_subnet),
        cmocka_unit_test(an_address_that_both_hosts_have_is_no_route),
        cmocka_unit_test(ipv6_serves_where_ipv4_is_missing),
        cmocka_unit_test(named_rails_are_the_only_ones),
        cmocka_unit_test(advertised_addresses_replace_the_nics),
        cmocka_unit_test(loopback_serves_the_same_host_but_not_its_clone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
