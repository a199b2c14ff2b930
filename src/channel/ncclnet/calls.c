/* All that differs between the versions of the ABI. */
#include "channel/ncclnet/plugin.h"

#include "channel/ncclnet/plugin_log.h"
#include "channel/ncclnet/tcpx.h"

#include <stdio.h>
#include <string.h>

/* Every version's table is a row of pointers in this order. Version 6 ends at CLOSE_LISTEN. */
enum slot {
    INIT = 1,
    DEVICES,
    GET_PROPERTIES,
    LISTEN,
    CONNECT,
    ACCEPT,
    REG_MR,
    DEREG_MR = 9,
    ISEND,
    IRECV,
    TEST = 13,
    CLOSE_SEND,
    CLOSE_RECV,
    CLOSE_LISTEN,
    IRECV_CONSUMED = 18,
};

/* Calls a slot as a function of these parameters. */
#define AS(slot, ...) ((int (*)(__VA_ARGS__))plugin->table[slot])

enum {
    TAG = 0,
    DEVICE_UNPACK = 1,
    UNPACK_VERSION = 7,
    /* Twice the largest so far, for plugins that were built against other headers. */
    PROPERTIES_SIZE = 256,
};

/* Version 11 may keep its address. */
static struct {
    int traffic_class;
} config = {-1};

static plait_status check(const struct plugin *plugin, const char *call, int result,
                          struct error *error)
{
    static const char *const meanings[] = {"",
                                           "a CUDA error",
                                           "a system error",
                                           "an internal error",
                                           "an invalid argument",
                                           "invalid usage",
                                           "a remote error",
                                           "\"in progress\"",
                                           "a timeout"};
    if (!result)
        return PLAIT_OK;
    return fail(error, PLAIT_ERR_UNREACHABLE, "plugin %s: %s failed with %s (%d)%s", plugin->name,
                call, (unsigned)result < COUNT_OF(meanings) ? meanings[result] : "an error", result,
                plugin_recent_warning().text);
}

static int ignore_profile(void **handle, int type, void *parent, int64_t id, void *data)
{
    (void)handle, (void)type, (void)parent, (void)id, (void)data;
    return 0;
}

static int init(struct plugin *plugin)
{
    typedef __typeof__(plugin_log) logger;
    typedef __typeof__(ignore_profile) profiler;
    if (plugin->abi >= 11)
        return AS(INIT, void **, uint64_t, void *, logger *,
                  profiler *)(&plugin->context, 0, &config, plugin_log, ignore_profile);
    if (plugin->abi == 10)
        return AS(INIT, logger *, profiler *)(plugin_log, ignore_profile);
    return AS(INIT, logger *)(plugin_log);
}

union properties {
    struct {
        const char *name, *pci_path;
        uint64_t guid;
        int memories;
    } start;
    int words[PROPERTIES_SIZE / sizeof(int)];
    uint64_t sizes[PROPERTIES_SIZE / sizeof(uint64_t)];
};

static plait_status describe_device(struct plugin *plugin, unsigned index, struct error *error)
{
    /* Byte offsets, by version; 0 where it has no such field. */
    static const struct {
        uint8_t speed, device_type, max_message;
    } offsets[] = {
        [6] = {28, 0, 0},    [7] = {28, 48, 0},   [8] = {32, 52, 0},   [9] = {36, 56, 88},
        [10] = {36, 56, 88}, [11] = {36, 56, 88}, [12] = {36, 56, 104}};
    union properties given;
    memset(&given, 0, sizeof given);
    if (check(plugin, "getProperties", AS(GET_PROPERTIES, int, void *)((int)index, &given), error))
        return error->status;
    struct plugin_device *device = &plugin->devices[index];
    snprintf(device->name, sizeof device->name, "%s", given.start.name ? given.start.name : "");
    snprintf(device->pci_path, sizeof device->pci_path, "%s",
             given.start.pci_path ? given.start.pci_path : "");
    make_printable(device->name);
    device->memories = (unsigned)given.start.memories;
    int speed = given.words[offsets[plugin->abi].speed / sizeof(int)];
    device->speed_mbps = speed > 0 ? speed : 10000;
    size_t at = offsets[plugin->abi].max_message / sizeof(uint64_t);
    device->max_message_bytes = at ? given.sizes[at] : 1U << 30;

    at = offsets[plugin->abi].device_type / sizeof(int);
    int type = at ? given.words[at] : 0;
    device->unpacks = type == DEVICE_UNPACK;
    if (type && (!device->unpacks || given.words[at + 1] != UNPACK_VERSION))
        return fail(error, PLAIT_ERR_INVALID,
                    "plugin %s: device %s is of type %d, version %d; Plait knows host devices and "
                    "version %d of unpack devices",
                    plugin->name, device->name, type, given.words[at + 1], UNPACK_VERSION);
    return PLAIT_OK;
}

plait_status plugin_start(struct plugin *plugin, struct error *error)
{
    int count = 0;
    if (check(plugin, "init", init(plugin), error) ||
        check(plugin, "devices", AS(DEVICES, int *)(&count), error))
        return error->status = PLAIT_ERR_DEVICE;
    if (count <= 0)
        return fail(error, PLAIT_ERR_NOT_FOUND, "plugin %s finds no device%s", plugin->name,
                    plugin_recent_warning().text);
    plugin->device_count = (unsigned)min_u64((unsigned)count, MAX_PLUGIN_DEVICES);
    for (unsigned i = 0; i < plugin->device_count; i++)
        if (describe_device(plugin, i, error))
            return error->status = PLAIT_ERR_DEVICE;
    return PLAIT_OK;
}

