/* Threads for a test. cmocka's assertions would leave them by longjmp, so they use EXPECT. */
#ifndef PLAIT_TESTS_SUPPORT_CREW_H
#define PLAIT_TESTS_SUPPORT_CREW_H

#include "harness.h"

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : expectation_failed(#condition, __FILE__, __LINE__))
_Noreturn void expectation_failed(const char *condition, const char *file, int line);

/* Runs `work` on `count` threads, numbered from 0. Dropping the result waits for them. */
void *start_crew(size_t count, void (*work)(void *context, size_t number), void *context);

#endif
