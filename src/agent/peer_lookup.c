/* Finding a peer's metadata, when the user has not brought it. */
#include "agent/peer.h"

#include "base/fork.h"
#include "base/options.h"
#include "control/fetch.h"

static plait_status plan_by_token(plait_peer *peer, struct fetch_plan *plan, struct id *token,
                                  struct error *error)
{
    pthread_mutex_lock(&peer->lock);
    *token = peer->metadata->identity.token;
    plait_status status =
        routes_plan(&plan->routes, &peer->agent->host, &peer->metadata->endpoints, NULL, error);
    pthread_mutex_unlock(&peer->lock);
    plan->key = (struct fetch_key){FETCH_KEY_TOKEN, token, sizeof *token};
    return status;
}

plait_status plait_peer_refresh(plait_peer *peer, int64_t timeout_ms)
{
    REQUIRE(peer);
    REQUIRE(timeout_ms != 0);
    struct error *error = last_error();
    const struct settings *settings = &peer->agent->settings;
    struct fetch_plan plan = {.address = peer->address,
                              .key = {*settings->secret ? FETCH_KEY_SECRET : FETCH_KEY_NONE,
                                      settings->secret, strlen(settings->secret)},
                              .deadline_ns = deadline_after_ms(clock_now_ns(), timeout_ms),
                              .patience_ns = settings->connect_timeout_ns};
    struct id token;
    struct metadata *metadata = NULL;
    unsigned route = 0;
    if (fork_check(peer->agent->fork_epoch, error) ||
        (!peer->address && plan_by_token(peer, &plan, &token, error)) ||
        fetch_metadata(&plan, &metadata, &route, error))
        return error->status;
    return peer_adopt(peer, metadata, peer->address ? &plan.routes.at[route].remote : NULL, error);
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
    return peer_keep_or_close(made->address ? plait_peer_refresh(made, timeout_ms)
                                            : fail_no_memory(last_error()),
                              made, peer);
}
