/* Taking notifications from an agent's queues, and the address at which it takes replies. */
#include "agent/agent.h"

#include "base/fork.h"
#include "base/options.h"

plait_status plait_queue_take(plait_agent *agent, unsigned queue, int64_t timeout_ms,
                              plait_notification **notification)
{
    REQUIRE(agent && notification);
    REQUIRE(queue < PLAIT_QUEUE_COUNT);
    if (fork_check(agent->runtime.fork_epoch, last_error()))
        return last_error()->status;
    ref_take(&agent->runtime.references);
    plait_status status =
        inbox_take(&agent->runtime.inboxes[queue], deadline_after_ms(clock_now_ns(), timeout_ms),
                   notification, last_error());
    agent_release(agent);
    return status;
}

plait_status plait_queue_fd(plait_agent *agent, unsigned queue, int *fd)
{
    REQUIRE(agent && fd);
    REQUIRE(queue < PLAIT_QUEUE_COUNT);
    if (fork_check(agent->runtime.fork_epoch, last_error()))
        return last_error()->status;
    return inbox_descriptor(&agent->runtime.inboxes[queue], fd, last_error());
}

plait_status plait_notification_take(plait_agent *agent, int64_t timeout_ms,
                                     plait_notification **notification)
{
    return plait_queue_take(agent, 0, timeout_ms, notification);
}

plait_status plait_notification_fd(plait_agent *agent, int *fd)
{
    return plait_queue_fd(agent, 0, fd);
}

plait_status plait_agent_return_address(plait_agent *agent,
                                        uint8_t return_address[PLAIT_ADDRESS_SIZE])
{
    REQUIRE(agent && return_address);
    if (agent_enter(agent, last_error()))
        return last_error()->status;
    runtime_return_address(&agent->runtime, return_address);
    agent_leave(agent);
    return PLAIT_OK;
}
