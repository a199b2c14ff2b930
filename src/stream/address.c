#include "stream/address.h"

#include "control/greeting.h"

/* `from` is random and each end has one address, so no key seals two. */
static plait_status derive_key(const struct id *token, uint64_t to, uint64_t from,
                               struct digest *key, struct error *error)
{
    uint8_t label[MAGIC_SIZE + 2 * sizeof to];
    struct writer out = writer_of(label, sizeof label);
    write_bytes(&out, "PLAITOPN", MAGIC_SIZE);
    write_u64(&out, to);
    write_u64(&out, from);
    return hmac_sha256(token, sizeof *token, label, sizeof label, key, error);
}

plait_status stream_address_seal(uint8_t bytes[SEALED_ADDRESS_SIZE],
                                 const struct id *receiver_token, uint64_t to, uint64_t from,
                                 struct error *error)
{
    struct digest key;
    if (derive_key(receiver_token, to, from, &key, error))
        return error->status;
    return seal(&key, bytes, PLAIT_ADDRESS_SIZE, error);
}

plait_status stream_address_unseal(uint8_t bytes[SEALED_ADDRESS_SIZE],
                                   const struct id *receiver_token, uint64_t to, uint64_t from,
                                   struct error *error)
{
    struct digest key;
    if (derive_key(receiver_token, to, from, &key, error))
        return error->status;
    return unseal(&key, bytes, PLAIT_ADDRESS_SIZE, error);
}
