#include "channel/ncclnet/tcpx.h"

#include "base/clock.h"
#include "memory/staging.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_SOCKETS = 9,
    HANDLE_POINTER_OFFSET = 80,
};
#define SLEEP_PER_SOCKET_NS (100 * MILLISECOND)
#define DEFAULT_STEERING_WAIT_NS (5 * SECOND)

bool plugin_is_tcpx(const struct plugin *plugin)
{
    static const char prefix[] = "GPUDirectTCPX_";
    return strncmp(plugin->name, prefix, sizeof prefix - 1) == 0;
}

/* As TCPX reads it: "512K" is 512, and what does not fit an int counts as unset. */
static long long number_in(const char *variable)
{
    const char *text = getenv(variable);
    long long value = text ? strtoll(text, NULL, 0) : 0;
    return value > 0 && value < INT32_MAX ? value : 0;
}

plait_status tcpx_check_environment(struct error *error)
{
    long long chunk = number_in("NCCL_DYNAMIC_CHUNK_SIZE");
    if (chunk < SLOT_BYTES)
        return fail(error, PLAIT_ERR_INVALID, "TCPX %s; export NCCL_DYNAMIC_CHUNK_SIZE=%u",
                    chunk ? "loses receive buffers when it splits a message, and then stalls"
                          : "hangs on every transfer unless it has a chunk size",
                    SLOT_BYTES);
    if (number_in("NCCL_INLINE_THRESHOLD"))
        return fail(error, PLAIT_ERR_INVALID,
                    "TCPX cannot inline GPU memory; unset NCCL_INLINE_THRESHOLD");
    return PLAIT_OK;
}

plait_status tcpx_check_handle(const struct plugin *plugin, const struct plugin_handle *handle,
                               struct error *error)
{
    uint64_t pointer = 0;
    memcpy(&pointer, handle->bytes + HANDLE_POINTER_OFFSET, sizeof pointer);
    if (plugin_is_tcpx(plugin) && pointer)
        return fail(error, PLAIT_ERR_PROTOCOL, "the peer's TCPX handle holds a pointer");
    return PLAIT_OK;
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

void tcpx_begin_turn(const struct plugin *plugin)
{
    if (plugin_is_tcpx(plugin))
        pthread_mutex_lock(&turn);
}

void tcpx_end_turn(const struct plugin *plugin)
{
    if (plugin_is_tcpx(plugin))
        pthread_mutex_unlock(&turn);
}

uint64_t tcpx_sleep_ns(const struct plugin *plugin)
{
    if (!plugin_is_tcpx(plugin))
        return 0;
    long long wait_us = number_in("NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS");
    return MOST_SOCKETS * SLEEP_PER_SOCKET_NS +
           (wait_us ? (uint64_t)wait_us * MICROSECOND : DEFAULT_STEERING_WAIT_NS);
}
