#include "topology/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A path that is too long becomes empty, which names nothing. */
__attribute__((format(printf, 2, 0))) static void make_path(char path[PATH_MAX], const char *format,
                                                            va_list arguments)
{
    const char *root = secure_getenv("PLAIT_SYSFS");
    int used = snprintf(path, PATH_MAX, "%s/", root && *root ? root : "/sys");
    if (used >= PATH_MAX ||
        vsnprintf(path + used, (size_t)(PATH_MAX - used), format, arguments) >= PATH_MAX - used)
        *path = '\0';
}

#define MAKE_PATH(path, format)                                                                    \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        make_path(path, format, arguments);                                                        \
        va_end(arguments);                                                                         \
    } while (0)

bool read_first_line(const char *path, char *text, size_t capacity)
{
    FILE *file = fopen(path, "re");
    if (!file || !fgets(text, (int)capacity, file))
        *text = '\0';
    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return *text != '\0';
}

bool sysfs_text(char *text, size_t capacity, const char *format, ...)
{
    char path[PATH_MAX];
    MAKE_PATH(path, format);
    return read_first_line(path, text, capacity);
}

int64_t sysfs_number(const char *format, ...)
{
    char path[PATH_MAX];
    char text[32];
    char *end = NULL;
    MAKE_PATH(path, format);
    read_first_line(path, text, sizeof text);
    int64_t number = strtoll(text, &end, 0);
    return end == text || number < 0 ? -1 : number;
}

bool sysfs_resolve(char path[PATH_MAX], const char *format, ...)
{
    char linked[PATH_MAX];
    MAKE_PATH(linked, format);
    return realpath(linked, path) != NULL;
}

glob_t sysfs_match(const char *format, ...)
{
    char pattern[PATH_MAX];
    glob_t found = {0};
    MAKE_PATH(pattern, format);
    if (glob(pattern, 0, NULL, &found) == 0)
        return found;
    globfree(&found);
    return (glob_t){0};
}
