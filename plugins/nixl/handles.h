/* Owners for Plait's handles. */
#ifndef PLAIT_NIXL_HANDLES_H
#define PLAIT_NIXL_HANDLES_H

#include "failure.h"

#include <memory>

namespace plait_nixl
{

template <auto free_handle> struct Freed {
    template <typename Handle> void operator()(Handle *handle) const
    {
        free_handle(handle);
    }
};

using AgentHandle = std::unique_ptr<plait_agent, Freed<plait_agent_destroy>>;
using PeerHandle = std::unique_ptr<plait_peer, Freed<plait_peer_close>>;
using RegionHandle = std::unique_ptr<plait_region, Freed<plait_region_close>>;
using PiecesHandle = std::unique_ptr<plait_pieces, Freed<plait_pieces_release>>;
using TransferHandle = std::unique_ptr<plait_transfer, Freed<plait_transfer_release>>;
using NotificationHandle = std::unique_ptr<plait_notification, Freed<plait_notification_free>>;

/* Calls a function of Plait's whose last argument receives a new handle. */
template <typename Owner, typename Function, typename... Arguments>
Owner make(Function function, Arguments... arguments)
{
    typename Owner::pointer handle = nullptr;
    require(function(arguments..., &handle));
    return Owner(handle);
}

/* Calls a function of Plait's that exports a handle as bytes. */
template <typename Function, typename Handle>
std::string exported(Function function, Handle *handle)
{
    void *bytes = nullptr;
    size_t size = 0;
    require(function(handle, &bytes, &size));
    std::unique_ptr<void, Freed<plait_free>> owner(bytes);
    return {static_cast<const char *>(bytes), size};
}

} // namespace plait_nixl

#endif
