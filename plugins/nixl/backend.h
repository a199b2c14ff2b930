#ifndef PLAIT_NIXL_BACKEND_H
#define PLAIT_NIXL_BACKEND_H

#include "nixl_abi.h"

namespace plait_nixl
{

/* Starts a Plait agent, with the parameters that are not empty as its settings. Throws a Failure.
 */
nixl_abi::Backend *create_backend(const nixl_abi::Creation &creation);
std::vector<nixl_abi::Memory> memory_kinds();

} // namespace plait_nixl

#endif
