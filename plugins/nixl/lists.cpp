#include "lists.h"

namespace plait_nixl
{
namespace
{

using nixl_abi::Descriptor;
using Descriptors = std::vector<Descriptor>;
using Side = RegionHandle Region::*;

/* Any two pieces are evenly spaced, and a list is quickest to seek in when its entries are equal.
 */
constexpr size_t fewest_strided_pieces = 4;

/* The longest run of equal, evenly spaced descriptors from `first` on. Its region is left unset. */
plait_run run_from(const Descriptor *first, const Descriptor *end)
{
    plait_run run{nullptr, 0, first->length, first->length, 1};
    const Descriptor *next = first + 1;
    if (next == end || next->address < first->address + first->length)
        return run;
    uint64_t stride = next->address - first->address;
    while (next != end && next->address - next[-1].address == stride &&
           next->length == first->length && next->region == first->region)
        next++;
    size_t count = next - first;
    if (count >= fewest_strided_pieces || stride == run.length) {
        run.stride = stride;
        run.count = count;
    }
    return run;
}

/* Each side is compacted by itself, since the two need not have equal boundaries. Gives nothing if
 * the descriptors lie on several devices. */
PiecesHandle make_list(const Regions::View &regions, const Descriptors &descriptors, Side side)
{
    std::vector<plait_run> runs;
    runs.reserve(descriptors.size());
    const Region *region = nullptr;
    RegionId region_id{};
    for (const Descriptor *at = descriptors.data(), *end = at + descriptors.size(); at != end;) {
        plait_run run = run_from(at, end);
        if (run.length) {
            if (!region || at->region != region_id) {
                const Region &next = regions[region_id = at->region];
                if (region && next.device != region->device)
                    return nullptr;
                region = &next;
            }
            run.region = (region->*side).get();
            run.offset = at->address - region->address;
            runs.push_back(run);
        }
        at += run.count;
    }
    return make<PiecesHandle>(plait_pieces_runs, runs.data(), runs.size());
}

ListPair make_both(const Regions::View &regions, const Descriptors &local,
                   const Descriptors &remote)
{
    return {make_list(regions, local, &Region::local), make_list(regions, remote, &Region::remote)};
}

std::vector<ListPair> split_by_device(const Regions::View &regions, const Descriptors &local,
                                      const Descriptors &remote)
{
    std::map<std::pair<int, int>, std::pair<Descriptors, Descriptors>> groups;
    for (size_t i = 0; i < local.size(); i++) {
        auto &group = groups[{regions[local[i].region].device, regions[remote[i].region].device}];
        group.first.push_back(local[i]);
        group.second.push_back(remote[i]);
    }
    std::vector<ListPair> pairs;
    pairs.reserve(groups.size());
    for (const auto &[devices, group] : groups)
        pairs.push_back(make_both(regions, group.first, group.second));
    return pairs;
}

} // namespace

std::vector<ListPair> make_lists(const Regions &regions, const Descriptors &local,
                                 const Descriptors &remote)
{
    if (local.size() != remote.size())
        throw Failure(Status::invalid_parameter, "the two lists differ in their number of entries");
    Regions::View view(regions);
    std::vector<ListPair> pairs;
    pairs.push_back(make_both(view, local, remote));
    if (!pairs[0].local || !pairs[0].remote)
        return split_by_device(view, local, remote);
    return pairs;
}

} // namespace plait_nixl
