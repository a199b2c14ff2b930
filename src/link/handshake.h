/* A channel's first two messages, the hello and the welcome. TLS has sealed the connection by then,
 * and shown that both ends hold the target's token. */
#ifndef PLAIT_LINK_HANDSHAKE_H
#define PLAIT_LINK_HANDSHAKE_H

#include "base/address.h"
#include "base/bytes.h"
#include "base/crypto.h"

enum {
    HELLO_SIZE = 3 + 3 * ID_SIZE + 20 + PLAIT_MAX_NAME + PLAIT_ADDRESS_SIZE + PLAIT_MAX_HOST,
    WELCOME_SIZE = 1 + 4 + 8 + 3 + 18,
};

struct identity {
    struct id incarnation, token;
};

struct hello {
    struct id initiator; /* its incarnation */
    struct id link;
    struct id kernel;  /* the initiator's */
    uint32_t features; /* a bit for each that the initiator has; unknown ones are ignored */
    uint64_t generation, channel_id;
    uint8_t index;
    bool express;
    bool plaintext; /* the initiator has encrypt=false, and seals nothing after this */
    char name[PLAIT_MAX_NAME + 1], host_name[PLAIT_MAX_HOST + 1];
    uint8_t return_address[PLAIT_ADDRESS_SIZE]; /* unread until somebody replies */
};

struct welcome {
    plait_status status;
    uint32_t features; /* those that both have */
    uint64_t record_id;
    bool through_own_nic, same_kernel;
    bool plaintext; /* the target has encrypt=false; it refuses a hello that disagrees */
    struct address seen_from;
};

void hello_write(struct writer *out, const struct hello *hello);
/* Of HELLO_SIZE bytes, which may be any. */
void hello_read(struct reader *in, struct hello *hello);
void welcome_write(struct writer *out, const struct welcome *welcome);
/* Fails if it is a refusal. `plaintext` is the hello's. */
plait_status welcome_read(struct reader *in, bool plaintext, struct welcome *welcome,
                          struct error *error);

#endif
