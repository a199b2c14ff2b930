#ifndef PLAIT_TESTS_UCX_UCX_PAIR_H
#define PLAIT_TESTS_UCX_UCX_PAIR_H

#include "support/pair.h"

/* Names the UCX of tools/setup unless the environment names another, and keeps it on loopback.
 * Without one, need_ucx() and the functions after it skip the test. */
void find_ucx(void);
void need_ucx(void);

/* As OPEN_PAIR, without relays and with both regions open to UCX. By default it has that alone. */
#define OPEN_UCX_PAIR(...) open_ucx_pair((struct pair_options){__VA_ARGS__})
struct pair *open_ucx_pair(struct pair_options options);
struct side open_ucx_side(const char *name, const char *const *settings, plait_memory memory,
                          size_t size);
/* Moves shuffled blocks of the whole buffer, and checks where each went. */
void move_shuffled_blocks(struct pair *pair, enum operation op, size_t block_size);

#endif
