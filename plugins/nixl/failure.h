/* Failures are exceptions inside the plugin. NIXL takes only a code, so the cause is logged. */
#ifndef PLAIT_NIXL_FAILURE_H
#define PLAIT_NIXL_FAILURE_H

#include "nixl_abi.h"

#include <plait/plait.h>

#include <stdexcept>

namespace plait_nixl
{

using nixl_abi::Status;

struct Failure : std::runtime_error {
    Failure(Status code, const std::string &cause) : std::runtime_error(cause), status(code)
    {
    }
    /* For the call of Plait's that has just failed on this thread. */
    explicit Failure(plait_status code);
    /* The same, if that call waited for `transfer`, which may be null. */
    Failure(plait_status code, plait_transfer *transfer);
    /* No moves, since the libstdc++ of manylinux_2_28 lacks those of runtime_error. */
    Failure(const Failure &) = default;
    Failure &operator=(const Failure &) = default;

    Status status;
};

inline void require(plait_status status)
{
    if (status != PLAIT_OK)
        throw Failure(status);
}

/* Writes to standard error, unless the setting `log` is off. */
class Log
{
  public:
    explicit Log(const nixl_abi::Parameters &parameters = {});
    void error(const char *text) const noexcept;
    void warning(const char *text) const noexcept;

    /* Runs one of NIXL's calls. `body` returns its status, or nothing for success. */
    template <typename Body> Status guard(Body body) const noexcept
    {
        try {
            if constexpr (std::is_void_v<decltype(body())>) {
                body();
                return Status::success;
            } else {
                return body();
            }
        } catch (const Failure &failure) {
            error(failure.what());
            return failure.status;
        } catch (const std::exception &exception) {
            error(exception.what());
            return Status::backend;
        }
    }

  private:
    void print(const char *level, const char *text) const noexcept;

    bool silent;
};

} // namespace plait_nixl

#endif
