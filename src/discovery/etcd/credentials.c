#include "discovery/etcd/credentials.h"

#include "base/parse.h"

#include <stdlib.h>
#include <string.h>

static bool take_setting(struct etcd_credential *credential, const char *text, const char *variable)
{
    memcpy(credential->text, text, strlen(text) + 1);
    credential->variable = variable;
    return *text;
}

static bool take_variable(struct etcd_credentials *all, struct etcd_credential *credential,
                          const char *variable)
{
    const char *text = getenv(variable);
    if (!text)
        text = "";
    credential->variable = variable;
    if (!copy_trimmed(credential->text, sizeof credential->text, text, strlen(text)))
        fail(&all->flaw, PLAIT_ERR_LIMIT, "%s is longer than %d bytes", variable,
             SETTING_TEXT_SIZE - 1);
    return *credential->text;
}

/* Both come from one program's variables, so that no password goes with another's user. */
static void find_login(struct etcd_credentials *all, const struct settings *settings)
{
    bool has_user = take_setting(&all->user, settings->etcd_user, "PLAIT_ETCD_USER");
    if (take_setting(&all->password, settings->etcd_password, "PLAIT_ETCD_PASSWORD") || has_user)
        return;
    if (take_variable(all, &all->user, "ETCDCTL_USER"))
        take_variable(all, &all->password, "ETCDCTL_PASSWORD");
    else if (take_variable(all, &all->user, "ETCD_AUTH_USERNAME"))
        take_variable(all, &all->password, "ETCD_AUTH_PASSWORD");
}

static void load_login(struct etcd_credentials *all, const struct settings *settings)
{
    find_login(all, settings);
    char *colon = strchr(all->user.text, ':');
    if (colon && !*all->password.text) {
        take_setting(&all->password, colon + 1, all->user.variable);
        *colon = '\0';
    }
    if (*all->password.text && !*all->user.text)
        fail(&all->flaw, PLAIT_ERR_INVALID, "etcd's password has no user name; set %s",
             all->user.variable);
}

static void load_files(struct etcd_credentials *all, const struct settings *settings)
{
    bool has_cert = take_setting(&all->cert, settings->etcd_cert, "PLAIT_ETCD_CERT");
    bool has_key = take_setting(&all->key, settings->etcd_key, "PLAIT_ETCD_KEY");
    if (has_key && !has_cert)
        fail(&all->flaw, PLAIT_ERR_INVALID,
             "PLAIT_ETCD_KEY has no certificate; set PLAIT_ETCD_CERT");
    if (!has_cert && take_variable(all, &all->cert, "ETCDCTL_CERT"))
        take_variable(all, &all->key, "ETCDCTL_KEY");
    bool has_cacert = take_setting(&all->cacert, settings->etcd_cacert, "PLAIT_ETCD_CACERT") ||
                      take_variable(all, &all->cacert, "ETCDCTL_CACERT");
    all->wants_tls = has_cacert || *all->cert.text;
    /* etcdctl takes it for the system's store, and libcurl does not. */
    if (!has_cacert)
        take_variable(all, &all->cacert, "SSL_CERT_FILE");
}

void etcd_credentials_load(struct etcd_credentials *credentials, const struct settings *settings)
{
    *credentials = (struct etcd_credentials){0};
    load_login(credentials, settings);
    load_files(credentials, settings);
}
