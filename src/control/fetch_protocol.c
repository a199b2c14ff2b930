#include "control/fetch_protocol.h"

void fetch_greeting_write(struct writer *out, uint8_t code, const struct id *nonce)
{
    greeting_write(out, FETCH_MAGIC, FETCH_VERSION);
    write_u8(out, code);
    write_bytes(out, nonce, ID_SIZE);
}

plait_status fetch_greeting_read(struct reader *in, uint8_t *code, struct id *nonce,
                                 struct error *error)
{
    if (greeting_read(in, FETCH_MAGIC, FETCH_VERSION, error))
        return error->status;
    *code = read_u8(in);
    read_bytes(in, nonce, ID_SIZE);
    return PLAIT_OK;
}

plait_status fetch_derive(const struct fetch_session *session, enum fetch_purpose purpose,
                          struct digest *derived, struct error *error)
{
    uint8_t transcript[1 + FETCH_GREETING_SIZE + ID_SIZE];
    struct writer out = writer_of(transcript, sizeof transcript);
    write_u8(&out, purpose);
    fetch_greeting_write(&out, (uint8_t)session->key.kind, &session->client_nonce);
    write_bytes(&out, &session->server_nonce, ID_SIZE);
    return hmac_sha256(session->key.size ? session->key.bytes : "", session->key.size, transcript,
                       out.size, derived, error);
}

plait_status fetch_explain(uint8_t verdict, enum fetch_key_kind kind, struct error *error)
{
    switch (verdict) {
    case FETCH_ACCEPTED:
        return PLAIT_OK;
    case FETCH_LISTENER_OFF:
        return fail(error, PLAIT_ERR_AUTH,
                    "the agent there does not serve metadata; give it `listen`");
    case FETCH_SECRET_NEEDED:
        return fail(error, PLAIT_ERR_AUTH, "the agent there needs a secret; set PLAIT_SECRET");
    case FETCH_NO_SECRET_HERE:
        return fail(error, PLAIT_ERR_AUTH,
                    "the agent there has no secret; set PLAIT_SECRET on both sides or on neither");
    case FETCH_WRONG_KEY:
        if (kind == FETCH_KEY_TOKEN)
            return fail_replaced(error);
        return fail(error, PLAIT_ERR_AUTH, "the agent there has another PLAIT_SECRET");
    case FETCH_BUSY:
        return fail(error, PLAIT_ERR_BUSY, "the agent there is too busy to send its metadata");
    default:
        return fail(error, PLAIT_ERR_PROTOCOL, "the agent there did not understand the request");
    }
}
