/* The plugin under Plait's own plugin host, which lays out each version's structs by itself. */
#include "base/clock.h"
#include "channel/ncclnet/plugin.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    ROOM = 3 << 20
};

static struct error error;
static uint64_t give_up_ns;

#define assert_works(call)                                                                         \
    if (call)                                                                                      \
    fail_msg("%s", error.text)

static bool once_more(void)
{
    assert_true(clock_now_ns() < give_up_ns);
    return usleep(100) == 0;
}

static int await_size(const struct plugin *plugin, void *request)
{
    bool done = false;
    int size = PLUGIN_NO_SIZE;
    while (!done && once_more())
        assert_works(plugin_test(plugin, request, &done, &size, &error));
    return size;
}

static void check_devices(const struct plugin *plugin)
{
    assert_string_equal(plugin->name, "Plait");
    assert_int_equal(plugin->device_count, 16);
    const struct plugin_device *device = &plugin->devices[15];
    assert_string_equal(device->name, "plait15");
    assert_string_equal(device->pci_path, "");
    assert_int_equal(device->speed_mbps, 10000);
    assert_int_equal(device->memories, PLUGIN_HOST);
    assert_false(device->unpacks);
    assert_in_range(device->max_message_bytes, 1 << 30, INT32_MAX);
}

static void check_messages(const struct plugin *plugin, void *sender, void *receiver)
{
    static uint8_t sent[ROOM];
    static uint8_t got[ROOM];
    static const uint32_t sizes[] = {8, 0, 128 << 10, ROOM};
    void *source = NULL;
    void *sink = NULL;
    assert_works(plugin_register(plugin, sender, sent, ROOM, PLUGIN_HOST, &source, &error));
    assert_works(plugin_register(plugin, receiver, got, ROOM, PLUGIN_HOST, &sink, &error));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        for (size_t at = 0; at < sizes[i]; at++)
            sent[at] = (uint8_t)((at + i + plugin->abi) % 251);
        void *send = NULL;
        void *receive = NULL;
        assert_works(plugin_receive(plugin, receiver, got, ROOM, sink, &receive, &error));
        assert_works(plugin_send(plugin, sender, sent, sizes[i], source, &send, &error));
        assert_int_equal(await_size(plugin, receive), sizes[i]);
        assert_int_equal(await_size(plugin, send), sizes[i]);
        assert_memory_equal(got, sent, sizes[i]);
        assert_works(plugin_consume(plugin, receiver, receive, &error));
    }
    plugin_deregister(plugin, sender, source);
    plugin_deregister(plugin, receiver, sink);
}

static void every_version_describes_its_devices_and_carries_messages(void **state)
{
    for (unsigned abi = 8; abi <= NEWEST_PLUGIN_ABI; abi++) {
        const struct plugin *plugin = NULL;
        give_up_ns = clock_now_ns() + 60 * SECOND;
        assert_works(plugin_open(NCCL_PLUGIN, abi, give_up_ns, &plugin, &error));
        assert_int_equal(plugin->abi, abi);
        check_devices(plugin);

        struct plugin_handle handle;
        struct plugin_device_handle offloads[2] = {0};
        void *listener = NULL;
        void *sender = NULL;
        void *receiver = NULL;
        assert_works(plugin_listen(plugin, 0, &handle, &listener, &error));
        while (!sender && once_more())
            assert_works(plugin_connect(plugin, 1, &handle, &offloads[0], &sender, &error));
        while (!receiver && once_more())
            assert_works(plugin_accept(plugin, listener, &offloads[1], &receiver, &error));
        plugin_close_listener(plugin, listener);
        check_messages(plugin, sender, receiver);
        plugin_close_sender(plugin, sender);
        plugin_close_receiver(plugin, receiver);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_describes_its_devices_and_carries_messages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
