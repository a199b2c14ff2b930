#include "base/log.h"

#include "base/clock.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LINES_PER_SECOND = 50
};

static unsigned count_line(struct logger *logger)
{
    uint64_t second = clock_now_ns() / SECOND;
    if (atomic_exchange(&logger->second, second) != second)
        atomic_store(&logger->lines_this_second, 0);
    return atomic_fetch_add(&logger->lines_this_second, 1) + 1;
}

void log_line(struct logger *logger, plait_log_level level, const char *format, ...)
{
    static const char *const level_names[] = {"", "error", "warning", "info", "debug"};
    if (level > logger->level)
        return;
    unsigned count = count_line(logger);
    if (count > LINES_PER_SECOND)
        return;

    char text[2 * ERROR_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    char line[sizeof text + PLAIT_MAX_NAME + 64];
    snprintf(line, sizeof line, "%s: %s%s", logger->name, text,
             count == LINES_PER_SECOND ? " (no more lines this second)" : "");
    make_printable(line);
    if (logger->sink)
        logger->sink(logger->context, level, line);
    else
        fprintf(stderr, "plait %s: %s\n", level_names[level], line);
}
