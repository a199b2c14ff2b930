/* Makes a carrier's two comms and closes them. Each has a thread meanwhile, since some plugins
 * block in connect until the peer accepts, and TCPX sleeps for seconds. */
#include "channel/ncclnet/internal.h"

#include "channel/ncclnet/tcpx.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    RETRY_US = 500
};

plait_status bootstrap_listen(struct carrier *carrier, struct error *error)
{
    struct receiver *receiver = &carrier->receiver;
    return plugin_listen(carrier->plugin, carrier->device, &receiver->handle, &receiver->listener,
                         error);
}

/* The wire has a counted batch of handles. A channel offers only its own. */
bool carrier_write_offer(struct carrier *carrier, struct writer *out)
{
    if (carrier->offered || !(carrier->milestones & LISTENING))
        return false;
    carrier->offered = true;
    write_u32(out, 1);
    write_bytes(out, &carrier->receiver.handle, PLUGIN_HANDLE_SIZE);
    write_bytes(out, carrier->plugin->name, strlen(carrier->plugin->name));
    actor_wake(&carrier->actor);
    return true;
}

plait_status carrier_take_offer(struct carrier *carrier, struct reader *in, struct error *error)
{
    const struct plugin *plugin = carrier->plugin;
    if (carrier->has_offer || read_u32(in) != 1)
        return fail(error, PLAIT_ERR_PROTOCOL, "an offer is not one handle, or comes twice");
    read_bytes(in, &carrier->sender.peer_handle, PLUGIN_HANDLE_SIZE);
    if (in->overrun)
        return fail(error, PLAIT_ERR_PROTOCOL, "an offer is cut short");
    if (in->left != strlen(plugin->name) || memcmp(in->at, plugin->name, in->left) != 0)
        return fail(error, PLAIT_ERR_INVALID, "one side has the plugin %.*s and the other %s",
                    (int)min_u64(in->left, PLUGIN_NAME_SIZE), (const char *)in->at, plugin->name);
    if (tcpx_check_handle(plugin, &carrier->sender.peer_handle, error))
        return error->status;
    carrier->has_offer = true;
    actor_wake(&carrier->actor);
    return PLAIT_OK;
}

static plait_status fail_late(const struct carrier *carrier, const char *call, struct error *error)
{
    return fail(error, PLAIT_ERR_UNREACHABLE,
                "plugin %s: %s on %s has not finished within %" PRIu64 " ms%s",
                carrier->plugin->name, call, carrier->plugin->devices[carrier->device].name,
                (uint64_t)(carrier->net->connect_ns / MILLISECOND), plugin_recent_warning().text);
}

