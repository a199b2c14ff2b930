/* Turns NIXL's descriptors into Plait's lists of pieces. */
#ifndef PLAIT_NIXL_LISTS_H
#define PLAIT_NIXL_LISTS_H

#include "regions.h"

namespace plait_nixl
{

struct ListPair {
    PiecesHandle local, remote;
};

/* One pair for each combination of local and remote device, since a list of Plait's lies on one.
 * There is always at least one pair. */
std::vector<ListPair> make_lists(const Regions &regions,
                                 const std::vector<nixl_abi::Descriptor> &local,
                                 const std::vector<nixl_abi::Descriptor> &remote);

} // namespace plait_nixl

#endif
