#include "backend/ucx/internal.h"

#include <stdlib.h>

static void describe(const struct backend *backend, struct metadata *metadata)
{
    metadata->ucx_address = worker_of(backend)->address;
}

static bool is_offered(const struct metadata *metadata)
{
    return metadata->ucx_address.size != 0;
}

static plait_status open_peer(struct backend *backend, const struct metadata *metadata,
                              const struct address *dialled, struct backend_peer **peer,
                              struct error *error)
{
    (void)dialled;
    struct ucx_peer *made = calloc(1, sizeof *made);
    if (made)
        made->endpoint =
            ucx_endpoint_new(worker_of(backend), metadata->ucx_address, metadata->foreign);
    if (!made || !made->endpoint) {
        free(made);
        return fail_no_memory(error);
    }
    made->base.references = 1;
    made->base.ops = backend->ops;
    made->runtime = backend->runtime;
    ref_take(&made->runtime->references);
    memcpy(made->name, metadata->name, sizeof made->name);
    struct peer_labels labels = {made->name, metadata->host_name, &metadata->identity.incarnation};
    meter_open(&made->meter, &made->runtime->counters, AS_INITIATOR, labels,
               backend_name(BACKEND_UCX));
    *peer = &made->base;
    return PLAIT_OK;
}

static void close_peer(struct backend_peer *base, plait_status status, const char *reason)
{
    struct ucx_peer *peer = container_of(base, struct ucx_peer, base);
    ucx_endpoint_close(peer->endpoint, status, reason);
    meter_close(&peer->meter, &peer->runtime->counters);
    ucx_peer_release(peer);
}

void ucx_peer_release(struct ucx_peer *peer)
{
    if (!ref_drop(&peer->base.references))
        return;
    ucx_endpoint_release(peer->endpoint);
    runtime_release(peer->runtime);
    free(peer);
}

static const char *why_unusable(const struct posting *posting)
{
    if (posting->local->lacks_backend_key)
        return "a local region was registered without the option `ucx`";
    return "a remote region came from a grant, or was registered without the option `ucx`";
}

const struct backend_ops ucx_backend_ops = {
    .probe = ucx_probe,
    .start = ucx_worker_start,
    .stop = ucx_worker_stop,
    .free = ucx_worker_free,
    .open_region = ucx_open_region,
    .close_region = ucx_close_region,
    .describe = describe,
    .is_offered = is_offered,
    .open_peer = open_peer,
    .close_peer = close_peer,
    .why_unusable = why_unusable,
    .post = ucx_transfer_post,
};