/* Some plugins write past a receive that is too small. An inaccessible page ends that. */
static plait_status equip(struct carrier *carrier, struct half *half, unsigned slots,
                          struct error *error)
{
    if (carrier->stopping)
        return fail(error, PLAIT_ERR_CANCELLED, "the channel was closed");
    size_t guard = (size_t)getpagesize();
    size_t bytes = divide_up((size_t)slots * RING_STRIDE, guard) * guard;
    void *ring = mmap(NULL, bytes + guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (ring == MAP_FAILED)
        return fail_errno(error, PLAIT_ERR_NO_MEMORY, errno, "cannot map a channel's buffers");
    half->ring = ring;
    half->ring_bytes = bytes;
    if (mprotect(ring, bytes, PROT_READ | PROT_WRITE))
        return fail_errno(error, PLAIT_ERR_NO_MEMORY, errno, "cannot map a channel's buffers");
    madvise(ring, bytes, MADV_DONTFORK);
    if (plugin_register(carrier->plugin, half->comm, ring, bytes, PLUGIN_HOST,
                        &half->ring_registration, error))
        return error->status;
    half->ring_registered = true;
    if (carrier->gpu &&
        plugin_register(carrier->plugin, half->comm, pointer_to(carrier->twins),
                        carrier->twin_bytes, PLUGIN_CUDA, &half->twin_registration, error))
        return error->status;
    half->twins_registered = carrier->gpu != NULL;
    return PLAIT_OK;
}

/* The ABI has no way to give up a connect, so it goes on after the channel has closed. */
static plait_status connect_sender(struct carrier *carrier, struct error *error)
{
    struct half *half = &carrier->sender.half;
    while (!plugin_connect(carrier->plugin, carrier->device, &carrier->sender.peer_handle,
                           &half->device_handle, &half->comm, error)) {
        if (half->comm)
            return equip(carrier, half, SEND_WINDOW, error);
        if (clock_now_ns() >= carrier->connect_by_ns)
            return fail_late(carrier, "connect", error);
        usleep(RETRY_US);
    }
    half->comm = NULL;
    return error->status;
}

static plait_status prepare_unpacking(struct carrier *carrier, struct error *error)
{
    struct receiver *receiver = &carrier->receiver;
    struct half *half = &receiver->half;
    receiver->fragments = malloc(sizeof *receiver->fragments * RECEIVE_WINDOW * MAX_FRAGMENTS);
    if (!receiver->fragments)
        return fail_no_memory(error);
    if (cuda_check(error, cuda.pin(half->ring, half->ring_bytes, 0), "pin a channel's buffers"))
        return error->status;
    half->ring_pinned = true;
    return unpack_queue_open(&receiver->queue, &half->device_handle, half->ring, error);
}

static plait_status accept_receiver(struct carrier *carrier, struct error *error)
{
    struct receiver *receiver = &carrier->receiver;
    struct half *half = &receiver->half;
    /* A thread of TCPX's uses the listener until accept has ended, so it cannot be closed before.
     */
    bool must_end = plugin_is_tcpx(carrier->plugin);
    while (!plugin_accept(carrier->plugin, receiver->listener, &half->device_handle, &half->comm,
                          error)) {
        if (half->comm) {
            plugin_close_listener(carrier->plugin, receiver->listener);
            receiver->listener = NULL;
            if (equip(carrier, half, RECEIVE_WINDOW, error))
                return error->status;
            return carrier->gpu ? prepare_unpacking(carrier, error) : PLAIT_OK;
        }
        if (clock_now_ns() >= carrier->connect_by_ns || (carrier->stopping && !must_end)) {
            receiver->listener = must_end ? NULL : receiver->listener;
            return fail_late(carrier, "accept", error);
        }
        usleep(RETRY_US);
    }
    half->comm = NULL;
    return error->status;
}

plait_status bootstrap_advance(struct carrier *carrier, uint64_t now_ns, struct error *error)
{
    pthread_mutex_lock(&carrier->lock);
    *error = carrier->helper_error;
    pthread_mutex_unlock(&carrier->lock);
    if (error->status)
        return error->status;
    if (carrier->offered && carrier->has_offer && !carrier->receiver.accepting) {
        carrier->receiver.accepting = true;
        if (carrier_delegate(carrier, connect_sender, CONNECTED, error) ||
            carrier_delegate(carrier, accept_receiver, ACCEPTED, error))
            return error->status;
    }
    unsigned reached = carrier->milestones;
    carrier->paired = reached & CONNECTED && reached & ACCEPTED;
    if (carrier->paired || now_ns < carrier->connect_by_ns)
        return PLAIT_OK;
    if (!carrier->offered || !carrier->has_offer)
        return fail_late(carrier, carrier->offered ? "the peer's listen" : "listen", error);
    return fail_late(carrier, reached & CONNECTED ? "accept" : "connect", error);
}

bool carrier_connected(const struct carrier *carrier)
{
    return carrier->paired;
}

/* The lowest, since it is the likeliest to be in the cache. */
int half_claim_slot(struct half *half)
{
    int slot = __builtin_ctz(~half->slots_taken);
    half->slots_taken |= 1U << slot;
    return slot;
}

/* A plugin may go on with unfinished requests after its comm is closed. Their addresses then stay
 * mapped for ever, without the pages, so that it can harm nothing. */
static void close_half(const struct plugin *plugin, struct half *half, bool unfinished,
                       void (*close_comm)(const struct plugin *, void *))
{
    if (half->twins_registered)
        plugin_deregister(plugin, half->comm, half->twin_registration);
    if (half->ring_registered)
        plugin_deregister(plugin, half->comm, half->ring_registration);
    if (half->comm && close_comm)
        close_comm(plugin, half->comm);
    if (half->ring_pinned)
        cuda.unpin(half->ring);
    if (half->ring && unfinished)
        madvise(half->ring, half->ring_bytes, MADV_DONTNEED);
    else if (half->ring)
        munmap(half->ring, half->ring_bytes + (size_t)getpagesize());
    *half = (struct half){0};
}

/* Fast Socket's connect returns at once, and a thread writes to the comm until shortly after the
 * peer has accepted. Only a send waits for that. False if the comm can never be closed safely. */
static bool await_early_comm(const struct carrier *carrier)
{
    uint64_t accepted_ns = carrier->receiver.peer_connected_ns;
    if (!carrier->sender.half.comm || carrier->sender.posted ||
        strcmp(carrier->plugin->name, "FastSocket") != 0)
        return true;
    while (accepted_ns && clock_now_ns() < accepted_ns + SECOND)
        usleep(RETRY_US);
    return accepted_ns != 0;
}

plait_status sender_close(struct carrier *carrier, struct error *error)
{
    (void)error;
    struct sender *sender = &carrier->sender;
    loans_deregister(carrier);
    close_half(carrier->plugin, &sender->half, sender->finished < sender->posted,
               await_early_comm(carrier) ? plugin_close_sender : NULL);
    loans_end(carrier);
    return PLAIT_OK;
}

plait_status receiver_close(struct carrier *carrier, struct error *error)
{
    struct receiver *receiver = &carrier->receiver;
    /* These hold pages that the NIC needs back. */
    while (receiver->consumed < receiver->finished &&
           !plugin_consume(carrier->plugin, receiver->half.comm,
                           receiver->window[receiver->consumed % RECEIVE_WINDOW].request, error))
        receiver->consumed++;
    if (receiver->listener)
        plugin_close_listener(carrier->plugin, receiver->listener);
    close_half(carrier->plugin, &receiver->half, receiver->finished < receiver->posted,
               plugin_close_receiver);
    free(receiver->fragments);
    return PLAIT_OK;
}
