#include "control/metadata.h"

#include "control/greeting.h"
#include "memory/registry.h"

#include <stdlib.h>

#define METADATA_MAGIC "PLAITMD\n"

enum {
    METADATA_VERSION = 1,
    CHECKSUM_SIZE = 8,
    MIN_REGION_SIZE = 3 * 8 + 3,
    HOST_DEVICE = 0xff
};

/* A reader skips sections that it does not know, and bytes after the fields that it does. */
enum section {
    SECTION_AGENT = 1,
    SECTION_CONTACT = 2,
    SECTION_REGIONS = 3,
    SECTION_UCX = 4,
    SECTION_UCX_KEYS = 5 /* after the regions */
};

static void write_agent(struct writer *out, const struct metadata *metadata)
{
    write_bytes(out, &metadata->identity.incarnation, ID_SIZE);
    write_text(out, metadata->name);
}

static void write_contact(struct writer *out, const struct metadata *metadata)
{
    write_bytes(out, &metadata->identity.token, ID_SIZE);
    write_bytes(out, &metadata->endpoints.host_id, ID_SIZE);
    write_u8(out, metadata->endpoints.count);
    for (unsigned i = 0; i < metadata->endpoints.count; i++) {
        const struct endpoint *endpoint = &metadata->endpoints.at[i];
        write_u8(out, endpoint->kind);
        write_u8(out, endpoint->nic);
        write_bytes(out, endpoint->address.ip, sizeof endpoint->address.ip);
        write_u16(out, endpoint->address.port);
    }
    if (*metadata->host_name)
        write_text(out, metadata->host_name);
}

static void write_regions(struct writer *out, const struct metadata *metadata)
{
    write_u32(out, metadata->region_count);
    for (size_t i = 0; i < metadata->region_count; i++) {
        const struct region_facts *region = &metadata->regions[i];
        write_u64(out, region->key);
        write_u64(out, region->address);
        write_u64(out, region->size);
        write_u8(out, region->device == DEVICE_HOST ? HOST_DEVICE : (uint8_t)region->device);
        write_u8(out, region->access);
        write_text(out, region->name);
    }
}

static void write_opaque(struct writer *out, struct opaque opaque)
{
    write_u16(out, opaque.size);
    write_bytes(out, opaque.bytes, opaque.size);
}

static void write_ucx(struct writer *out, const struct metadata *metadata)
{
    write_u8(out, metadata->without_link);
    write_opaque(out, metadata->ucx_address);
}

static void write_ucx_keys(struct writer *out, const struct metadata *metadata)
{
    for (size_t i = 0; i < metadata->region_count; i++)
        write_opaque(out, metadata->regions[i].backend_key);
}

static bool has_ucx_keys(const struct metadata *metadata)
{
    for (size_t i = 0; i < metadata->region_count; i++)
        if (metadata->regions[i].backend_key.size)
            return true;
    return false;
}

static void write_section(struct writer *out, enum section section,
                          void (*write)(struct writer *, const struct metadata *),
                          const struct metadata *metadata)
{
    write_u16(out, section);
    struct writer size = write_later(out, 4);
    size_t start = out->size;
    write(out, metadata);
    write_u32(&size, out->size - start);
}

static void write_all(struct writer *out, const void *what)
{
    const struct metadata *metadata = what;
    greeting_write(out, METADATA_MAGIC, METADATA_VERSION);
    write_section(out, SECTION_AGENT, write_agent, metadata);
    if (metadata->has_contact)
        write_section(out, SECTION_CONTACT, write_contact, metadata);
    write_section(out, SECTION_REGIONS, write_regions, metadata);
    if (metadata->ucx_address.size)
        write_section(out, SECTION_UCX, write_ucx, metadata);
    if (has_ucx_keys(metadata))
        write_section(out, SECTION_UCX_KEYS, write_ucx_keys, metadata);
}

struct writer encode_twice(void (*write)(struct writer *out, const void *what), const void *what,
                           size_t spare)
{
    struct writer out = writer_of(NULL, SIZE_MAX);
    write(&out, what);
    out = writer_of(malloc(out.size + spare), out.size + spare);
    write(&out, what);
    return out;
}

