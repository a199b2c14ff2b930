#ifndef PLAIT_BASE_SETTINGS_H
#define PLAIT_BASE_SETTINGS_H

#include "base/error.h"

enum {
    SETTING_TEXT_SIZE = 1024,
    MAX_CHANNELS = 64,
    MAX_WORKERS = 64
};

/* The table in settings.c says what each means. Zero stands for "auto" or "never". */
struct settings {
    char rails[SETTING_TEXT_SIZE];
    char bind[SETTING_TEXT_SIZE];
    char advertise[SETTING_TEXT_SIZE];
    char secret[SETTING_TEXT_SIZE];
    uint64_t open;
    uint64_t channels;
    uint64_t workers;
    uint64_t window_bytes;
    uint64_t round_robin;
    uint64_t staging_bytes;
    uint64_t lend;
    uint64_t connect_timeout_ns;
    uint64_t peer_timeout_ns;
    uint64_t idle_timeout_ns;
    uint64_t log_level;
};

/* The defaults, then the environment, then `overrides` ("name=value", ended by NULL; optional). */
plait_status settings_load(struct settings *settings, const char *const *overrides,
                           struct error *error);

#endif
