/* Compares nixl_abi.h's data with objects that NIXL's own code has built. Each check throws a
 * Failure that names the difference, and follows no pointer that it has not tried. */
#ifndef PLAIT_NIXL_LAYOUT_H
#define PLAIT_NIXL_LAYOUT_H

#include "virtual_table.h"

namespace plait_nixl
{

void check_descriptors(const Installation &nixl);
void check_enumerations(const Installation &nixl);
void check_creation(const nixl_abi::Creation &creation);
/* Makes and destroys one of NIXL's POSIX engines, from a `creation` that has been checked. */
void check_engine(const Installation &nixl, const VirtualTable &table,
                  const nixl_abi::Creation &creation);
/* NIXL exports nothing that builds these, so each one is looked at. It makes no system call. */
void check_post_options(const nixl_abi::PostOptions &options);

} // namespace plait_nixl

#endif