plait_status plugin_listen(const struct plugin *plugin, unsigned device,
                           struct plugin_handle *handle, void **listener, struct error *error)
{
    *handle = (struct plugin_handle){0};
    *listener = NULL;
    tcpx_begin_turn(plugin);
    int result = plugin->abi >= 11
                     ? AS(LISTEN, void *, int, void *, void **)(plugin->context, (int)device,
                                                                handle, listener)
                     : AS(LISTEN, int, void *, void **)((int)device, handle, listener);
    tcpx_end_turn(plugin);
    return check(plugin, "listen", result, error);
}

plait_status plugin_connect(const struct plugin *plugin, unsigned device,
                            struct plugin_handle *handle, struct plugin_device_handle *ours,
                            void **comm, struct error *error)
{
    void *slot = ours;
    int result = 0;
    *comm = NULL;
    tcpx_begin_turn(plugin);
    if (plugin->abi >= 11)
        result = AS(CONNECT, void *, int, void *, void **, void **)(plugin->context, (int)device,
                                                                    handle, comm, &slot);
    else if (plugin->abi == 10)
        result = AS(CONNECT, int, void *, void *, void **, void **)((int)device, &config, handle,
                                                                    comm, &slot);
    else if (plugin->abi >= 7)
        result = AS(CONNECT, int, void *, void **, void **)((int)device, handle, comm, &slot);
    else
        result = AS(CONNECT, int, void *, void **)((int)device, handle, comm);
    tcpx_end_turn(plugin);
    return check(plugin, "connect", result, error);
}

plait_status plugin_accept(const struct plugin *plugin, void *listener,
                           struct plugin_device_handle *ours, void **comm, struct error *error)
{
    struct plugin_device_handle *slot = ours;
    *comm = NULL;
    tcpx_begin_turn(plugin);
    int result = plugin->abi >= 7 ? AS(ACCEPT, void *, void **,
                                       struct plugin_device_handle **)(listener, comm, &slot)
                                  : AS(ACCEPT, void *, void **)(listener, comm);
    if (slot && slot != ours)
        *ours = *slot;
    tcpx_end_turn(plugin);
    return check(plugin, "accept", result, error);
}

plait_status plugin_register(const struct plugin *plugin, void *comm, void *address, size_t size,
                             enum plugin_memory memory, void **registration, struct error *error)
{
    *registration = NULL;
    int result = plugin->abi >= 8 ? AS(REG_MR, void *, void *, size_t, int,
                                       void **)(comm, address, size, (int)memory, registration)
                                  : AS(REG_MR, void *, void *, int, int, void **)(
                                        comm, address, (int)size, (int)memory, registration);
    return check(plugin, memory == PLUGIN_CUDA ? "regMr of GPU memory" : "regMr", result, error);
}

void plugin_deregister(const struct plugin *plugin, void *comm, void *registration)
{
    AS(DEREG_MR, void *, void *)(comm, registration);
}

plait_status plugin_send(const struct plugin *plugin, void *comm, void *address, uint32_t size,
                         void *registration, void **request, struct error *error)
{
    int result = 0;
    *request = NULL;
    if (plugin->abi >= 10)
        result = AS(ISEND, void *, void *, size_t, int, void *, void *,
                    void **)(comm, address, size, TAG, registration, NULL, request);
    else if (plugin->abi == 9)
        result = AS(ISEND, void *, void *, size_t, int, void *, void **)(comm, address, size, TAG,
                                                                         registration, request);
    else
        result = AS(ISEND, void *, void *, int, int, void *, void **)(comm, address, (int)size, TAG,
                                                                      registration, request);
    return check(plugin, "isend", result, error);
}

plait_status plugin_receive(const struct plugin *plugin, void *comm, void *address, uint32_t size,
                            void *registration, void **request, struct error *error)
{
    size_t wide = size;
    int narrow = (int)size;
    void *sizes = plugin->abi >= 9 ? (void *)&wide : (void *)&narrow;
    int tag = TAG;
    void *profile = NULL;
    *request = NULL; /* 1 would tell the plugin that its completion is optional */
    int result = plugin->abi >= 10
                     ? AS(IRECV, void *, int, void **, void *, int *, void **, void **,
                          void **)(comm, 1, &address, sizes, &tag, &registration, &profile, request)
                     : AS(IRECV, void *, int, void **, void *, int *, void **,
                          void **)(comm, 1, &address, sizes, &tag, &registration, request);
    return check(plugin, "irecv", result, error);
}

plait_status plugin_test(const struct plugin *plugin, void *request, bool *done, int *size,
                         struct error *error)
{
    int finished = 0;
    int sizes[8] = {PLUGIN_NO_SIZE}; /* NCCL's largest group, in case all are written */
    int result = AS(TEST, void *, int *, int *)(request, &finished, sizes);
    *done = finished && !result;
    *size = sizes[0];
    return check(plugin, "test", result, error);
}

plait_status plugin_consume(const struct plugin *plugin, void *comm, void *request,
                            struct error *error)
{
    if (plugin->abi < 7 || !plugin->table[IRECV_CONSUMED])
        return PLAIT_OK;
    return check(plugin, "irecvConsumed", AS(IRECV_CONSUMED, void *, int, void *)(comm, 1, request),
                 error);
}

void plugin_close_sender(const struct plugin *plugin, void *comm)
{
    AS(CLOSE_SEND, void *)(comm);
}

void plugin_close_receiver(const struct plugin *plugin, void *comm)
{
    AS(CLOSE_RECV, void *)(comm);
}

void plugin_close_listener(const struct plugin *plugin, void *listener)
{
    AS(CLOSE_LISTEN, void *)(listener);
}
