/* What an agent's backends and streams share. Its threads and sockets end with
 * plait_agent_destroy(); its memory, with the last handle. */
#ifndef PLAIT_BACKEND_RUNTIME_H
#define PLAIT_BACKEND_RUNTIME_H

#include "backend/inbox.h"
#include "backend/placement.h"
#include "link/handshake.h"
#include "memory/gpu.h"
#include "memory/registry.h"
#include "stats/counters.h"
#include "topology/routes.h"

#include <openssl/types.h>

struct runtime {
    atomic_size_t references;
    void (*destroy)(struct runtime *runtime);
    unsigned fork_epoch;
    uint64_t serial;
    struct gate running; /* held by calls that start something; never across a wait for a peer */

    char name[PLAIT_MAX_NAME + 1], host_name[PLAIT_MAX_HOST + 1];
    struct identity identity, reply_identity;
    SSL_CTX *tls;
    struct settings settings;
    struct logger logger;

    /* Guards the next two once the agent runs. Nothing is locked under it. */
    pthread_rwlock_t host_lock;
    struct host host;
    struct endpoints endpoints;
    atomic_uint host_changes; /* links compare it with the count that they last saw */

    struct registry registry;
    struct gpus gpus;
    struct inbox inboxes[PLAIT_QUEUE_COUNT];
    struct counters counters;

    /* The first is the control thread: the listener, the timers and every express channel. It is
     * usually asleep, so the kernel runs it at once when something small arrives. */
    struct loop *loops;
    unsigned loop_count;
    struct nodes nodes;
};

/* After PLAIT_OK, runtime_leave() must follow. */
plait_status runtime_enter(struct runtime *runtime, struct error *error);
void runtime_leave(struct runtime *runtime);
void runtime_release(struct runtime *runtime);

/* Its name is empty, and its node unknown, if no interface has the address. */
struct interface runtime_find_interface(struct runtime *runtime, const struct address *address);
struct endpoints runtime_endpoints(struct runtime *runtime);
void runtime_return_address(struct runtime *runtime, uint8_t address[PLAIT_ADDRESS_SIZE]);

#endif
