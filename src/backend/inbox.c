#include "backend/inbox.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    CAPACITY_BYTES = 16 * MIB,
    /* What each counts for beside its text: about a quarter of the memory that it takes. */
    OVERHEAD_BYTES = 48,
};

void inbox_init(struct inbox *inbox)
{
    *inbox = (struct inbox){.fd = -1};
    lock_init(&inbox->lock, RANK_INBOX);
    list_init(&inbox->notifications);
}

void inbox_announce(struct inbox *inbox)
{
    lock_acquire(&inbox->lock);
    bool any_waiter = inbox->waiters > 0;
    atomic_fetch_add(&inbox->arrivals, 1);
    lock_release(&inbox->lock);
    if (any_waiter)
        futex_wake_all(&inbox->arrivals);
}

void inbox_close(struct inbox *inbox)
{
    lock_acquire(&inbox->lock);
    inbox->closed = true;
    /* Whoever watches a duplicate would not see it close. */
    if (inbox->fd >= 0)
        eventfd_write(inbox->fd, 1);
    descriptor_close(&inbox->fd);
    lock_release(&inbox->lock);
    inbox_announce(inbox);
}

void inbox_destroy(struct inbox *inbox)
{
    for (struct notification *queued;
         (queued = list_pop(&inbox->notifications, struct notification, queued));)
        free(queued);
}

static void refund(struct inbox *inbox, size_t cost)
{
    lock_acquire(&inbox->lock);
    inbox->cost -= cost;
    lock_release(&inbox->lock);
}

plait_status inbox_reserve(struct inbox *inbox, const char *sender, uint32_t size,
                           struct notification **queued, struct error *error)
{
    /* A zero byte after the message lets users print one that is text. */
    size_t sender_size = strlen(sender) + 1;
    size_t cost = OVERHEAD_BYTES + size + 1 + sender_size;
    lock_acquire(&inbox->lock);
    bool fits = inbox->cost + cost <= CAPACITY_BYTES;
    if (fits)
        inbox->cost += cost;
    lock_release(&inbox->lock);
    if (!fits)
        return fail(error, PLAIT_ERR_BUSY, "its notification queue is full (%d MiB)",
                    CAPACITY_BYTES / MIB);
    struct notification *made = malloc(sizeof *made + size + 1 + sender_size);
    if (!made) {
        refund(inbox, cost);
        return fail_no_memory(error);
    }
    made->cost = cost;
    made->message[size] = 0;
    made->handle =
        (plait_notification){.sender = memcpy(made->message + size + 1, sender, sender_size),
                             .message = made->message,
                             .size = size};
    *queued = made;
    return PLAIT_OK;
}

void inbox_deliver(struct inbox *inbox, struct notification *queued)
{
    lock_acquire(&inbox->lock);
    if (inbox->fd >= 0 && list_empty(&inbox->notifications))
        eventfd_write(inbox->fd, 1);
    list_append(&inbox->notifications, &queued->queued);
    lock_release(&inbox->lock);
}

void inbox_discard(struct inbox *inbox, struct notification *queued)
{
    refund(inbox, queued->cost);
    free(queued);
}

plait_status inbox_take(struct inbox *inbox, uint64_t deadline_ns,
                        plait_notification **notification, struct error *error)
{
    lock_acquire(&inbox->lock);
    while (list_empty(&inbox->notifications) && !inbox->closed && clock_now_ns() < deadline_ns) {
        unsigned arrivals = atomic_load(&inbox->arrivals);
        inbox->waiters++;
        lock_release(&inbox->lock);
        futex_wait(&inbox->arrivals, arrivals, deadline_ns);
        lock_acquire(&inbox->lock);
        inbox->waiters--;
    }
    struct notification *queued = list_pop(&inbox->notifications, struct notification, queued);
    bool closed = inbox->closed;
    if (queued) {
        eventfd_t ignored = 0;
        inbox->cost -= queued->cost;
        if (inbox->fd >= 0 && list_empty(&inbox->notifications))
            eventfd_read(inbox->fd, &ignored);
    }
    lock_release(&inbox->lock);
    if (!queued)
        return closed ? fail(error, PLAIT_ERR_CANCELLED, "the agent was destroyed") : PLAIT_PENDING;
    *notification = &queued->handle;
    return PLAIT_OK;
}

void plait_notification_free(plait_notification *notification)
{
    if (notification)
        free(container_of(notification, struct notification, handle));
}

/* Made on demand, so that those who never poll pay no system calls for it. */
plait_status inbox_descriptor(struct inbox *inbox, int *fd, struct error *error)
{
    plait_status status = PLAIT_OK;
    lock_acquire(&inbox->lock);
    if (inbox->fd < 0) {
        status = wakeup_open(&inbox->fd, error);
        if (!status && !list_empty(&inbox->notifications))
            eventfd_write(inbox->fd, 1);
    }
    if (!status)
        *fd = inbox->fd;
    lock_release(&inbox->lock);
    return status;
}