plait_status metadata_encode(const struct metadata *metadata, void **bytes, size_t *size,
                             struct error *error)
{
    struct writer out = encode_twice(write_all, metadata, CHECKSUM_SIZE);
    if (!out.start)
        return fail_no_memory(error);
    struct digest checksum;
    if (sha256(out.start, out.size, &checksum, error)) {
        free(out.start);
        return error->status;
    }
    write_bytes(&out, &checksum, CHECKSUM_SIZE);
    *bytes = out.start;
    *size = out.size;
    return PLAIT_OK;
}

static plait_status damaged(struct error *error, const char *part)
{
    return fail(error, PLAIT_ERR_PROTOCOL, "the metadata is damaged in its %s", part);
}

static plait_status read_agent(struct reader *in, struct metadata *metadata, struct error *error)
{
    read_bytes(in, &metadata->identity.incarnation, ID_SIZE);
    read_text(in, metadata->name);
    return in->overrun ? damaged(error, "name") : PLAIT_OK;
}

static plait_status read_contact(struct reader *in, struct metadata *metadata, struct error *error)
{
    struct endpoints *endpoints = &metadata->endpoints;
    metadata->has_contact = true;
    read_bytes(in, &metadata->identity.token, ID_SIZE);
    read_bytes(in, &endpoints->host_id, ID_SIZE);
    for (unsigned left = read_u8(in); left; left--) {
        struct endpoint endpoint;
        endpoint.kind = read_u8(in);
        endpoint.nic = read_u8(in);
        read_bytes(in, endpoint.address.ip, sizeof endpoint.address.ip);
        endpoint.address.port = read_u16(in);
        /* A later release may know more kinds, and allow more NICs. */
        if (endpoint.kind <= ENDPOINT_INDIRECT && endpoint.nic < MAX_NICS &&
            endpoints->count < MAX_ENDPOINTS)
            endpoints->at[endpoints->count++] = endpoint;
    }
    if (in->left)
        read_text(in, metadata->host_name);
    return in->overrun ? damaged(error, "addresses") : PLAIT_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const struct region_facts *const *)a)->name,
                  (*(const struct region_facts *const *)b)->name);
}

static plait_status read_regions(struct reader *in, struct metadata *metadata, struct error *error)
{
    size_t count = read_u32(in);
    if (in->overrun || count > MAX_REGIONS || count * MIN_REGION_SIZE > in->left)
        return damaged(error, "regions");
    metadata->regions = calloc(count + 1, sizeof *metadata->regions);
    metadata->by_name = calloc(count + 1, sizeof(struct region_facts *));
    /* A name takes no more room here than in the section, unless the section ends inside it. */
    char *name = metadata->region_names = malloc(in->left + PLAIT_MAX_NAME + 1);
    if (!metadata->regions || !metadata->by_name || !name)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++, name += strlen(name) + 1) {
        struct region_facts *region = &metadata->regions[i];
        region->key = read_u64(in);
        region->address = read_u64(in);
        region->size = read_u64(in);
        uint8_t device = read_u8(in);
        region->device = device == HOST_DEVICE ? DEVICE_HOST : device;
        region->access = read_u8(in);
        read_text(in, name);
        region->name = name;
        metadata->by_name[i] = region;
        if (in->overrun || region->access > PLAIT_ACCESS_NONE)
            return damaged(error, "regions");
    }
    metadata->region_count = count;
    qsort(metadata->by_name, count, sizeof(struct region_facts *), compare_names);
    return PLAIT_OK;
}

static struct opaque read_opaque(struct reader *in)
{
    size_t size = read_u16(in);
    return (struct opaque){read_view(in, size), size};
}

static plait_status read_ucx(struct reader *in, struct metadata *metadata, struct error *error)
{
    metadata->without_link = read_u8(in) & 1;
    metadata->ucx_address = read_opaque(in);
    return in->overrun || !metadata->ucx_address.size ? damaged(error, "UCX address") : PLAIT_OK;
}

