/* The keys under which an agent's memory can be reached. Any thread. */
#ifndef PLAIT_MEMORY_REGISTRY_H
#define PLAIT_MEMORY_REGISTRY_H

#include "memory/region.h"

/* Regions, plus each region of each grant. */
enum {
    MAX_REGIONS = 1 << 18
};

struct registry {
    pthread_rwlock_t lock;
    void *by_key, *by_name; /* tsearch() trees */
    struct list regions;    /* in the order of registration, without aliases */
    size_t count;
    bool closed;
    /* Held from taking keys out until their gates are empty. Whoever finds a key gone can then rely
     * on its being quiet too. */
    pthread_mutex_t removing;
};

void registry_init(struct registry *registry);
/* Gives the region a key and takes a reference. With a `parent`, it is that region's alias. */
plait_status registry_add(struct registry *registry, plait_region *region, plait_region *parent,
                          struct error *error);
/* Returns once nothing touches memory through the region or its aliases. Harmless a second time. */
void registry_remove(struct registry *registry, plait_region *region);
/* Removes every region and refuses new ones. */
void registry_close(struct registry *registry);
/* A new reference, or NULL. */
plait_region *registry_find(struct registry *registry, uint64_t key);

#endif
