/* Plain sockets on 127.0.0.1. */
#ifndef PLAIT_TESTS_SUPPORT_SOCKETS_H
#define PLAIT_TESTS_SUPPORT_SOCKETS_H

#include "harness.h"

/* -1 if the port refuses. Any thread may call it. */
int dial(uint16_t port);
/* Holds a free port, which refuses connections until somebody listens. */
int bind_free_port(uint16_t *port);
/* Closes the descriptor when the result is dropped. */
int *own_descriptor(int fd);
/* A listening socket that nobody answers on. Owned. */
int silent_port(uint16_t *port);
bool is_readable(int fd, int64_t timeout_ms);

#endif
