/* The parsers of the plait program. Its names clash with the library's private ones, so they are
 * driven from a file of their own. */
#ifndef PLAIT_TESTS_FUZZ_PROGRAM_INPUT_H
#define PLAIT_TESTS_FUZZ_PROGRAM_INPUT_H

#include <plait/plait.h>

/* As main() gets them. They are parsed, and never acted on. */
void program_parse_flags(char *const *arguments);
void program_read_trace(const uint8_t *bytes, size_t size);
/* Lets `plait serve` obey the notifications that wait at the agent. */
void program_serve(plait_agent *agent);
/* Passes a client's messages to `say`, in turn. `side` is that of the server's pool. */
void program_converse(unsigned side, void (*say)(const void *message, size_t size));

#endif
