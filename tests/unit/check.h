/* For code that runs outside cmocka: in a fuzzer, or on another thread. */
#ifndef PLAIT_TESTS_UNIT_CHECK_H
#define PLAIT_TESTS_UNIT_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

#endif
