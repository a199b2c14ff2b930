/* Collects an agent's log. Pass capture_line() and a capture as its `log` and `log_context`.
 * With PLAIT_LOG set, the lines are shown as well. */
#ifndef PLAIT_TESTS_SUPPORT_LOG_CAPTURE_H
#define PLAIT_TESTS_SUPPORT_LOG_CAPTURE_H

#include "harness.h"

struct log_capture;

/* Owned, so make it before the agent. */
struct log_capture *open_log_capture(void);
plait_log_fn capture_line;
size_t count_lines_with(struct log_capture *capture, const char *words);

#endif
