#ifndef PLAIT_AGENT_AGENT_H
#define PLAIT_AGENT_AGENT_H

#include "agent/backends.h"
#include "backend/link/link_backend.h"
#include "control/listener.h"
#include "control/metadata.h"
#include "control/metrics.h"
#include "discovery/network.h"
#include "stream/table.h"

struct plait_agent {
    struct runtime runtime;
    struct network network;
    struct backends backends;
    struct link_backend *link; /* one of those: the listener and streams are its alone */
    struct stream_table streams;
    struct listener listener;
    struct discovery discovery;
    struct metrics metrics;
};

/* After PLAIT_OK, agent_leave() must follow. */
static inline plait_status agent_enter(plait_agent *agent, struct error *error)
{
    return runtime_enter(&agent->runtime, error);
}

static inline void agent_leave(plait_agent *agent)
{
    runtime_leave(&agent->runtime);
}

static inline void agent_release(plait_agent *agent)
{
    runtime_release(&agent->runtime);
}

/* A number that this process has not used before, and never 0. */
uint64_t next_serial(void);
/* The whole metadata; the context is the agent. */
plait_status agent_describe(void *context, void **bytes, size_t *size, struct error *error);
/* The same in NIXL's format. */
plait_status agent_describe_nixl(void *context, void **bytes, size_t *size, struct error *error);
/* Metadata with the given regions and no way to connect. */
plait_status agent_export(plait_agent *agent, plait_region *const *regions, size_t count,
                          void **bytes, size_t *size, struct error *error);

#endif
