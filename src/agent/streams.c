/* The start of an agent's streams. The rest of their life is in stream/. */
#include "agent/agent.h"

#include "base/options.h"
#include "stream/stream.h"

plait_status plait_stream_listen(plait_agent *agent, uint8_t address[PLAIT_ADDRESS_SIZE],
                                 plait_stream **stream)
{
    REQUIRE(agent && address && stream);
    if (agent_enter(agent, last_error()))
        return last_error()->status;
    plait_status status = stream_start(&agent->streams, NULL, stream, last_error());
    agent_leave(agent);
    if (!status)
        memcpy(address, (*stream)->address, PLAIT_ADDRESS_SIZE);
    return status;
}

plait_status plait_stream_connect(plait_agent *agent, const uint8_t address[PLAIT_ADDRESS_SIZE],
                                  plait_stream **stream)
{
    REQUIRE(agent && address && stream);
    struct contact far;
    if (contact_read(address, &far, last_error()) || agent_enter(agent, last_error()))
        return last_error()->status;
    plait_status status = stream_start(&agent->streams, &far, stream, last_error());
    if (!status)
        stream_signal(*stream, STREAM_OPEN);
    agent_leave(agent);
    return status;
}
