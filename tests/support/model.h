/* Random lists of every kind, checked against a model that copies one piece at a time. */
#ifndef PLAIT_TESTS_SUPPORT_MODEL_H
#define PLAIT_TESTS_SUPPORT_MODEL_H

#include "pair.h"

/* The pair's buffers must be this large. */
#define MODEL_BUFFER_BYTES (SCALED(20, 4) * MIB)

/* One transfer for each seed, whose two lists differ in kind, boundaries and alignment. The bytes
 * between the destination's pieces must stay as they were. */
void check_random_transfers(struct pair *pair, uint64_t first_seed, uint64_t count);

#endif
