/* What an agent tells its peers, and its stored form. docs/wire.md is the specification. */
#ifndef PLAIT_CONTROL_METADATA_H
#define PLAIT_CONTROL_METADATA_H

#include "link/handshake.h"
#include "memory/region.h"
#include "topology/routes.h"

/* Room for the most regions, each with the longest name. */
enum {
    MAX_METADATA_BYTES = 80 * MIB,
    MAX_UCX_BYTES = UINT16_MAX /* in an address or a key */
};

struct metadata {
    char name[PLAIT_MAX_NAME + 1];
    struct identity identity;
    /* An exported region or grant has neither token nor endpoints. */
    bool has_contact;
    struct endpoints endpoints;
    char host_name[PLAIT_MAX_NAME + 1]; /* may be empty */
    struct region_facts *regions;
    size_t region_count;
    struct opaque ucx_address; /* if it offers the backend ucx */
    bool without_link;
    /* A NIXL agent: it has no token, and its incarnation is a digest of its UCX address. */
    bool foreign;
    bool from_return_address; /* so its token is a KEY_REPLY, and it has no regions */

    /* Only after decoding. */
    uint8_t *source; /* a copy of the bytes that the UCX address and keys point into */
    char *region_names;
    const struct region_facts **by_name;
};

/* Free the bytes with free(). */
plait_status metadata_encode(const struct metadata *metadata, void **bytes, size_t *size,
                             struct error *error);
plait_status metadata_decode(const void *bytes, size_t size, struct metadata **metadata,
                             struct error *error);
/* For other formats: runs `write` once to measure and once to fill a new buffer, which has `spare`
 * bytes more. Its `start` is NULL without memory. */
struct writer encode_twice(void (*write)(struct writer *out, const void *what), const void *what,
                           size_t spare);
void metadata_free(struct metadata *metadata);
const struct region_facts *metadata_find_region(const struct metadata *metadata, const char *name);

#endif