static plait_status read_ucx_keys(struct reader *in, struct metadata *metadata, struct error *error)
{
    for (size_t i = 0; i < metadata->region_count; i++)
        metadata->regions[i].backend_key = read_opaque(in);
    return in->overrun || !metadata->regions ? damaged(error, "UCX keys") : PLAIT_OK;
}

static plait_status read_sections(struct reader *in, struct metadata *metadata, struct error *error)
{
    static plait_status (*const readers[])(struct reader *, struct metadata *,
                                           struct error *) = {[SECTION_AGENT] = read_agent,
                                                              [SECTION_CONTACT] = read_contact,
                                                              [SECTION_REGIONS] = read_regions,
                                                              [SECTION_UCX] = read_ucx,
                                                              [SECTION_UCX_KEYS] = read_ucx_keys};
    bool seen[COUNT_OF(readers)] = {0};
    while (in->left) {
        uint16_t section = read_u16(in);
        uint32_t size = read_u32(in);
        struct reader body = reader_of(read_view(in, size), size);
        bool known = section < COUNT_OF(readers) && readers[section];
        if (in->overrun || (known && seen[section]))
            return damaged(error, "sections");
        if (known && (seen[section] = true) && readers[section](&body, metadata, error))
            return error->status;
    }
    return seen[SECTION_AGENT] && seen[SECTION_REGIONS] ? PLAIT_OK : damaged(error, "sections");
}

static plait_status check_envelope(const uint8_t *bytes, size_t size, struct error *error)
{
    struct reader in = reader_of(bytes, size);
    const uint8_t *magic = read_view(&in, MAGIC_SIZE);
    uint16_t version = read_u16(&in);
    if (in.left < CHECKSUM_SIZE || memcmp(magic, METADATA_MAGIC, MAGIC_SIZE) != 0)
        return fail(error, PLAIT_ERR_PROTOCOL, "these %zu bytes are not Plait metadata", size);
    if (version != METADATA_VERSION)
        return fail(error, PLAIT_ERR_PROTOCOL,
                    "the metadata has format %u, and Plait " PLAIT_VERSION " reads format %d",
                    version, METADATA_VERSION);
    if (size > MAX_METADATA_BYTES)
        return fail(error, PLAIT_ERR_LIMIT, "metadata is at most %d bytes", MAX_METADATA_BYTES);
    struct digest checksum;
    if (sha256(bytes, size - CHECKSUM_SIZE, &checksum, error))
        return error->status;
    if (memcmp(&checksum, bytes + size - CHECKSUM_SIZE, CHECKSUM_SIZE) != 0)
        return fail(error, PLAIT_ERR_PROTOCOL,
                    "the metadata was cut short or changed: its checksum is wrong");
    return PLAIT_OK;
}

plait_status metadata_decode(const void *bytes, size_t size, struct metadata **metadata,
                             struct error *error)
{
    if (check_envelope(bytes, size, error))
        return error->status;
    struct metadata *decoded = calloc(1, sizeof *decoded);
    if (!decoded || !(decoded->source = malloc(size))) {
        free(decoded);
        return fail_no_memory(error);
    }
    memcpy(decoded->source, bytes, size);
    struct reader in =
        reader_of(decoded->source + GREETING_SIZE, size - GREETING_SIZE - CHECKSUM_SIZE);
    if (read_sections(&in, decoded, error)) {
        metadata_free(decoded);
        return error->status;
    }
    *metadata = decoded;
    return PLAIT_OK;
}

void metadata_free(struct metadata *metadata)
{
    if (!metadata)
        return;
    free(metadata->regions);
    free(metadata->region_names);
    free(metadata->by_name);
    free(metadata->source);
    free(metadata);
}

const struct region_facts *metadata_find_region(const struct metadata *metadata, const char *name)
{
    if (!metadata->by_name)
        return NULL;
    const struct region_facts *wanted = &(struct region_facts){.name = name};
    const struct region_facts **found = bsearch(&wanted, metadata->by_name, metadata->region_count,
                                                sizeof(struct region_facts *), compare_names);
    return found && *name ? *found : NULL;
}
