#ifndef PLAIT_TOOL_HTTP_H
#define PLAIT_TOOL_HTTP_H

#include "support.h"

/* Gets a page of at most 256 MiB within 5 s for each address that the name resolves to. `address`
 * is "HOST", "HOST:PORT", "[::1]:PORT", or "PORT" on loopback, with or without "http://" and a
 * path, which is ignored. Free the body. */
bool http_get(const char *address, const char *default_port, const char *path, char **body);

#endif
