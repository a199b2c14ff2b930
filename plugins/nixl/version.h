#ifndef PLAIT_NIXL_VERSION_H
#define PLAIT_NIXL_VERSION_H

namespace plait_nixl
{

/* Throws a Failure unless the NIXL in this process is one that nixl_abi.h is known to match. */
void require_known_nixl();

} // namespace plait_nixl

#endif
