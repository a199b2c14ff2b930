/* A transfer's handle: waiting for it, stopping it, and asking how it went. */
#include "agent/transfer.h"

#include "agent/outbound.h"
#include "base/fork.h"
#include "base/options.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

enum {
    RUNNING,
    AWAITED,
    ENDED
};

/* A small transfer's answer is usually back sooner than a sleeping thread can be woken. */
#define SPIN_NS (100 * MICROSECOND)

static plait_status check_fork(const plait_transfer *transfer)
{
    return fork_check(transfer->initiator->agent->fork_epoch, last_error());
}

static bool is_ours(const plait_transfer *transfer)
{
    return transfer && transfer->initiator->agent->fork_epoch == fork_epoch();
}

void plait_transfer_release(plait_transfer *transfer)
{
    if (!is_ours(transfer) || !ref_drop(&transfer->references))
        return;
    descriptor_close(&transfer->fd);
    plait_pieces_release(transfer->local);
    plait_pieces_release(transfer->remote);
    initiator_release(transfer->initiator);
    free(transfer);
}

static void add_bits(atomic_uint *bits, unsigned more)
{
    if (more & ~atomic_load_explicit(bits, memory_order_relaxed))
        atomic_fetch_or(bits, more);
}

void transfer_note_paths(plait_transfer *transfer, unsigned local, unsigned remote)
{
    add_bits(&transfer->local_path, local);
    add_bits(&transfer->remote_path, remote);
}

void transfer_end_locked(plait_transfer *transfer, uint64_t now_ns)
{
    transfer->ended_ns = now_ns;
    ref_take(&transfer->references);
    if (atomic_exchange(&transfer->state, ENDED) == AWAITED)
        transfer->has_sleeper = true;
    if (transfer->fd >= 0)
        eventfd_write(transfer->fd, 1);
}

void transfer_announce(plait_transfer *transfer)
{
    if (transfer->has_sleeper)
        futex_wake_all(&transfer->state);
    plait_transfer_release(transfer);
}

static bool has_ended(const plait_transfer *transfer)
{
    return atomic_load(&transfer->state) == ENDED;
}

/* Reads the express channel on this thread, until shortly after the post. */
static void collect_answer(plait_transfer *transfer)
{
    struct initiator *initiator = transfer->initiator;
    while (!has_ended(transfer) && clock_now_ns() < transfer->posted_ns + SPIN_NS) {
        sched_yield();
        pthread_mutex_lock(&initiator->lock);
        struct channel *express = initiator->link.express;
        struct outbound *connection = express ? express->connection : NULL;
        bool borrowed = connection && !has_ended(transfer) && outbound_borrow(connection);
        pthread_mutex_unlock(&initiator->lock);
        if (borrowed)
            outbound_help(connection, true);
    }
}

plait_status plait_transfer_wait(plait_transfer *transfer, int64_t timeout_ms)
{
    REQUIRE(transfer);
    if (check_fork(transfer))
        return PLAIT_ERR_FORKED;
    if (timeout_ms && !has_ended(transfer)) {
        uint64_t deadline_ns = deadline_after_ms(clock_now_ns(), timeout_ms);
        if (transfer->core.size_class == CLASS_EXPRESS)
            collect_answer(transfer);
        unsigned running = RUNNING;
        atomic_compare_exchange_strong(&transfer->state, &running, AWAITED);
        while (!has_ended(transfer) && clock_now_ns() < deadline_ns)
            futex_wait(&transfer->state, AWAITED, deadline_ns);
    }
    if (!has_ended(transfer))
        return PLAIT_PENDING;
    const struct transfer *core = &transfer->core;
    if (!core->error.status)
        return PLAIT_OK;
    const char *what = core->op == OP_READ ? "READ from" : "WRITE to";
    return fail(last_error(), core->error.status, "%s \"%.48s\": %s",
                transfer->local ? what : "notification to", transfer->initiator->peer_name,
                core->error.text);
}

plait_status plait_transfer_fd(plait_transfer *transfer, int *fd)
{
    REQUIRE(transfer && fd);
    if (check_fork(transfer))
        return PLAIT_ERR_FORKED;
    plait_status status = PLAIT_OK;
    pthread_mutex_lock(&transfer->initiator->lock);
    if (transfer->fd < 0)
        transfer->fd = DESCRIPTOR_OPEN(eventfd(has_ended(transfer), EFD_CLOEXEC | EFD_NONBLOCK));
    if (transfer->fd < 0)
        status = fail_errno(last_error(), PLAIT_ERR_SYSTEM, errno, "cannot make a descriptor");
    else
        *fd = transfer->fd;
    pthread_mutex_unlock(&transfer->initiator->lock);
    return status;
}

void plait_transfer_cancel(plait_transfer *transfer)
{
    if (!is_ours(transfer))
        return;
    struct error error;
    fail(&error, PLAIT_ERR_CANCELLED, "cancelled");
    uint64_t now_ns = initiator_lock(transfer->initiator);
    link_stop(&transfer->initiator->link, &transfer->core, &error, now_ns);
    initiator_unlock(transfer->initiator, now_ns);
}

static const char *slow_reason(const plait_transfer_info *info, const struct routes *routes)
{
    if (info->local_path & PLAIT_PATH_PLAIN_COPIES)
        return gpu_slow_reason();
    if (info->remote_path & PLAIT_PATH_PLAIN_COPIES)
        return "the peer has no copy kernel, so each piece takes one copy; its log says why";
    for (unsigned i = 0; i < routes->count; i++)
        if (routes->at[i].spare && info->rails >> i & 1)
            return "no paired NICs reached the peer, so the kernel chose the route";
    return NULL;
}

plait_status plait_transfer_describe(plait_transfer *transfer, plait_transfer_info *info)
{
    REQUIRE(transfer && info);
    if (check_fork(transfer))
        return PLAIT_ERR_FORKED;
    pthread_mutex_lock(&transfer->initiator->lock);
    plait_transfer_info ours = {
        .backend = "tcp",
        .bytes = transfer->core.bytes,
        .placed_bytes = transfer->core.placed,
        .duration_ns = elapsed_ns(has_ended(transfer) ? transfer->ended_ns : clock_now_ns(),
                                  transfer->posted_ns),
        .rails = transfer->core.rails,
        .local_path = transfer->local_path,
        .remote_path = transfer->remote_path};
    pthread_mutex_unlock(&transfer->initiator->lock);
    ours.slow_reason = slow_reason(&ours, &transfer->initiator->routes);
    return info_write(info, &ours, sizeof ours, last_error());
}
