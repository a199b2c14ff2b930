#ifndef PLAIT_AGENT_PEER_H
#define PLAIT_AGENT_PEER_H

#include "agent/initiator.h"

struct peer_name {
    struct peer_name *earlier;
    char text[];
};

struct plait_peer {
    plait_agent *agent;
    uint64_t serial;
    char *address; /* of the listener, if that is how it was reached */

    pthread_mutex_t lock;
    struct metadata *metadata;   /* kept after invalidation, for the way back */
    struct initiator *initiator; /* NULL while invalidated */
    uint64_t view;
    struct peer_name *name; /* with every earlier one, since callers may still hold those */
};

/* A peer without metadata. Adopt some, then end with peer_keep_or_close(). */
plait_status peer_new(plait_agent *agent, plait_peer **peer, struct error *error);
plait_status peer_keep_or_close(plait_status status, plait_peer *made, plait_peer **peer);
/* Takes `metadata`. `dialled` is an address at which the peer has answered, or NULL. */
plait_status peer_adopt(plait_peer *peer, struct metadata *metadata, const struct address *dialled,
                        struct error *error);

/* Takes the lock, unless the peer is invalidated or the parent process's. */
plait_status peer_lock_valid(plait_peer *peer, struct error *error);
/* A reference to the link for a transfer with `remote` pieces, which may be NULL. */
plait_status peer_find_link(plait_peer *peer, const plait_pieces *remote,
                            struct initiator **initiator, struct error *error);

#endif
