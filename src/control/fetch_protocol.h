/* How metadata is fetched from an agent's port: request, offer, proof, sealed reply. The client
 * proves its key first, so a stranger learns nothing to guess a weak secret against. */
#ifndef PLAIT_CONTROL_FETCH_PROTOCOL_H
#define PLAIT_CONTROL_FETCH_PROTOCOL_H

#include "link/handshake.h"

#define FETCH_MAGIC "PLAITGET"

enum {
    FETCH_VERSION = 1,
    FETCH_GREETING_SIZE = GREETING_SIZE + 1 + ID_SIZE, /* the request, and the offer */
    FETCH_PROOF_SIZE = DIGEST_SIZE,
    FETCH_REPLY_HEADER_SIZE = 1 + 4,
};

enum fetch_key_kind {
    FETCH_KEY_NONE = 0,   /* an empty key: the same steps, with no protection */
    FETCH_KEY_SECRET = 1, /* the setting */
    FETCH_KEY_TOKEN = 2,  /* from earlier metadata; it works with the listener off too */
};

enum fetch_verdict {
    FETCH_ACCEPTED = 0,
    FETCH_LISTENER_OFF = 1,
    FETCH_SECRET_NEEDED = 2,
    FETCH_NO_SECRET_HERE = 3,
    FETCH_WRONG_KEY = 4,
    FETCH_BUSY = 5,
    FETCH_NOT_UNDERSTOOD = 6,
};

struct fetch_key {
    enum fetch_key_kind kind;
    const void *bytes;
    size_t size;
};

struct fetch_session {
    struct fetch_key key;
    struct id client_nonce, server_nonce;
};

enum fetch_purpose {
    FETCH_FOR_PROOF = 'P',
    FETCH_FOR_SEAL = 'S'
};

/* `code` is the key's kind in a request, and the verdict in an offer. */
void fetch_greeting_write(struct writer *out, uint8_t code, const struct id *nonce);
plait_status fetch_greeting_read(struct reader *in, uint8_t *code, struct id *nonce,
                                 struct error *error);
plait_status fetch_derive(const struct fetch_session *session, enum fetch_purpose purpose,
                          struct digest *derived, struct error *error);
/* PLAIT_OK for FETCH_ACCEPTED, else what the client should be told. */
plait_status fetch_explain(uint8_t verdict, enum fetch_key_kind kind, struct error *error);

#endif
