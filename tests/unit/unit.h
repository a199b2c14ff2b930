/* cmocka, and assertions about statuses. */
#ifndef PLAIT_TESTS_UNIT_UNIT_H
#define PLAIT_TESTS_UNIT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

/* The library has a macro of this name too. */
#undef fail
#include "base/error.h"
#include "base/util.h"

#define assert_status(call, expected)                                                              \
    assert_string_equal(plait_status_name(call), plait_status_name(expected))
#define assert_ok(call) assert_status(call, PLAIT_OK)
/* A text that lacks the words is printed beside them. */
#define assert_mentions(text, words)                                                               \
    assert_string_equal(strstr(text, words) ? (words) : (text), words)

#endif
