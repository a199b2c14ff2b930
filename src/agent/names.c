/* Which agents there are to connect to by name. */
#include "agent/agent.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/options.h"

plait_status plait_agent_names(plait_agent *agent, const char *prefix, int64_t timeout_ms,
                               char ***names, size_t *count)
{
    REQUIRE(agent);
    REQUIRE(prefix);
    REQUIRE(timeout_ms != 0);
    REQUIRE(names);
    REQUIRE(count);
    if (fork_check(agent->runtime.fork_epoch, last_error()))
        return last_error()->status;
    ref_take(&agent->runtime.references);
    plait_status status =
        discovery_list(&agent->discovery, prefix, deadline_after_ms(clock_now_ns(), timeout_ms),
                       names, count, last_error());
    agent_release(agent);
    return explain_interruption(status, last_error());
}
