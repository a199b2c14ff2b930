/* What an agent tells its peers, and its stored form. docs/wire.md is the specification. */
#ifndef PLAIT_CONTROL_METADATA_H
#define PLAIT_CONTROL_METADATA_H

#include "link/handshake.h"
#include "memory/region.h"
#include "topology/routes.h"

/* Room for the most regions, each with the longest name. */
enum {
    MAX_METADATA_BYTES = 80 * MIB
};

struct metadata {
    char name[PLAIT_MAX_NAME + 1];
    struct identity identity;
    /* An exported region or grant has neither token nor endpoints. */
    bool has_contact;
    struct endpoints endpoints;
    struct region_facts *regions;
    size_t region_count;

    /* Only after decoding. */
    char *region_names;
    const struct region_facts **by_name;
};

/* Free the bytes with free(). */
plait_status metadata_encode(const struct metadata *metadata, void **bytes, size_t *size,
                             struct error *error);
plait_status metadata_decode(const void *bytes, size_t size, struct metadata **metadata,
                             struct error *error);
void metadata_free(struct metadata *metadata);
const struct region_facts *metadata_find_region(const struct metadata *metadata, const char *name);

#endif
