/* What an agent knows of a peer: its metadata and the link to it. */
#include "agent/peer.h"

#include "base/fork.h"
#include "base/options.h"
#include "control/nixl_blob.h"

#include <stdlib.h>

plait_status peer_lock_valid(plait_peer *peer, struct error *error)
{
    if (fork_check(peer->agent->fork_epoch, error))
        return error->status;
    pthread_mutex_lock(&peer->lock);
    if (peer->initiator)
        return PLAIT_OK;
    fail(error, PLAIT_ERR_STALE, "peer \"%s\" was invalidated; refresh or update it",
         peer->name->text);
    pthread_mutex_unlock(&peer->lock);
    return PLAIT_ERR_STALE;
}

plait_status peer_find_link(plait_peer *peer, const plait_pieces *remote,
                            struct initiator **initiator, struct error *error)
{
    if (peer_lock_valid(peer, error))
        return error->status;
    const plait_region *region = remote ? remote->sample : NULL;
    plait_status status = PLAIT_OK;
    if (region && region->owner.serial != peer->serial)
        status = fail(error, PLAIT_ERR_INVALID,
                      "the remote pieces are not in regions of peer \"%s\"", peer->name->text);
    else if (region && region->owner.view != peer->view)
        status = fail(error, PLAIT_ERR_STALE,
                      "the remote regions are from before peer \"%s\" restarted or was invalidated",
                      peer->name->text);
    else
        ref_take(&(*initiator = peer->initiator)->references);
    pthread_mutex_unlock(&peer->lock);
    return status;
}

static plait_status note_name(plait_peer *peer, const char *name, struct error *error)
{
    if (peer->name && strcmp(peer->name->text, name) == 0)
        return PLAIT_OK;
    struct peer_name *noted = malloc(sizeof *noted + strlen(name) + 1);
    if (!noted)
        return fail_no_memory(error);
    noted->earlier = peer->name;
    memcpy(noted->text, name, strlen(name) + 1);
    peer->name = noted;
    return PLAIT_OK;
}

static plait_status adopt_locked(plait_peer *peer, const struct metadata *metadata,
                                 const struct address *dialled, struct initiator **replaced,
                                 struct error *error)
{
    if (!metadata->has_contact)
        return fail(error, PLAIT_ERR_INVALID,
                    "these bytes are an exported region or grant; use plait_peer_import()");
    if (peer->initiator &&
        id_equal(&metadata->identity.incarnation, &peer->metadata->identity.incarnation))
        return PLAIT_OK;
    struct initiator *initiator = NULL;
    if (note_name(peer, metadata->name, error) ||
        initiator_start(peer->agent, metadata, dialled, &initiator, error))
        return error->status;
    *replaced = peer->initiator;
    peer->initiator = initiator;
    peer->view = next_serial();
    return PLAIT_OK;
}

plait_status peer_adopt(plait_peer *peer, struct metadata *metadata, const struct address *dialled,
                        struct error *error)
{
    struct metadata *unwanted = metadata;
    struct initiator *replaced = NULL;
    plait_status status = agent_enter(peer->agent, error);
    if (!status) {
        pthread_mutex_lock(&peer->lock);
        status = adopt_locked(peer, metadata, dialled, &replaced, error);
        if (!status) {
            unwanted = peer->metadata;
            peer->metadata = metadata;
        }
        pthread_mutex_unlock(&peer->lock);
        agent_leave(peer->agent);
    }
    initiator_close(replaced, PLAIT_ERR_STALE, "the peer restarted");
    metadata_free(unwanted);
    return status;
}

plait_status plait_peer_update(plait_peer *peer, const void *bytes, size_t size)
{
    REQUIRE(peer && bytes);
    struct metadata *metadata = NULL;
    if (metadata_decode_either(bytes, size, &metadata, last_error()))
        return last_error()->status;
    return peer_adopt(peer, metadata, NULL, last_error());
}

plait_status peer_new(plait_agent *agent, plait_peer **peer, struct error *error)
{
    if (fork_check(agent->fork_epoch, error))
        return PLAIT_ERR_FORKED;
    *peer = calloc(1, sizeof **peer);
    if (!*peer)
        return fail_no_memory(error);
    ref_take(&agent->references);
    (*peer)->agent = agent;
    (*peer)->serial = next_serial();
    pthread_mutex_init(&(*peer)->lock, NULL);
    return PLAIT_OK;
}

plait_status peer_keep_or_close(plait_status status, plait_peer *made, plait_peer **peer)
{
    if (status)
        plait_peer_close(made);
    else
        *peer = made;
    return status;
}

plait_status plait_connect_metadata(plait_agent *agent, const void *bytes, size_t size,
                                    plait_peer **peer)
{
    REQUIRE(agent && bytes && peer);
    plait_peer *made = NULL;
    if (peer_new(agent, &made, last_error()))
        return last_error()->status;
    return peer_keep_or_close(plait_peer_update(made, bytes, size), made, peer);
}

static void drop_link(plait_peer *peer, plait_status status, const char *reason)
{
    pthread_mutex_lock(&peer->lock);
    struct initiator *initiator = peer->initiator;
    peer->initiator = NULL;
    pthread_mutex_unlock(&peer->lock);
    initiator_close(initiator, status, reason);
}

void plait_peer_invalidate(plait_peer *peer)
{
    if (peer && peer->agent->fork_epoch == fork_epoch())
        drop_link(peer, PLAIT_ERR_STALE, "the peer was invalidated");
}

void plait_peer_close(plait_peer *peer)
{
    if (!peer || peer->agent->fork_epoch != fork_epoch())
        return;
    drop_link(peer, PLAIT_ERR_CANCELLED, "the peer was closed");
    for (struct peer_name *name; (name = peer->name); free(name))
        peer->name = name->earlier;
    metadata_free(peer->metadata);
    agent_release(peer->agent);
    free(peer->address);
    free(peer);
}

const char *plait_peer_name(plait_peer *peer)
{
    if (!peer || peer->agent->fork_epoch != fork_epoch())
        return "";
    pthread_mutex_lock(&peer->lock);
    const char *name = peer->name->text;
    pthread_mutex_unlock(&peer->lock);
    return name;
}

plait_status plait_peer_rail(plait_peer *peer, size_t index, plait_rail_info *info)
{
    REQUIRE(peer && info);
    struct error *error = last_error();
    if (peer_lock_valid(peer, error))
        return error->status;
    plait_rail_info ours = {0};
    plait_status status = initiator_describe_rail(peer->initiator, index, &ours, error);
    pthread_mutex_unlock(&peer->lock);
    return status ? status : info_write(info, &ours, sizeof ours, error);
}
