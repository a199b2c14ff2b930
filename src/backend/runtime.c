#include "backend/runtime.h"

#include "base/fork.h"
#include "control/contact.h"
#include "topology/affinity.h"

plait_status runtime_enter(struct runtime *runtime, struct error *error)
{
    if (fork_check(runtime->fork_epoch, error))
        return error->status;
    if (!gate_enter(&runtime->running))
        return fail(error, PLAIT_ERR_STALE, "the agent was destroyed");
    return PLAIT_OK;
}

void runtime_leave(struct runtime *runtime)
{
    gate_leave(&runtime->running);
}

void runtime_release(struct runtime *runtime)
{
    if (ref_drop(&runtime->references))
        runtime->destroy(runtime);
}

struct interface runtime_find_interface(struct runtime *runtime, const struct address *address)
{
    struct interface copy = {.nic = -1, .node = UNKNOWN_NODE};
    pthread_rwlock_rdlock(&runtime->host_lock);
    const struct interface *found = host_find(&runtime->host, address);
    if (found)
        copy = *found;
    pthread_rwlock_unlock(&runtime->host_lock);
    return copy;
}

struct endpoints runtime_endpoints(struct runtime *runtime)
{
    pthread_rwlock_rdlock(&runtime->host_lock);
    struct endpoints copy = runtime->endpoints;
    pthread_rwlock_unlock(&runtime->host_lock);
    return copy;
}

void runtime_return_address(struct runtime *runtime, uint8_t address[PLAIT_ADDRESS_SIZE])
{
    struct contact contact = {.identity = runtime->reply_identity,
                              .endpoints = runtime_endpoints(runtime)};
    contact_write(&contact, address);
}
