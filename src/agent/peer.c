/* What an agent knows of a peer: its metadata and the backends that reach it. */
#include "agent/peer.h"

#include "backend/link/initiator/initiator.h"
#include "base/fork.h"
#include "base/options.h"
#include "control/contact.h"
#include "discovery/nixl/blob.h"

#include <stdio.h>
#include <stdlib.h>

plait_status peer_lock_valid(plait_peer *peer, struct error *error)
{
    if (fork_check(peer->agent->runtime.fork_epoch, error))
        return error->status;
    lock_acquire(&peer->lock);
    if (peer->backends.count)
        return PLAIT_OK;
    fail(error, PLAIT_ERR_STALE, "peer \"%s\" was invalidated; refresh or update it",
         peer->name->text);
    lock_release(&peer->lock);
    return PLAIT_ERR_STALE;
}

/* Why the backend cannot carry the transfer, or NULL. */
static const char *why_unusable(const plait_peer *peer, const struct posting *posting,
                                enum backend_id id)
{
    if (!peer->backends.at[id])
        return settings_offer(&peer->agent->runtime.settings, id)
                   ? "the peer does not offer it"
                   : "it is not in the setting `backends`";
    if ((posting->queue || posting->pings) && backend_table[id] != &link_backend_ops)
        return "it has no pings, and only the program's own queue of notifications";
    if (backend_table[id]->why_unusable && posting->remote &&
        (posting->local->lacks_backend_key || posting->remote->lacks_backend_key))
        return backend_table[id]->why_unusable(posting);
    return NULL;
}

/* The first that can carry the transfer, or else one that is worth explaining. */
static enum backend_id prefer(const plait_peer *peer, const struct posting *posting)
{
    const struct settings *settings = &peer->agent->runtime.settings;
    enum backend_id best = settings->backends[0];
    for (unsigned i = 1; i < settings->backend_count && why_unusable(peer, posting, best); i++)
        if (peer->backends.at[settings->backends[i]])
            best = settings->backends[i];
    return best;
}

static plait_status choose_locked(plait_peer *peer, const struct posting *posting,
                                  struct backend_peer **chosen, struct error *error)
{
    ASSERT_HELD(&peer->lock);
    enum backend_id id = prefer(peer, posting);
    if (posting->options.backend && backend_find(posting->options.backend, &id, error))
        return fail(error, error->status, "backend %s", error->text);
    const char *why = why_unusable(peer, posting, id);
    if (why)
        return fail(error, PLAIT_ERR_INVALID, "the backend %s cannot carry this to \"%.64s\": %s",
                    backend_name(id), peer->name->text, why);
    *chosen = peer->backends.at[id];
    ref_take(&(*chosen)->references);
    return PLAIT_OK;
}

