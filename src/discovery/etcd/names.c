#include "discovery/etcd/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SUFFIX "/" ETCD_METADATA

struct listing {
    size_t namespace_length, prefix_length;
    size_t count;
    FILE *text; /* each name with its NUL */
};

/* Of a key that starts with the prefix. Agent "a" has one for the prefix "a/" too. */
static plait_status note_key(void *context, const char *key, struct error *error)
{
    struct listing *listing = context;
    const char *name = key + listing->namespace_length;
    size_t length = strlen(name);
    if (length < listing->prefix_length + strlen(SUFFIX))
        return PLAIT_OK;
    length -= strlen(SUFFIX);
    if (!length || length > PLAIT_MAX_NAME || strcmp(name + length, SUFFIX) != 0)
        return PLAIT_OK;
    if (fprintf(listing->text, "%.*s%c", (int)length, name, '\0') < 0)
        return fail_no_memory(error);
    listing->count++;
    return PLAIT_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static char **index_names(const char *text, size_t size, size_t count)
{
    char **names = malloc((count + 1) * sizeof *names + size);
    if (!names)
        return NULL;
    char *name = memcpy(names + count + 1, text, size);
    for (size_t i = 0; i < count; i++) {
        names[i] = name;
        name += strlen(name) + 1;
    }
    names[count] = NULL;
    /* In etcd's order "a-1/metadata" comes before "a/metadata". */
    qsort(names, count, sizeof *names, compare_names);
    return names;
}

plait_status etcd_names(const struct etcd_store *store, struct etcd_session *session,
                        const char *prefix, uint64_t deadline_ns, char ***names, size_t *count,
                        struct error *error)
{
    struct etcd_key start;
    snprintf(start.text, sizeof start.text, "%s%s", store->prefix, prefix);
    char *text = NULL;
    size_t size = 0;
    struct listing listing = {.namespace_length = strlen(store->prefix),
                              .prefix_length = strlen(prefix),
                              .text = open_memstream(&text, &size)};
    if (!listing.text)
        return fail_no_memory(error);
    plait_status status =
        session->module->list(session->client, start.text, note_key, &listing, deadline_ns, error);
    bool is_whole = fclose(listing.text) == 0 && text;
    if (!status && (!is_whole || !(*names = index_names(text, size, listing.count))))
        status = fail_no_memory(error);
    if (!status)
        *count = listing.count;
    free(text);
    return status;
}
