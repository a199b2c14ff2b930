#include "memory/region.h"

#include "base/fork.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

plait_region *region_new(const struct region_facts *facts, struct region_owner owner)
{
    size_t name_size = strlen(facts->name) + 1;
    plait_region *region = calloc(1, sizeof *region + name_size);
    if (!region)
        return NULL;
    region->references = 1;
    region->fork_epoch = fork_epoch();
    region->facts = *facts;
    region->facts.name = memcpy(region->name, facts->name, name_size);
    region->owner = owner;
    list_init(&region->registered);
    list_init(&region->aliases);
    return region;
}

void region_release(plait_region *region)
{
    if (region && ref_drop(&region->references))
        free(region);
}

const char *region_label(const plait_region *region)
{
    return *region->name ? region->name : "(unnamed)";
}

plait_status region_check_run(const plait_region *region, uint64_t offset, uint64_t length,
                              uint64_t stride, uint64_t count, struct error *error)
{
    uint64_t last = 0;
    uint64_t end = 0;
    if (__builtin_mul_overflow(stride, count ? count - 1 : 0, &last) ||
        __builtin_add_overflow(last, offset, &last))
        last = UINT64_MAX;
    if (!__builtin_add_overflow(last, length, &end) && end <= region->facts.size)
        return PLAIT_OK;
    return fail(error, PLAIT_ERR_RANGE,
                "%" PRIu64 " bytes at offset %" PRIu64 " lie outside region \"%.64s\" of %" PRIu64
                " bytes",
                length, last, region_label(region), region->facts.size);
}
