#include "control/dial.h"

plait_status dial_start(struct dial *dial, struct tcp_connection *connection, SSL_CTX *tls,
                        const char *magic, const struct credential *credential, struct error *error)
{
    *dial = (struct dial){.magic = magic, .kind = credential->kind};
    uint8_t request[REQUEST_SIZE];
    struct digest key;
    if (request_make(magic, credential, request, &key, error) ||
        tls_start(&dial->tls, tls, true, &key, error))
        return error->status;
    struct writer out = tcp_message(connection);
    write_bytes(&out, request, sizeof request);
    tcp_queue(connection, &out);
    /* Nothing can have arrived, and what does is the verdict. */
    connection->readable = false;
    if (tls_step(&dial->tls, connection) != IO_FAILED)
        return PLAIT_OK;
    *error = connection->error;
    return error->status;
}

static enum io_result await_verdict(const struct dial *dial, struct tcp_connection *connection)
{
    struct reader in;
    /* Another version sends no more than this. */
    enum io_result result = tcp_peek(connection, GREETING_SIZE, &in);
    if (result != IO_DONE)
        return result;
    if (greeting_read(&in, dial->magic, WIRE_VERSION, &connection->error))
        return IO_FAILED;
    result = tcp_read(connection, VERDICT_SIZE, &in);
    if (result == IO_DONE && verdict_explain(in.at[GREETING_SIZE], &connection->error))
        return IO_FAILED;
    return result;
}

static void explain_wrong_key(enum key_kind kind, struct error *error)
{
    if (kind == KEY_SECRET)
        fail(error, PLAIT_ERR_AUTH, "the agent there has another PLAIT_SECRET (%s)", error->text);
    if (kind == KEY_TOKEN)
        fail(error, PLAIT_ERR_AUTH, "the other end does not hold the metadata's token (%s)",
             error->text);
    if (kind == KEY_REPLY)
        fail(error, PLAIT_ERR_AUTH, "the other end does not hold the return address's token (%s)",
             error->text);
}

enum io_result dial_step(struct dial *dial, struct tcp_connection *connection)
{
    if (!dial->accepted) {
        enum io_result result = await_verdict(dial, connection);
        if (result != IO_DONE)
            return result;
        dial->accepted = true;
    }
    enum io_result result = tls_step(&dial->tls, connection);
    if (result == IO_FAILED && connection->error.status == PLAIT_ERR_AUTH)
        explain_wrong_key(dial->kind, &connection->error);
    if (result == IO_DONE)
        dial_end(dial);
    return result;
}

void dial_end(struct dial *dial)
{
    tls_end(&dial->tls);
}
