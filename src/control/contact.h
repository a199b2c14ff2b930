/* The 128 bytes with which an agent is reached without its metadata: the address of a stream's end,
 * or a notification's return address. docs/wire.md is the specification. */
#ifndef PLAIT_CONTROL_CONTACT_H
#define PLAIT_CONTROL_CONTACT_H

#include "link/handshake.h"
#include "topology/routes.h"

struct contact {
    struct identity identity;
    /* These two are a stream's. */
    uint64_t key;
    uint32_t ahead_bytes; /* how far a sender may run ahead of this end's receives */
    struct endpoints endpoints;
};

/* Returns how many NICs found no room. */
unsigned contact_write(const struct contact *address, uint8_t bytes[PLAIT_ADDRESS_SIZE]);
plait_status contact_read(const uint8_t bytes[PLAIT_ADDRESS_SIZE], struct contact *address,
                          struct error *error);

#endif
