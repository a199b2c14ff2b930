/* For tests of speed: four rails that keep their rates. The clock is virtual, so times are exact.
 */
#ifndef PLAIT_TESTS_SIM_STEADY_H
#define PLAIT_TESTS_SIM_STEADY_H

#include "sim.h"

#define MEGABIT (1000000 / 8)

void steady_begin(const uint64_t megabits[MAX_RAILS], unsigned channels, bool round_robin);
/* Posts the job, and closes the link when it has ended. */
void steady_post_last(void *job);
/* How long that job took, or NEVER after printing what went wrong. */
uint64_t steady_run(void (*begin)(void));

#endif
