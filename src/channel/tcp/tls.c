#include "channel/tcp/tls.h"

#include "base/fork.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define KEY_IDENTITY "plait"
#define EXPORTER_LABEL "EXPORTER-plait-records"

static plait_status fail_openssl(struct error *error, const char *what)
{
    fork_hold();
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    fork_release();
    return fail(error, PLAIT_ERR_SYSTEM, "OpenSSL cannot %s: %s", what,
                reason ? reason : "out of memory");
}

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned capacity)
{
    const struct tls_handshake *handshake = SSL_get_app_data(ssl);
    if (strcmp(identity, KEY_IDENTITY) != 0 || capacity < DIGEST_SIZE)
        return 0;
    memcpy(key, &handshake->key, DIGEST_SIZE);
    return DIGEST_SIZE;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_capacity,
                          unsigned char *key, unsigned key_capacity)
{
    (void)hint;
    snprintf(identity, identity_capacity, "%s", KEY_IDENTITY);
    return give_key(ssl, identity, key, key_capacity);
}

/* Everything that the system's openssl.cnf could weaken is set. */
static bool configure(SSL_CTX *context)
{
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_psk_server_callback(context, give_key);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
           SSL_CTX_set1_groups_list(context, "X25519") && SSL_CTX_set_num_tickets(context, 0);
}

plait_status tls_context_new(SSL_CTX **context, struct error *error)
{
    fork_hold();
    /* A process may exit while our threads still seal. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    *context = SSL_CTX_new(TLS_method());
    bool ready = *context && configure(*context);
    fork_release();
    if (!ready)
        return fail_openssl(error, "set up TLS 1.3");
    return PLAIT_OK;
}

void tls_context_free(SSL_CTX *context)
{
    fork_hold();
    SSL_CTX_free(context);
    fork_release();
}

static bool take_side(SSL *ssl, struct tls_handshake *handshake, bool client)
{
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (!SSL_get_rbio(ssl) || !SSL_get_wbio(ssl) || !SSL_set_app_data(ssl, handshake))
        return false;
    if (client) {
        /* No authority is trusted, so no certificate can stand in for the key. */
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
        SSL_set_connect_state(ssl);
    } else {
        SSL_set_accept_state(ssl);
    }
    return true;
}

plait_status tls_start(struct tls_handshake *handshake, SSL_CTX *context, bool client,
                       const struct digest *key, struct error *error)
{
    fork_hold();
    SSL *ssl = SSL_new(context);
    *handshake = (struct tls_handshake){ssl, *key};
    bool ready = ssl && take_side(ssl, handshake, client);
    fork_release();
    return ready ? PLAIT_OK : fail_openssl(error, "start a handshake");
}

void tls_end(struct tls_handshake *handshake)
{
    if (!handshake->ssl)
        return;
    fork_hold();
    SSL_free(handshake->ssl);
    fork_release();
    explicit_bzero(handshake, sizeof *handshake);
}

static enum io_result refuse(struct tcp_connection *connection, const char *reason)
{
    fail(&connection->error, PLAIT_ERR_AUTH, "the TLS handshake failed: %s", reason);
    return IO_FAILED;
}

static enum io_result explain(struct tcp_connection *connection)
{
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_reason_error_string(code);
    if (!reason || ERR_GET_LIB(code) != ERR_LIB_SSL || ERR_COMMON_ERROR(code)) {
        fail_openssl(&connection->error, "finish a handshake");
        return IO_FAILED;
    }
    ERR_clear_error();
    if (ERR_GET_REASON(code) == SSL_R_TLSV1_ALERT_INTERNAL_ERROR) {
        fail(&connection->error, PLAIT_ERR_BUSY, "OpenSSL at the other end failed");
        return IO_FAILED;
    }
    return refuse(connection, reason);
}

/* One record at a time, since what follows the last is not TLS's. */
static enum io_result feed_record(SSL *ssl, struct tcp_connection *connection)
{
    struct reader in;
    enum io_result result = tcp_peek(connection, SSL3_RT_HEADER_LENGTH, &in);
    if (result != IO_DONE)
        return result;
    size_t size = (size_t)in.at[3] << 8 | in.at[4];
    if (size > SSL3_RT_MAX_TLS13_ENCRYPTED_LENGTH)
        return refuse(connection, "a record is too long");
    result = tcp_read(connection, SSL3_RT_HEADER_LENGTH + size, &in);
    if (result == IO_DONE && BIO_write(SSL_get_rbio(ssl), in.at, (int)in.left) <= 0)
        return explain(connection);
    return result;
}

static void queue_output(SSL *ssl, struct tcp_connection *connection)
{
    struct writer out = tcp_message(connection);
    if (BIO_read_ex(SSL_get_wbio(ssl), out.start, out.capacity, &out.size))
        tcp_queue(connection, &out);
}

static enum io_result finish(SSL *ssl, struct tcp_connection *connection)
{
    /* OpenSSL's word for having used the shared key. */
    if (!SSL_session_reused(ssl))
        return refuse(connection, "the other end has no key");
    struct tcp_secrets secrets[2]; /* the client's, then the server's */
    int exported = SSL_export_keying_material(ssl, (uint8_t *)secrets, sizeof secrets,
                                              EXPORTER_LABEL, strlen(EXPORTER_LABEL), NULL, 0, 0);
    if (exported != 1)
        return explain(connection);
    bool server = SSL_is_server(ssl);
    tcp_start_sealing(connection, &secrets[server], &secrets[!server]);
    explicit_bzero(secrets, sizeof secrets);
    return IO_DONE;
}

static enum io_result step(SSL *ssl, struct tcp_connection *connection)
{
    enum io_result result = IO_DONE;
    while (result == IO_DONE) {
        if (!tcp_can_queue(connection))
            return refuse(connection, "the other end does not read");
        ERR_clear_error();
        int outcome = SSL_get_error(ssl, SSL_do_handshake(ssl));
        queue_output(ssl, connection);
        if (outcome == SSL_ERROR_NONE)
            return finish(ssl, connection);
        if (outcome != SSL_ERROR_WANT_READ)
            return explain(connection);
        result = feed_record(ssl, connection);
    }
    return result;
}

enum io_result tls_step(struct tls_handshake *handshake, struct tcp_connection *connection)
{
    fork_hold();
    enum io_result result = step(handshake->ssl, connection);
    fork_release();
    return result;
}