plait_status peer_choose_backend(plait_peer *peer, const struct posting *posting,
                                 struct backend_peer **chosen, struct error *error)
{
    if (peer_lock_valid(peer, error))
        return error->status;
    const plait_region *region = posting->remote ? posting->remote->sample : NULL;
    plait_status status = PLAIT_OK;
    if (region && region->owner.serial != peer->serial)
        status = fail(error, PLAIT_ERR_INVALID,
                      "the remote pieces are not in regions of peer \"%s\"", peer->name->text);
    else if (region && region->owner.view != peer->view)
        status = fail(error, PLAIT_ERR_STALE,
                      "the remote regions are from before peer \"%s\" restarted or was invalidated",
                      peer->name->text);
    else
        status = choose_locked(peer, posting, chosen, error);
    lock_release(&peer->lock);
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

/* The caller counted itself among the closers as it took `backends` out of the peer. */
static void close_backends(plait_peer *peer, struct peer_backends backends, plait_status status,
                           const char *reason)
{
    for (enum backend_id id = 0; id < BACKEND_COUNT; id++)
        if (backends.at[id])
            backend_table[id]->close_peer(backends.at[id], status, reason);
    lock_acquire(&peer->lock);
    peer->closers--;
    if (!peer->closers)
        pthread_cond_broadcast(&peer->closed);
    lock_release(&peer->lock);
}

static plait_status open_backends(plait_agent *agent, const struct metadata *metadata,
                                  const struct address *dialled, struct peer_backends *opened,
                                  struct error *error)
{
    enum backend_id missing = BACKEND_COUNT;
    for (enum backend_id id = 0; id < BACKEND_COUNT; id++) {
        const struct backend_ops *ops = backend_table[id];
        if (!ops->is_offered(metadata))
            continue;
        if (!settings_offer(&agent->runtime.settings, id)) {
            missing = (enum backend_id)min_u64(missing, id);
            continue;
        }
        if (ops->open_peer(agent->backends.at[id], metadata, dialled, &opened->at[id], error))
            return error->status;
        opened->count++;
    }
    if (opened->count)
        return PLAIT_OK;
    ASSERT(missing != BACKEND_COUNT); /* metadata with a contact offers something */
    return fail(error, PLAIT_ERR_INVALID,
                "%s \"%.64s\" shares no backend with this agent; add %s to the setting `backends`",
                metadata->foreign ? "NIXL agent" : "peer", metadata->name, backend_name(missing));
}

/* `*unwanted` is left for the caller to close, without the lock. */
static plait_status adopt_locked(plait_peer *peer, const struct metadata *metadata,
                                 const struct address *dialled, struct peer_backends *unwanted,
                                 struct error *error)
{
    ASSERT_HELD(&peer->lock);
    if (!metadata->has_contact)
        return fail(error, PLAIT_ERR_INVALID, "%s; use plait_peer_import()",
                    metadata->foreign ? "this NIXL metadata has no address, and may be partial"
                                      : "these bytes are an exported region or grant");
    if (peer->backends.count &&
        id_equal(&metadata->identity.incarnation, &peer->metadata->identity.incarnation)) {
        for (enum backend_id id = 0; id < BACKEND_COUNT; id++)
            if (peer->backends.at[id] && backend_table[id]->update_peer)
                backend_table[id]->update_peer(peer->backends.at[id], metadata, dialled);
        return PLAIT_OK;
    }
    if (open_backends(peer->agent, metadata, dialled, unwanted, error) ||
        note_name(peer, metadata->name, error))
        return error->status;
    struct peer_backends opened = *unwanted;
    *unwanted = peer->backends;
    peer->backends = opened;
    peer->view = next_serial();
    return PLAIT_OK;
}

plait_status peer_adopt(plait_peer *peer, struct metadata *metadata, const struct address *dialled,
                        struct error *error)
{
    if (agent_enter(peer->agent, error)) {
        metadata_free(metadata);
        return error->status;
    }
    struct metadata *unwanted = metadata;
    struct peer_backends replaced = {0};
    lock_acquire(&peer->lock);
    plait_status status = adopt_locked(peer, metadata, dialled, &replaced, error);
    if (!status) {
        unwanted = peer->metadata;
        peer->metadata = metadata;
    }
    peer->closers++;
    lock_release(&peer->lock);
    agent_leave(peer->agent);
    close_backends(peer, replaced, PLAIT_ERR_STALE, "the peer restarted");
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
    if (fork_check(agent->runtime.fork_epoch, error))
        return PLAIT_ERR_FORKED;
    *peer = calloc(1, sizeof **peer);
    if (!*peer)
        return fail_no_memory(error);
    ref_take(&agent->runtime.references);
    (*peer)->agent = agent;
    (*peer)->serial = next_serial();
    lock_init(&(*peer)->lock, RANK_PEER);
    pthread_cond_init(&(*peer)->closed, NULL);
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

plait_status plait_connect_back(plait_agent *agent, const char *sender,
                                const uint8_t return_address[PLAIT_ADDRESS_SIZE], plait_peer **peer)
{
    REQUIRE(agent && sender && peer);
    struct error *error = last_error();
    if (!return_address)
        return fail(error, PLAIT_ERR_INVALID,
                    "the notification from \"%.64s\" came by a backend that has no return "
                    "addresses; connect to that agent, and notify it",
                    sender);
    struct contact contact;
    plait_peer *made = NULL;
    if (contact_read(return_address, &contact, error) || peer_new(agent, &made, error))
        return error->status;
    struct metadata *metadata = malloc(sizeof *metadata);
    if (!metadata)
        return peer_keep_or_close(fail_no_memory(error), made, peer);
    *metadata = (struct metadata){.identity = contact.identity,
                                  .has_contact = true,
                                  .endpoints = contact.endpoints,
                                  .from_return_address = true};
    snprintf(metadata->name, sizeof metadata->name, "%s", sender);
    return peer_keep_or_close(peer_adopt(made, metadata, NULL, error), made, peer);
}

static void drop_backends(plait_peer *peer, plait_status status, const char *reason)
{
    lock_acquire(&peer->lock);
    struct peer_backends backends = peer->backends;
    peer->backends = (struct peer_backends){0};
    peer->closers++;
    lock_release(&peer->lock);
    close_backends(peer, backends, status, reason);
    /* Another invalidation, or an update after a restart, may have taken backends whose transfers
     * still use memory. */
    lock_acquire(&peer->lock);
    while (peer->closers)
        lock_wait(&peer->lock, &peer->closed);
    lock_release(&peer->lock);
}

void plait_peer_invalidate(plait_peer *peer)
{
    if (peer && peer->agent->runtime.fork_epoch == fork_epoch())
        drop_backends(peer, PLAIT_ERR_STALE, "the peer was invalidated");
}

void plait_peer_close(plait_peer *peer)
{
    if (!peer || peer->agent->runtime.fork_epoch != fork_epoch())
        return;
    discovery_forget(&peer->agent->discovery, &peer->follower);
    drop_backends(peer, PLAIT_ERR_CANCELLED, "the peer was closed");
    for (struct peer_name *name; (name = peer->name); free(name))
        peer->name = name->earlier;
    metadata_free(peer->metadata);
    agent_release(peer->agent);
    free(peer->address);
    free(peer);
}

const char *plait_peer_name(plait_peer *peer)
{
    if (!peer || peer->agent->runtime.fork_epoch != fork_epoch())
        return "";
    lock_acquire(&peer->lock);
    const char *name = peer->name->text;
    lock_release(&peer->lock);
    return name;
}

/* Rails and pairs are a link's. After PLAIT_OK the peer is locked. */
static plait_status lock_link(plait_peer *peer, const char *what, struct error *error)
{
    if (peer_lock_valid(peer, error))
        return error->status;
    if (peer_link(peer))
        return PLAIT_OK;
    lock_release(&peer->lock);
    return fail(error, PLAIT_ERR_NOT_FOUND,
                "the peer has no %s, since its backend does not use rails", what);
}

plait_status plait_peer_rail(plait_peer *peer, size_t index, plait_rail_info *info)
{
    REQUIRE(peer && info);
    struct error *error = last_error();
    if (lock_link(peer, "rails", error))
        return error->status;
    plait_rail_info ours = {0};
    plait_status status =
        initiator_describe_rail(initiator_of(peer_link(peer)), index, &ours, error);
    lock_release(&peer->lock);
    return status ? status : info_write(info, &ours, sizeof ours, error);
}

plait_status plait_peer_pair(plait_peer *peer, size_t index, plait_pair_info *info)
{
    REQUIRE(peer && info);
    struct error *error = last_error();
    if (lock_link(peer, "pairs", error))
        return error->status;
    plait_pair_info ours = {0};
    plait_status status =
        initiator_describe_pair(initiator_of(peer_link(peer)), index, &ours, error);
    lock_release(&peer->lock);
    return status ? status : info_write(info, &ours, sizeof ours, error);
}
