#ifndef PLAIT_BASE_SETTINGS_H
#define PLAIT_BASE_SETTINGS_H

#include "base/error.h"

enum {
    SETTING_TEXT_SIZE = 1024,
    MAX_CHANNELS = 64,
    MAX_WORKERS = 64
};

enum backend_id {
    BACKEND_TCP,
    BACKEND_NCCL_NET,
    BACKEND_UCX,
    BACKEND_COUNT
};

enum same_host {
    SAME_HOST_AUTO,
    SAME_HOST_DIRECT,
    SAME_HOST_OFF
};

const char *backend_name(enum backend_id backend);
plait_status backend_find(const char *name, enum backend_id *backend, struct error *error);

enum compress_setting {
    COMPRESS_AUTO,
    COMPRESS_ON,
    COMPRESS_OFF
};

/* The table in settings.c says what each means. Zero stands for "auto" or "never". */
struct settings {
    char backend_names[SETTING_TEXT_SIZE];
    char plugin[SETTING_TEXT_SIZE];
    char ucx_library[SETTING_TEXT_SIZE];
    char rails[SETTING_TEXT_SIZE];
    char bind[SETTING_TEXT_SIZE];
    char advertise[SETTING_TEXT_SIZE];
    char secret[SETTING_TEXT_SIZE];
    char metrics[SETTING_TEXT_SIZE];
    char etcd[SETTING_TEXT_SIZE];
    char etcd_user[SETTING_TEXT_SIZE];
    char etcd_password[SETTING_TEXT_SIZE];
    char etcd_cacert[SETTING_TEXT_SIZE];
    char etcd_cert[SETTING_TEXT_SIZE];
    char etcd_key[SETTING_TEXT_SIZE];
    uint64_t etcd_lease_ns;
    uint64_t open;
    uint64_t encrypt;
    uint64_t channels;
    uint64_t workers;
    uint64_t window_bytes;
    uint64_t round_robin;
    uint64_t compress;
    uint64_t staging_bytes;
    uint64_t lend;
    uint64_t same_host; /* an enum same_host */
    uint64_t shared_staging_bytes;
    uint64_t plugin_lend;
    uint64_t unpack_by_copies;
    uint64_t stream_ahead_bytes;
    uint64_t connect_timeout_ns;
    uint64_t peer_timeout_ns;
    uint64_t idle_timeout_ns;
    uint64_t log_level;

    /* From `backend_names`. */
    enum backend_id backends[BACKEND_COUNT]; /* most preferred first */
    unsigned backend_count;
    enum backend_id link_backend; /* what carries a link's payload */
};

/* The defaults, then the environment, then `overrides` ("name=value", ended by NULL; optional). */
plait_status settings_load(struct settings *settings, const char *const *overrides,
                           struct error *error);

bool settings_offer(const struct settings *settings, enum backend_id backend);

/* settings_mistyped.c */
struct variable_name {
    char text[64];
};

struct mistyped_variable {
    struct variable_name typed, meant;
};

/* PLAIT_PEER_TIMEOUT for peer_timeout. */
struct variable_name setting_variable(const char *name);
/* The setting that was probably meant, or NULL. */
const char *setting_nearest(const char *name);
/* Finds the next variable whose name is nearly one of ours. Start with `*position` at 0. */
bool settings_next_mistyped(size_t *position, struct mistyped_variable *found);

#endif
