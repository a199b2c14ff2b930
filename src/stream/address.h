/* Seals the address with which one end of a stream finds the other. */
#ifndef PLAIT_STREAM_ADDRESS_H
#define PLAIT_STREAM_ADDRESS_H

#include "control/contact.h"

enum {
    SEALED_ADDRESS_SIZE = PLAIT_ADDRESS_SIZE + SEAL_TAG_SIZE
};

/* The sender's address holds its token, so it is sealed for the receiver even with encrypt=false.
 * Both work in place. `to` and `from` are the keys of the two ends. */
plait_status stream_address_seal(uint8_t bytes[SEALED_ADDRESS_SIZE],
                                 const struct id *receiver_token, uint64_t to, uint64_t from,
                                 struct error *error);
plait_status stream_address_unseal(uint8_t bytes[SEALED_ADDRESS_SIZE],
                                   const struct id *receiver_token, uint64_t to, uint64_t from,
                                   struct error *error);

#endif
