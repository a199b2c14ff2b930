#include "control/greeting.h"

plait_status identity_for_replies(const struct identity *identity, struct identity *for_replies,
                                  struct error *error)
{
    struct digest derived;
    if (hmac_sha256(&identity->token, ID_SIZE, "PLAITRPL", MAGIC_SIZE, &derived, error))
        return error->status;
    for_replies->incarnation = identity->incarnation;
    memcpy(&for_replies->token, &derived, ID_SIZE);
    return PLAIT_OK;
}

void greeting_write(struct writer *out, const char *magic, uint16_t version)
{
    write_bytes(out, magic, MAGIC_SIZE);
    write_u16(out, version);
}

plait_status greeting_read(struct reader *in, const char *magic, uint16_t version,
                           struct error *error)
{
    const uint8_t *their_magic = read_view(in, MAGIC_SIZE);
    uint16_t their_version = read_u16(in);
    if (in->overrun || memcmp(their_magic, magic, MAGIC_SIZE) != 0)
        return fail(error, PLAIT_ERR_PROTOCOL, "the other end is not a Plait agent");
    if (their_version != version)
        return fail(error, PLAIT_ERR_PROTOCOL,
                    "the other end speaks version %u of Plait's protocol, and this one version %u; "
                    "upgrade the older",
                    their_version, version);
    return PLAIT_OK;
}

plait_status request_make(const char *magic, const struct credential *credential,
                          uint8_t request[REQUEST_SIZE], struct digest *key, struct error *error)
{
    const struct identity *identity = &credential->identity;
    struct digest fingerprint = {0};
    struct reader shared = reader_of("", 0);
    if (credential->kind == KEY_SECRET)
        shared = reader_of(credential->secret, strlen(credential->secret));
    if (key_opens_channels(credential->kind)) {
        shared = reader_of(&identity->token, ID_SIZE);
        if (sha256(&identity->incarnation, ID_SIZE, &fingerprint, error))
            return error->status;
    }
    struct writer out = writer_of(request, REQUEST_SIZE);
    greeting_write(&out, magic, WIRE_VERSION);
    write_u8(&out, credential->kind);
    write_bytes(&out, &fingerprint, FINGERPRINT_SIZE);
    return hmac_sha256(shared.at, shared.left, request, REQUEST_SIZE, key, error);
}

plait_status verdict_explain(uint8_t verdict, struct error *error)
{
    switch (verdict) {
    case PORT_ACCEPTED:
        return PLAIT_OK;
    case PORT_LISTENER_OFF:
        return fail(error, PLAIT_ERR_AUTH,
                    "the agent there does not serve metadata; give it `listen`");
    case PORT_SECRET_NEEDED:
        return fail(error, PLAIT_ERR_AUTH, "the agent there needs a secret; set PLAIT_SECRET");
    case PORT_NO_SECRET_HERE:
        return fail(error, PLAIT_ERR_AUTH,
                    "the agent there has no secret; set PLAIT_SECRET on both sides or on neither");
    case PORT_REPLACED:
        return fail_replaced(error);
    case PORT_OTHER_USER:
        return fail(error, PLAIT_ERR_AUTH,
                    "the agent there has no secret, so it serves only its own user and root; set "
                    "PLAIT_SECRET on both sides, or PLAIT_OPEN=true on that one");
    default:
        return fail(error, PLAIT_ERR_PROTOCOL, "the agent there did not understand the request");
    }
}
