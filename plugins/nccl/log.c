#include "log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    MAX_LINE = 768
};

static _Atomic(nccl_logger *) current_logger;

void log_through(nccl_logger *logger)
{
    atomic_store(&current_logger, logger);
}

static void emit(int level, const char *line)
{
    nccl_logger *logger = atomic_load(&current_logger);
    if (logger)
        logger(level, NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET, "plait", 0, "NET/Plait : %s", line);
}

__attribute__((format(printf, 2, 0))) static void emit_formatted(int level, const char *format,
                                                                 va_list values)
{
    char line[MAX_LINE];
    vsnprintf(line, sizeof line, format, values);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    emit(level, line);
}

void log_agent_line(void *context, plait_log_level level, const char *line)
{
    (void)context;
    emit(level <= PLAIT_LOG_WARN ? NCCL_LOG_WARN : NCCL_LOG_INFO, line);
}

void log_info(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    emit_formatted(NCCL_LOG_INFO, format, values);
    va_end(values);
}

nccl_result refuse(nccl_result result, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    emit_formatted(NCCL_LOG_WARN, format, values);
    va_end(values);
    return result;
}

static nccl_result result_of(plait_status status)
{
    switch (status) {
    case PLAIT_ERR_INVALID:
    case PLAIT_ERR_RANGE:
    case PLAIT_ERR_LIMIT:
    case PLAIT_ERR_FORKED:
        return NCCL_INVALID_USAGE;
    case PLAIT_ERR_NO_MEMORY:
    case PLAIT_ERR_SYSTEM:
        return NCCL_SYSTEM_ERROR;
    default:
        return NCCL_REMOTE_ERROR;
    }
}

nccl_result report(plait_status status, const char *action)
{
    return refuse(result_of(status), "cannot %s: %s", action, plait_last_error());
}
