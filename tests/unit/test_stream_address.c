#include "unit.h"

#include "stream/address.h"

#include <stdio.h>

static void add(struct endpoints *endpoints, enum endpoint_kind kind, unsigned nic,
                const char *text)
{
    struct endpoint *endpoint = &endpoints->at[endpoints->count++];
    *endpoint = (struct endpoint){.kind = kind, .nic = (uint8_t)nic};
    struct error error;
    assert_ok(address_resolve(text, 40000, &endpoint->address, &(size_t){1}, &error));
}

/* Loopback, then an IPv4 and an IPv6 address a NIC, with nothing in common between neighbours. */
static struct contact with_nics(unsigned count)
{
    struct contact address = {.key = 0x1122334455667788, .ahead_bytes = 64 * MIB};
    memset(&address.identity, 0xab, sizeof address.identity);
    add(&address.endpoints, ENDPOINT_LOOPBACK, 0, "127.0.0.1");
    for (unsigned nic = 0; nic < count; nic++) {
        char text[ADDRESS_TEXT_SIZE];
        snprintf(text, sizeof text, "%u.1.2.3", 10 + nic);
        add(&address.endpoints, ENDPOINT_NIC, nic, text);
        snprintf(text, sizeof text, "fd0%x::1", nic);
        add(&address.endpoints, ENDPOINT_NIC, nic, text);
    }
    return address;
}

static struct contact round_trip(const struct contact *address, unsigned left_out)
{
    uint8_t bytes[PLAIT_ADDRESS_SIZE];
    struct contact read;
    struct error error;
    assert_int_equal(contact_write(address, bytes), left_out);
    assert_ok(contact_read(bytes, &read, &error));
    assert_memory_equal(&read.identity, &address->identity, sizeof read.identity);
    assert_int_equal(read.key, address->key);
    assert_int_equal(read.ahead_bytes, address->ahead_bytes);
    return read;
}

static void an_address_keeps_every_endpoint_that_fits(void **state)
{
    struct contact address = with_nics(1);
    add(&address.endpoints, ENDPOINT_ADVERTISED, 1, "[fd00::2]:9");
    struct contact read = round_trip(&address, 0);
    assert_int_equal(read.endpoints.count, 4);
    assert_memory_equal(read.endpoints.at, address.endpoints.at, 4 * sizeof(struct endpoint));
}

static void a_crowded_address_gives_up_ipv6_twins_before_any_nic(void **state)
{
    for (unsigned nics = 8; nics <= MAX_NICS; nics += 8) {
        struct contact address = with_nics(nics);
        struct contact read = round_trip(&address, nics == 8 ? 0 : 7);
        for (unsigned i = 1; i < read.endpoints.count; i++)
            assert_memory_equal(&read.endpoints.at[i], &address.endpoints.at[2 * i - 1],
                                sizeof(struct endpoint));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_keeps_every_endpoint_that_fits),
        cmocka_unit_test(a_crowded_address_gives_up_ipv6_twins_before_any_nic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
