#include "memory/registry.h"

#include "base/crypto.h"

#include <search.h>
#include <string.h>

static int compare_keys(const void *a, const void *b)
{
    uint64_t first = ((const plait_region *)a)->facts.key;
    uint64_t second = ((const plait_region *)b)->facts.key;
    return (first > second) - (first < second);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const plait_region *)a)->name, ((const plait_region *)b)->name);
}

void registry_init(struct registry *registry)
{
    *registry = (struct registry){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    pthread_mutex_init(&registry->removing, NULL);
    list_init(&registry->regions);
}

static plait_status add_locked(struct registry *registry, plait_region *region,
                               plait_region *parent, struct error *error)
{
    if (registry->closed)
        return fail(error, PLAIT_ERR_STALE, "the agent was destroyed");
    if (parent && !list_linked(&parent->registered))
        return fail(error, PLAIT_ERR_STALE, "region \"%s\" was closed", region_label(parent));
    if (registry->count == MAX_REGIONS)
        return fail(error, PLAIT_ERR_LIMIT, "an agent holds at most %d regions, grants included",
                    MAX_REGIONS);
    bool named = !parent && *region->name;
    if (named && tfind(region, &registry->by_name, compare_names))
        return fail(error, PLAIT_ERR_INVALID, "there is a region named \"%s\" already",
                    region->name);
    do {
        if (random_fill(&region->facts.key, sizeof region->facts.key, error))
            return error->status;
    } while (tfind(region, &registry->by_key, compare_keys));

    if (!tsearch(region, &registry->by_key, compare_keys))
        return fail_no_memory(error);
    if (named && !tsearch(region, &registry->by_name, compare_names)) {
        tdelete(region, &registry->by_key, compare_keys);
        return fail_no_memory(error);
    }
    list_append(parent ? &parent->aliases : &registry->regions, &region->registered);
    ref_take(&region->references);
    registry->count++;
    return PLAIT_OK;
}

plait_status registry_add(struct registry *registry, plait_region *region, plait_region *parent,
                          struct error *error)
{
    pthread_rwlock_wrlock(&registry->lock);
    plait_status status = add_locked(registry, region, parent, error);
    pthread_rwlock_unlock(&registry->lock);
    return status;
}

/* Moves the key to `removed`, linked through `aliases`, which by then is empty. */
static void take_out_key(struct registry *registry, plait_region *region, struct list *removed)
{
    plait_region **same_name = tfind(region, &registry->by_name, compare_names);
    if (same_name && *same_name == region)
        tdelete(region, &registry->by_name, compare_names);
    tdelete(region, &registry->by_key, compare_keys);
    list_remove(&region->registered);
    list_append(removed, &region->aliases);
    registry->count--;
}

static void take_out(struct registry *registry, plait_region *region, struct list *removed)
{
    list_for_each (alias, &region->aliases, plait_region, registered)
        take_out_key(registry, alias, removed);
    take_out_key(registry, region, removed);
}

/* NULL removes all, for good. */
static void remove_and_wait(struct registry *registry, plait_region *only)
{
    struct list removed;
    list_init(&removed);
    pthread_mutex_lock(&registry->removing);
    pthread_rwlock_wrlock(&registry->lock);
    if (!only) {
        registry->closed = true;
        list_for_each (region, &registry->regions, plait_region, registered)
            take_out(registry, region, &removed);
    } else if (list_linked(&only->registered)) {
        take_out(registry, only, &removed);
    }
    pthread_rwlock_unlock(&registry->lock);
    for (plait_region *region; (region = list_pop(&removed, plait_region, aliases));) {
        gate_close(&region->gate);
        region_release(region);
    }
    pthread_mutex_unlock(&registry->removing);
}

void registry_remove(struct registry *registry, plait_region *region)
{
    remove_and_wait(registry, region);
}

void registry_close(struct registry *registry)
{
    remove_and_wait(registry, NULL);
}

plait_region *registry_find(struct registry *registry, uint64_t key)
{
    const plait_region wanted = {.facts.key = key};
    pthread_rwlock_rdlock(&registry->lock);
    plait_region **found = tfind(&wanted, &registry->by_key, compare_keys);
    plait_region *region = found ? *found : NULL;
    if (region)
        ref_take(&region->references);
    pthread_rwlock_unlock(&registry->lock);
    return region;
}
