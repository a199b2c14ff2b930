#include "agent/placement.h"

#include "agent/agent.h"

static uint64_t crowding(struct placement *placement, plait_agent *agent, unsigned loop)
{
    return (uint64_t)placement->channels[loop] << 32 | agent->loops[loop].load;
}

struct loop *placement_choose(struct placement *placement, plait_agent *agent, bool express)
{
    unsigned best = express ? 0 : 1;
    for (unsigned i = 2; i < agent->loop_count && !express; i++)
        if (crowding(placement, agent, i) < crowding(placement, agent, best))
            best = i;
    placement->channels[best]++;
    return &agent->loops[best];
}

void placement_vacate(struct placement *placement, plait_agent *agent, const struct loop *loop)
{
    placement->channels[loop - agent->loops]--;
}
