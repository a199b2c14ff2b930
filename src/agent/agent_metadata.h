#ifndef PLAIT_AGENT_AGENT_METADATA_H
#define PLAIT_AGENT_AGENT_METADATA_H

#include "agent/agent.h"

/* As agent_describe(), in NIXL's format. */
plait_status agent_describe_nixl(void *context, void **bytes, size_t *size, struct error *error);

#endif
