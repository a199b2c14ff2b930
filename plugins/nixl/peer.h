#ifndef PLAIT_NIXL_PEER_H
#define PLAIT_NIXL_PEER_H

#include "handles.h"

#include <chrono>
#include <deque>

namespace plait_nixl
{

/* A peer, and the bare notifications on their way to it. Any thread may call. */
class Peer
{
  public:
    using Deadline = std::chrono::steady_clock::time_point;

    Peer(plait_agent *agent, const std::string &contact);

    plait_peer *handle() const
    {
        return peer.get();
    }
    /* NIXL gives a bare notification no handle, so its failure can only be logged. That is done by
     * a later call of this or the next. */
    void notify(const std::string &message, const Log &log);
    /* Waits for bare notifications until the deadline, then ends all the peer's transfers. */
    void close(Deadline deadline, const Log &log);

  private:
    void collect_outcomes(Deadline deadline, const Log &log);

    PeerHandle peer;
    std::mutex lock;
    std::deque<TransferHandle> notifications;
};

} // namespace plait_nixl

#endif
