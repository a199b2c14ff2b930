/* Reads sysfs. Paths are printf formats below its root: /sys, or the directory that PLAIT_SYSFS
 * names, so that tests can describe machines that they do not have. */
#ifndef PLAIT_TOPOLOGY_SYSFS_H
#define PLAIT_TOPOLOGY_SYSFS_H

#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SYSFS_PATH(index) __attribute__((format(printf, index, (index) + 1)))

/* Of any file. False, with `text` empty, if there is none. */
bool read_first_line(const char *path, char *text, size_t capacity);

/* As read_first_line(). */
SYSFS_PATH(3) bool sysfs_text(char *text, size_t capacity, const char *format, ...);
/* Decimal, or hexadecimal after "0x"; -1 if there is no number. */
SYSFS_PATH(1) int64_t sysfs_number(const char *format, ...);
/* The absolute path with no links in it. False if nothing is there. */
SYSFS_PATH(2) bool sysfs_resolve(char path[PATH_MAX], const char *format, ...);
/* The paths that match a pattern, sorted; perhaps none. Free them with globfree(). */
SYSFS_PATH(1) glob_t sysfs_match(const char *format, ...);

#endif
