/* What an agent tells others about itself. */
#include "agent/agent.h"

#include "base/fork.h"
#include "base/options.h"
#include "discovery/nixl/blob.h"

#include <stdlib.h>

static plait_status begin_metadata(plait_agent *agent, size_t room, struct metadata *metadata,
                                   struct error *error)
{
    *metadata = (struct metadata){.identity = agent->runtime.identity,
                                  .endpoints = runtime_endpoints(&agent->runtime)};
    memcpy(metadata->name, agent->runtime.name, sizeof metadata->name);
    memcpy(metadata->host_name, agent->runtime.host_name, sizeof agent->runtime.host_name);
    metadata->regions = calloc(room + 1, sizeof *metadata->regions);
    return metadata->regions ? PLAIT_OK : fail_no_memory(error);
}

plait_status agent_export(plait_agent *agent, plait_region *const *regions, size_t count,
                          void **bytes, size_t *size, struct error *error)
{
    struct metadata metadata;
    if (begin_metadata(agent, count, &metadata, error))
        return error->status;
    for (size_t i = 0; i < count; i++) {
        metadata.regions[metadata.region_count++] = regions[i]->facts;
        /* The rights there may have changed by the time of a transfer, so only we check them. */
        if (regions[i]->by_address)
            metadata.regions[i].access = PLAIT_ACCESS_READ_WRITE;
        if (regions[i]->facts.access == PLAIT_ACCESS_NONE)
            metadata.regions[i].backend_key = (struct opaque){0};
    }
    plait_status status = metadata_encode(&metadata, bytes, size, error);
    free(metadata.regions);
    return status;
}

static struct region_facts listed_facts(const plait_region *region)
{
    struct region_facts facts = region->facts;
    if (region->export_only) {
        facts.key = PRIVATE_KEY;
        facts.access = PLAIT_ACCESS_NONE;
        facts.backend_key = (struct opaque){0};
    }
    return facts;
}

typedef plait_status encoder(const struct metadata *metadata, void **bytes, size_t *size,
                             struct error *error);

static plait_status describe(plait_agent *agent, encoder *encode, void **bytes, size_t *size,
                             struct error *error)
{
    if (fork_check(agent->runtime.fork_epoch, error))
        return error->status;
    struct metadata metadata;
    pthread_rwlock_rdlock(&agent->runtime.registry.listing);
    plait_status status = begin_metadata(agent, agent->runtime.registry.count, &metadata, error);
    if (!status) {
        metadata.has_contact = true;
        backends_describe(&agent->backends, &metadata);
        list_for_each (region, &agent->runtime.registry.regions, plait_region, registered)
            if (!region->revoked && region->facts.access != PLAIT_ACCESS_NONE)
                metadata.regions[metadata.region_count++] = listed_facts(region);
        status = encode(&metadata, bytes, size, error);
    }
    pthread_rwlock_unlock(&agent->runtime.registry.listing);
    free(metadata.regions);
    return status;
}

plait_status agent_describe(void *context, void **bytes, size_t *size, struct error *error)
{
    return describe(context, metadata_encode, bytes, size, error);
}

plait_status agent_describe_nixl(void *context, void **bytes, size_t *size, struct error *error)
{
    return describe(context, nixl_blob_encode, bytes, size, error);
}

plait_status plait_agent_metadata(plait_agent *agent, void **bytes, size_t *size)
{
    REQUIRE(agent && bytes && size);
    return agent_describe(agent, bytes, size, last_error());
}

plait_status plait_agent_nixl_metadata(plait_agent *agent, void **bytes, size_t *size)
{
    REQUIRE(agent && bytes && size);
    return agent_describe_nixl(agent, bytes, size, last_error());
}

void plait_free(void *bytes)
{
    free(bytes);
}
