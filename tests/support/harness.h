/* What every test of the API needs: assertions, patience, and cleaning up after a failure. Only the
 * thread that runs the test may use these. */
#ifndef PLAIT_TESTS_SUPPORT_HARNESS_H
#define PLAIT_TESTS_SUPPORT_HARNESS_H

#include <plait/plait.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* The largest cases shrink under a sanitizer, which makes each byte many times dearer. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SCALED(plain, sanitized) (sanitized)
#else
#define SCALED(plain, sanitized) (plain)
#endif

/* A test with a time limit, which fails if it leaves a descriptor or one of Plait's threads. */
#define TEST(test) cmocka_unit_test_setup_teardown(test, begin_test, end_test)
int begin_test(void **state);
int end_test(void **state);
/* A program's argument, such as "*cancel*", chooses among its tests. */
#define RUN_TESTS(tests, argv)                                                                     \
    (cmocka_set_test_filter((argv)[1]), cmocka_run_group_tests(tests, NULL, NULL))

/* Frees `thing` when the test ends, the newest first. */
void *own(void *thing, void (*release)(void *));
/* Frees an owned thing now. */
void drop(void *thing);
/* Leaves an owned thing for the test to free. */
void disown(void *thing);
/* Frees all that came after `thing`; everything, for NULL. */
void drop_newer_than(void *thing);
/* Zeroed and owned. */
void *scratch(size_t size);
/* Owned. */
__attribute__((format(printf, 1, 2))) char *text(const char *format, ...);
/* Sets an environment variable, and unsets it when the result is dropped. */
void *set_variable(const char *name, const char *value);

/* `words`, unless NULL, must be in plait_last_error(). */
#define assert_error(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define assert_ok(call) assert_error(call, PLAIT_OK, NULL)
void check_status(plait_status got, plait_status wanted, const char *words, const char *file,
                  int line);

/* How long anything may take on a loaded machine. TEST_PATIENCE_S changes it. */
int64_t patience_ms(void);
int64_t now_ms(void);
#define assert_eventually(condition)                                                               \
    for (int64_t give_up_ms = now_ms() + patience_ms(); !(condition); usleep(1000))                \
        if (now_ms() > give_up_ms)                                                                 \
    fail_msg("never came true: %s", #condition)

/* For random choices. TEST_SEED changes it. */
uint64_t test_seed(void);
size_t count_descriptors(void);
size_t count_plait_threads(void);

#endif
