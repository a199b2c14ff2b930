#include "peer.h"

#include <algorithm>

namespace plait_nixl
{

Peer::Peer(plait_agent *agent, const std::string &contact)
    : peer(make<PeerHandle>(plait_connect_metadata, agent, contact.data(), contact.size()))
{
}

void Peer::collect_outcomes(Deadline deadline, const Log &log)
{
    using namespace std::chrono;
    for (; !notifications.empty(); notifications.pop_front()) {
        int64_t left_ms = ceil<milliseconds>(deadline - steady_clock::now()).count();
        plait_status status =
            plait_transfer_wait(notifications.front().get(), std::max<int64_t>(left_ms, 0));
        if (status == PLAIT_PENDING)
            return;
        if (status != PLAIT_OK)
            log.error(plait_last_error());
    }
}

void Peer::notify(const std::string &message, const Log &log)
{
    std::lock_guard held(lock);
    notifications.push_back(
        make<TransferHandle>(plait_notify, peer.get(), message.data(), message.size()));
    collect_outcomes(Deadline(), log);
}

void Peer::close(Deadline deadline, const Log &log)
{
    std::lock_guard held(lock);
    collect_outcomes(deadline, log);
    plait_peer_invalidate(peer.get());
    collect_outcomes(Deadline(), log);
}

} // namespace plait_nixl
