/* What a connection to an agent's port says in the clear: a request that names the service and the
 * kind of key, and the port's verdict. TLS follows, with a key that depends on the whole request,
 * so nobody on the path can change it. A refusal proves nothing, and only explains. */
#ifndef PLAIT_CONTROL_GREETING_H
#define PLAIT_CONTROL_GREETING_H

#include "base/bytes.h"
#include "link/handshake.h"

#define LINK_MAGIC "PLAITLNK"
#define FETCH_MAGIC "PLAITGET"

enum {
    WIRE_VERSION = 2,
    MAGIC_SIZE = 8,
    /* Magic and version open both directions in every version, so a mismatch can be explained. */
    GREETING_SIZE = MAGIC_SIZE + 2,
    FINGERPRINT_SIZE = 8,
    REQUEST_SIZE = GREETING_SIZE + 1 + FINGERPRINT_SIZE,
    VERDICT_SIZE = GREETING_SIZE + 1,
};

enum key_kind {
    KEY_NONE = 0,   /* an empty key: the same steps, which then only keep listeners-in out */
    KEY_SECRET = 1, /* the setting */
    KEY_TOKEN = 2,  /* from the agent's metadata */
    KEY_REPLY = 3,  /* from its return address; it opens channels, and fetches nothing */
};

enum port_verdict {
    PORT_ACCEPTED = 0,
    PORT_LISTENER_OFF = 1,
    PORT_SECRET_NEEDED = 2,
    PORT_NO_SECRET_HERE = 3,
    PORT_REPLACED = 4,
    PORT_OTHER_USER = 5,
    PORT_NOT_UNDERSTOOD = 6,
};

struct credential {
    enum key_kind kind;
    const char *secret;       /* with KEY_SECRET */
    struct identity identity; /* the agent's, with KEY_TOKEN or KEY_REPLY */
};

static inline bool key_opens_channels(enum key_kind kind)
{
    return kind == KEY_TOKEN || kind == KEY_REPLY;
}

/* The identity in the agent's return address, from whose token its own cannot be worked out. */
plait_status identity_for_replies(const struct identity *identity, struct identity *for_replies,
                                  struct error *error);

/* Stored formats start this way too. */
void greeting_write(struct writer *out, const char *magic, uint16_t version);
plait_status greeting_read(struct reader *in, const char *magic, uint16_t version,
                           struct error *error);

/* The request that a client with this credential sends, and the key that TLS then proves. */
plait_status request_make(const char *magic, const struct credential *credential,
                          uint8_t request[REQUEST_SIZE], struct digest *key, struct error *error);
/* PLAIT_OK for PORT_ACCEPTED, else what the client should be told. */
plait_status verdict_explain(uint8_t verdict, struct error *error);

#endif
