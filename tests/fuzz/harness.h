/* What the fuzzers share. They are linked so that no input can leave the process: the resolver
 * takes only numbers, and a connection is a socket pair. */
#ifndef PLAIT_TESTS_FUZZ_HARNESS_H
#define PLAIT_TESTS_FUZZ_HARNESS_H

#include "unit/check.h"

#include <plait/plait.h>

/* The fuzzers of a link's two ends are each built three times: as they are, and with each of these.
 */
#ifndef WITH_PLUGIN
#define WITH_PLUGIN 0
#endif
#ifndef WITH_PLAINTEXT
#define WITH_PLAINTEXT 0
#endif

/* A seed is a fixed script, which a stall of the process can put out of step. */
enum {
    FUZZ_SEED_TRIES = 20
};

/* Each fuzzer defines these three. */
void fuzz_set_up(void);
void fuzz_make_seeds(void);
void fuzz_one(const uint8_t *bytes, size_t size);

/* Adds an input to the corpus. */
void fuzz_seed(const void *bytes, size_t size);

/* Makes this, not 0, every random byte from now on, so the keys in a corpus stay valid. */
void fuzz_set_random(uint8_t byte);

/* Moves the library's clock forward. */
void fuzz_skip_time(uint64_t duration_ns);

/* A connected pair: the library's end, which does not block, and ours, which does. */
void fuzz_socket_pair(int *library_end, int *our_end);
/* Sends all of it from our end, and then the end of the stream. */
void fuzz_send_and_finish(int fd, const void *bytes, size_t size);
/* Is given our end of each connection that the library makes, on the thread that makes it. */
extern void (*fuzz_on_connect)(int fd);

/* It formats its log, and checks that every line is printable. */
plait_agent *fuzz_agent(bool with_plugin, bool plaintext);
void fuzz_log(void *context, plait_log_level level, const char *line);

/* Some text, with no control characters and no broken UTF-8. */
bool is_message(const char *text);

#endif
