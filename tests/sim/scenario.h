#ifndef PLAIT_TESTS_SIM_SCENARIO_H
#define PLAIT_TESTS_SIM_SCENARIO_H

/* Draws a link, its transfers and its faults from the world's seed. */
void scenario_begin(void);

#endif
