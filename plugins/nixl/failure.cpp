#include "failure.h"

#include <cstdio>
#include <cstdlib>
#include <strings.h>

namespace plait_nixl
{
namespace
{

Status translate(plait_status status)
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
        return Status::not_found;
    default:
        return Status::backend;
    }
}

} // namespace

Failure::Failure(plait_status code) : Failure(translate(code), plait_last_error())
{
}

/* A silent peer may come back, and vLLM never loads a peer's metadata again once NIXL has forgotten
 * it. So only one that is known to be gone counts as disconnected. */
Failure::Failure(plait_status code, plait_transfer *transfer) : Failure(code)
{
    auto info = PLAIT_INIT(plait_transfer_info);
    if (transfer && plait_transfer_describe(transfer, &info) == PLAIT_OK && info.peer_gone)
        status = Status::remote_disconnect;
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
    print("error", text);
}

void Log::warning(const char *text) const noexcept
{
    print("warning", text);
}

void Log::print(const char *level, const char *text) const noexcept
{
    if (silent)
        return;
    char line[1024];
    snprintf(line, sizeof line, "%s", text);
    for (char *letter = line; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    fprintf(stderr, "plait %s: %s\n", level, line);
}

} // namespace plait_nixl
