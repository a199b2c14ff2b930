#ifndef PLAIT_BASE_LOG_H
#define PLAIT_BASE_LOG_H

#include "base/error.h"
#include "base/util.h"

struct logger {
    plait_log_fn *sink; /* NULL for standard error */
    void *context;
    const char *name;
    unsigned level;
    /* Strangers can cause lines, so only so many pass each second. */
    _Atomic uint64_t second;
    atomic_uint lines_this_second;
};

void log_line(struct logger *logger, plait_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
