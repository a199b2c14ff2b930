/* Pairs of agents over the strict plugin. */
#ifndef PLAIT_TESTS_NCCLNET_PLUGGED_H
#define PLAIT_TESTS_NCCLNET_PLUGGED_H

#include "strict/strict.h"
#include "support/model.h"

/* The plugin that was chosen last. */
extern struct strict_state *strict;

/* Chooses a variant, such as "v6" or "tcpx", and returns the setting that names it. When the test
 * ends, the plugin must hold no comm, listener or registration. */
const char *use_plugin(const char *variant);
/* The same for a copy that has not been started. */
const char *use_fresh_plugin(const char *variant);
#define PLUGGED(variant, ...) SETTINGS("backends=nccl-net", use_plugin(variant), __VA_ARGS__)

/* It ends before anything older than it is freed. */
void inflict(enum strict_fault fault);
uint64_t failures_of(plait_peer *peer);

#endif
