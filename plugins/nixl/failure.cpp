#include "failure.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <strings.h>

namespace plait_nixl
{
namespace
{

/* Only a closed port or another process behind it proves that. A silent peer may come back, and
 * vLLM never loads a peer's metadata again once NIXL has forgotten it.
 *
 * The status does not tell these apart, so the words must. They follow the peer's quoted name,
 * which may be anything. test_nixl_faults.py holds the library to both. */
bool peer_is_gone(const char *text)
{
    const char *name_end = strrchr(text, '"');
    const char *cause = name_end ? name_end : text;
    return strstr(cause, strerror(ECONNREFUSED)) || strstr(cause, "another agent answers");
}

Status translate(plait_status status, const char *cause)
{
    switch (status) {
    case PLAIT_ERR_INVALID:
    case PLAIT_ERR_RANGE:
    case PLAIT_ERR_LIMIT:
        return Status::invalid_parameter;
    case PLAIT_ERR_ACCESS:
        return Status::not_allowed;
    case PLAIT_ERR_CANCELLED:
        return Status::cancelled;
    case PLAIT_ERR_STALE:
        return peer_is_gone(cause) ? Status::remote_disconnect : Status::not_found;
    case PLAIT_ERR_UNREACHABLE:
    case PLAIT_ERR_UNCONFIRMED:
        return peer_is_gone(cause) ? Status::remote_disconnect : Status::backend;
    default:
        return Status::backend;
    }
}

} // namespace

Failure::Failure(plait_status code)
    : Failure(translate(code, plait_last_error()), plait_last_error())
{
}

Log::Log(const nixl_abi::Parameters &parameters)
{
    auto given = parameters.find("log");
    bool is_given = given != parameters.end() && !given->second.empty();
    const char *level = is_given ? given->second.c_str() : getenv("PLAIT_LOG");
    silent = level && strcasecmp(level, "off") == 0;
}

void Log::error(const char *text) const noexcept
{
    if (silent)
        return;
    char line[1024];
    snprintf(line, sizeof line, "%s", text);
    for (char *letter = line; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    fprintf(stderr, "plait error: %s\n", line);
}

} // namespace plait_nixl
