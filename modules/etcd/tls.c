#include "tls.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* RFC 8446, section 6. */
enum alert {
    ALERT_LEVEL_FATAL = 2,
    ALERT_HANDSHAKE_FAILURE = 40,
    ALERT_BAD_CERTIFICATE = 42,
    ALERT_UNSUPPORTED_CERTIFICATE = 43,
    ALERT_CERTIFICATE_REVOKED = 44,
    ALERT_CERTIFICATE_EXPIRED = 45,
    ALERT_CERTIFICATE_UNKNOWN = 46,
    ALERT_UNKNOWN_CA = 48,
    ALERT_CERTIFICATE_REQUIRED = 116
};

/* libcurl has one code for a member that refuses our certificate and one that dies while it is
 * checked. Its trace shows TLS's messages, of which only an alert has two bytes. */
static int note_alert(CURL *easy, curl_infotype kind, const char *bytes, size_t size, void *context)
{
    (void)easy;
    struct tls *tls = context;
    if (kind != CURLINFO_SSL_DATA_IN || size != 2 || bytes[0] != ALERT_LEVEL_FATAL)
        return 0;
    switch (bytes[1]) {
    case ALERT_HANDSHAKE_FAILURE:
    case ALERT_BAD_CERTIFICATE:
    case ALERT_UNSUPPORTED_CERTIFICATE:
    case ALERT_CERTIFICATE_REVOKED:
    case ALERT_CERTIFICATE_EXPIRED:
    case ALERT_CERTIFICATE_UNKNOWN:
    case ALERT_UNKNOWN_CA:
    case ALERT_CERTIFICATE_REQUIRED:
        tls->was_refused = true;
        break;
    default:
        break;
    }
    return 0;
}

/* The path is not quoted, since it may be the key itself. */
static plait_status use_file(CURL *easy, CURLoption option, const struct etcd_credential *path,
                             struct error *error)
{
    struct stat facts;
    if (!*path->text)
        return PLAIT_OK;
    if (stat(path->text, &facts) != 0 || eaccess(path->text, R_OK) != 0)
        return fail_errno(error, PLAIT_ERR_INVALID, errno, "cannot read the file that %s names",
                          path->variable);
    if (!S_ISREG(facts.st_mode))
        return fail(error, PLAIT_ERR_INVALID, "%s must name a regular file", path->variable);
    if (curl_easy_setopt(easy, option, path->text))
        return fail_no_memory(error);
    return PLAIT_OK;
}

/* The libcurl in a manylinux wheel does not know where this system keeps its authorities. */
static CURLcode use_system_authorities(CURL *easy)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Amazon Linux */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
        NULL,
    };
    for (const char *const *bundle = bundles; *bundle; bundle++)
        if (access(*bundle, R_OK) == 0)
            return curl_easy_setopt(easy, CURLOPT_CAINFO, *bundle);
    return CURLE_OK;
}

plait_status tls_configure(struct tls *tls, CURL *easy, const struct etcd_credentials *credentials,
                           struct error *error)
{
    tls->credentials = credentials;
    if (LIBCURL_IS_BUNDLED && use_system_authorities(easy))
        return fail_no_memory(error);
    if (use_file(easy, CURLOPT_CAINFO, &credentials->cacert, error) ||
        use_file(easy, CURLOPT_SSLCERT, &credentials->cert, error) ||
        use_file(easy, CURLOPT_SSLKEY, &credentials->key, error))
        return error->status;
    /* The system's authorities would otherwise be trusted beside the private one. */
    if (*credentials->cacert.text)
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    /* OpenSSL would otherwise ask the terminal for the passphrase of an encrypted key. */
    if (curl_easy_setopt(easy, CURLOPT_KEYPASSWD, ""))
        return fail_no_memory(error);
    /* Either cache would keep certificates that have been replaced. */
    curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
#endif
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, note_alert);
    curl_easy_setopt(easy, CURLOPT_DEBUGDATA, tls);
    curl_easy_setopt(easy, CURLOPT_VERBOSE, 1L);
    return PLAIT_OK;
}

plait_status tls_explain(const struct tls *tls, CURLcode result, const char *detail,
                         struct error *error)
{
    const struct etcd_credentials *credentials = tls->credentials;
    if (tls->was_refused && !*credentials->cert.text)
        return fail(error, PLAIT_ERR_AUTH,
                    "it wants a client certificate; set PLAIT_ETCD_CERT and PLAIT_ETCD_KEY");
    if (tls->was_refused)
        return fail(error, PLAIT_ERR_AUTH,
                    "it refuses the client certificate of %s, which must be unexpired, for client "
                    "authentication, and from a CA in its --trusted-ca-file",
                    credentials->cert.variable);
    switch (result) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return fail(error, PLAIT_ERR_AUTH,
                    "its certificate must name this host and come from a CA in PLAIT_ETCD_CACERT: "
                    "%s",
                    detail);
    case CURLE_SSL_CACERT_BADFILE:
        return fail(error, PLAIT_ERR_AUTH,
                    "cannot load a CA's certificate; PLAIT_ETCD_CACERT must name a PEM file: %s",
                    detail);
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_BAD_FUNCTION_ARGUMENT: /* newer releases of libcurl, for a bad key */
        return fail(error, PLAIT_ERR_AUTH,
                    "the client certificate and its key must match, in PEM with no passphrase: %s",
                    detail);
    default:
        return PLAIT_OK;
    }
}
