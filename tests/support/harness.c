#include "harness.h"

#include "gpu.h"

#include <glob.h>
#include <time.h>

struct owned {
    void *thing;
    void (*release)(void *);
    struct owned *older;
};

static struct owned *newest;
static size_t descriptors_at_start;

void *own(void *thing, void (*release)(void *))
{
    struct owned *owned = malloc(sizeof *owned);
    assert_true(thing && owned);
    *owned = (struct owned){thing, release, newest};
    newest = owned;
    return thing;
}

static struct owned take_out(void *thing)
{
    struct owned **at = &newest;
    while (*at && (*at)->thing != thing)
        at = &(*at)->older;
    assert_non_null(*at);
    struct owned owned = **at;
    free(*at);
    *at = owned.older;
    return owned;
}

void drop(void *thing)
{
    take_out(thing).release(thing);
}

void disown(void *thing)
{
    take_out(thing);
}

void drop_newer_than(void *thing)
{
    while (newest && newest->thing != thing)
        drop(newest->thing);
}

void *scratch(size_t size)
{
    return own(calloc(1, size + !size), free);
}

char *text(const char *format, ...)
{
    char *made = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&made, format, arguments);
    va_end(arguments);
    assert_true(length >= 0);
    return own(made, free);
}

static void unset_variable(void *name)
{
    unsetenv(name);
}

void *set_variable(const char *name, const char *value)
{
    setenv(name, value, true);
    return own((char *)name, unset_variable);
}

void check_status(plait_status got, plait_status wanted, const char *words, const char *file,
                  int line)
{
    if (got == wanted && (!words || strstr(plait_last_error(), words)))
        return;
    print_error("wanted %s (%s), got %s (%s)\n", plait_status_name(wanted), words ? words : "",
                plait_status_name(got), got < 0 ? plait_last_error() : "");
    _fail(file, line);
}

int64_t patience_ms(void)
{
    const char *seconds = getenv("TEST_PATIENCE_S");
    return 1000 * (seconds ? strtol(seconds, NULL, 10) : 40);
}

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

uint64_t test_seed(void)
{
    const char *seed = getenv("TEST_SEED");
    return seed ? strtoull(seed, NULL, 0) : 1;
}

size_t count_descriptors(void)
{
    glob_t found;
    assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

size_t count_plait_threads(void)
{
    glob_t found;
    size_t count = 0;
    assert_int_equal(glob("/proc/self/task/*/comm", GLOB_NOSORT, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[sizeof "plait-"];
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (!file)
            continue; /* it has just ended */
        count += fgets(name, sizeof name, file) && strcmp(name, "plait-") == 0;
        fclose(file);
    }
    globfree(&found);
    return count;
}

int begin_test(void **state)
{
    alarm(3 * patience_ms() / 1000);
    descriptors_at_start = count_descriptors();
    return 0;
}

int end_test(void **state)
{
    drop_newer_than(NULL);
    assert_eventually(count_plait_threads() == 0);
    /* The real driver keeps descriptors of its own. */
    if (gpu_is_simulated())
        assert_int_equal(count_descriptors(), descriptors_at_start);
    alarm(0);
    return 0;
}
