/* Finding a peer's metadata, when the user has not brought it, and letting peers find ours. */
#include "agent/peer.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/options.h"
#include "control/fetch.h"

#include <stdlib.h>

#define TURN_NS SECOND

static plait_status plan_by_token(plait_peer *peer, struct fetch_plan *plan, struct error *error)
{
    if (agent_enter(peer->agent, error))
        return error->status;
    lock_acquire(&peer->lock);
    plan->credential = (struct credential){.kind = KEY_TOKEN, .identity = peer->metadata->identity};
    plait_status status = PLAIT_OK;
    if (peer->metadata->foreign)
        status = fail(error, PLAIT_ERR_INVALID,
                      "NIXL's metadata does not say where to fetch more; give the new metadata to "
                      "plait_peer_update(), or connect to nixl://HOST:PORT");
    else if (peer->metadata->from_return_address)
        status = fail(error, PLAIT_ERR_AUTH,
                      "a return address does not give the sender's metadata; have it send that, or "
                      "exported regions");
    else
        status = link_backend_plan_routes(peer->agent->link, peer_link(peer),
                                          &peer->metadata->endpoints, &plan->routes, error);
    lock_release(&peer->lock);
    agent_leave(peer->agent);
    return status;
}

static void invalidate(struct follower *follower)
{
    plait_peer_invalidate(container_of(follower, plait_peer, follower));
}

static plait_status discover(plait_peer *peer, uint64_t deadline_ns, struct error *error)
{
    struct discovery *discovery = &peer->agent->discovery;
    struct finding found;
    if (fork_check(peer->agent->runtime.fork_epoch, error) ||
        discovery_find(discovery, peer->address, deadline_ns, &peer->follower, &found, error) ||
        peer_adopt(peer, found.metadata, found.dialled.port ? &found.dialled : NULL, error))
        return error->status;
    /* Its agent may have left since it was found, and adopting would hide that. */
    followers_repeat(&discovery->followers, &peer->follower);
    return PLAIT_OK;
}

/* From `address`, or with NULL from wherever the metadata says that the peer is. */
static plait_status fetch_from(plait_peer *peer, const char *address, uint64_t deadline_ns,
                               struct error *error)
{
    const struct settings *settings = &peer->agent->runtime.settings;
    struct fetch_plan plan = {.address = address,
                              .credential = {.kind = *settings->secret ? KEY_SECRET : KEY_NONE,
                                             .secret = settings->secret},
                              .tls = peer->agent->runtime.tls,
                              .deadline_ns = deadline_ns,
                              .patience_ns = settings->connect_timeout_ns};
    struct metadata *metadata = NULL;
    unsigned route = 0;
    if ((!address && plan_by_token(peer, &plan, error)) ||
        fetch_metadata(&plan, &metadata, &route, error))
        return error->status;
    return peer_adopt(peer, metadata, address ? &plan.routes.at[route].remote : NULL, error);
}

static bool has_several_addresses(plait_peer *peer)
{
    unsigned count = 0;
    lock_acquire(&peer->lock);
    for (unsigned i = 0; peer->metadata && i < peer->metadata->endpoints.count; i++)
        if (peer->metadata->endpoints.at[i].kind == ENDPOINT_NIC)
            count++;
    lock_release(&peer->lock);
    return count > 1;
}

/* The address that the user gave comes first and last, since only that finds a peer that has
 * restarted. But it may be the one that the peer has lost. */
static plait_status fetch(plait_peer *peer, uint64_t deadline_ns, struct error *error)
{
    if (fork_check(peer->agent->runtime.fork_epoch, error))
        return error->status;
    if (peer->address && has_several_addresses(peer)) {
        uint64_t turn_ns = min_u64(TURN_NS, elapsed_ns(deadline_ns, clock_now_ns()) / 3);
        plait_status status = fetch_from(peer, peer->address, clock_now_ns() + turn_ns, error);
        if (status != PLAIT_ERR_UNREACHABLE)
            return status;
        if (!fetch_from(peer, NULL, clock_now_ns() + turn_ns, error))
            return PLAIT_OK;
    }
    return fetch_from(peer, peer->address, deadline_ns, error);
}

plait_status plait_peer_refresh(plait_peer *peer, int64_t timeout_ms)
{
    REQUIRE(peer);
    REQUIRE(timeout_ms != 0);
    struct error *error = last_error();
    uint64_t deadline_ns = deadline_after_ms(clock_now_ns(), timeout_ms);
    if (peer->follower.left)
        return explain_interruption(discover(peer, deadline_ns, error), error);
    return explain_interruption(fetch(peer, deadline_ns, error), error);
}

plait_status plait_connect(plait_agent *agent, const char *address, int64_t timeout_ms,
                           plait_peer **peer)
{
    REQUIRE(agent && address && peer);
    REQUIRE(timeout_ms != 0);
    plait_peer *made = NULL;
    if (peer_new(agent, &made, last_error()))
        return last_error()->status;
    made->address = strdup(address);
    made->follower.left = discovery_handles(address) ? invalidate : NULL;
    if (!made->address)
        return peer_keep_or_close(fail_no_memory(last_error()), made, peer);
    return peer_keep_or_close(plait_peer_refresh(made, timeout_ms), made, peer);
}

plait_status plait_agent_publish(plait_agent *agent, const char *where, int64_t timeout_ms)
{
    REQUIRE(agent && where);
    REQUIRE(timeout_ms != 0);
    if (fork_check(agent->runtime.fork_epoch, last_error()))
        return last_error()->status;
    /* Another thread may destroy the agent to end the wait. */
    ref_take(&agent->runtime.references);
    plait_status status = discovery_publish(
        &agent->discovery, where, deadline_after_ms(clock_now_ns(), timeout_ms), last_error());
    agent_release(agent);
    return explain_interruption(status, last_error());
}

plait_status plait_agent_withdraw(plait_agent *agent, int64_t timeout_ms)
{
    REQUIRE(agent);
    REQUIRE(timeout_ms != 0);
    if (fork_check(agent->runtime.fork_epoch, last_error()))
        return last_error()->status;
    ref_take(&agent->runtime.references);
    plait_status status = discovery_withdraw(
        &agent->discovery, deadline_after_ms(clock_now_ns(), timeout_ms), last_error());
    agent_release(agent);
    return explain_interruption(status, last_error());
}
