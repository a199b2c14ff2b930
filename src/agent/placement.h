/* Which thread runs a channel. */
#ifndef PLAIT_AGENT_PLACEMENT_H
#define PLAIT_AGENT_PLACEMENT_H

#include "base/loop.h"
#include "base/settings.h"

/* How many of one link's channels each loop has. A link's channels are busy at the same time while
 * other links' may be idle, so it is these that must not share a thread. Any thread. */
struct placement {
    atomic_ushort channels[1 + MAX_WORKERS];
};

struct loop *placement_choose(struct placement *placement, plait_agent *agent, bool express);
void placement_vacate(struct placement *placement, plait_agent *agent, const struct loop *loop);

#endif
