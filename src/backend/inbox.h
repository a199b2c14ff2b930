/* One queue of notifications that have arrived and that the user has not taken. Any thread. */
#ifndef PLAIT_BACKEND_INBOX_H
#define PLAIT_BACKEND_INBOX_H

#include "base/error.h"
#include "base/list.h"

#include "base/lock.h"

struct notification {
    plait_notification handle;
    struct list queued;
    size_t cost;
    uint8_t return_address[PLAIT_ADDRESS_SIZE];
    uint8_t message[];
};

struct inbox {
    struct lock lock;
    struct list notifications;
    size_t cost; /* of those queued and those still arriving */
    atomic_uint arrivals;
    unsigned waiters;
    int fd;
    bool closed;
};

void inbox_init(struct inbox *inbox);
/* Ends every wait. */
void inbox_close(struct inbox *inbox);
void inbox_destroy(struct inbox *inbox);

/* Makes room for a message before any of its request is applied, so that a full queue refuses the
 * whole of it. One of the next two must follow. */
plait_status inbox_reserve(struct inbox *inbox, const char *sender, uint32_t size,
                           struct notification **queued, struct error *error);
void inbox_deliver(struct inbox *inbox, struct notification *queued);
void inbox_discard(struct inbox *inbox, struct notification *queued);
/* Wakes those who wait, after deliveries. It is apart so that the answers can go out first: a
 * thread that is woken may take the core. */
void inbox_announce(struct inbox *inbox);

plait_status inbox_take(struct inbox *inbox, uint64_t deadline_ns,
                        plait_notification **notification, struct error *error);
plait_status inbox_descriptor(struct inbox *inbox, int *fd, struct error *error);

#endif
