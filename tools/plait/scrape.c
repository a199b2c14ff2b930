#include "scrape.h"

#include "http.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_METRICS_PORT "9400"
#define MAX_SERIES 100000

static const char *const figure_names[FIGURE_COUNT] = {
    [SENT_BYTES] = "plait_rail_sent_bytes_total",
    [RECEIVED_BYTES] = "plait_rail_received_bytes_total",
    [CHANNELS] = "plait_rail_channels",
    [FAILURES] = "plait_rail_failures_total",
    [RESENT_BYTES] = "plait_rail_resent_bytes_total",
    [FAILED_TRANSFERS] = "plait_failed_transfers_total",
    [STAGING_WAITS] = "plait_staging_waits_total",
};

/* Finds `name` among the labels at `at`, and copies its value. Returns what follows the labels. */
static const char *read_label(const char *at, const char *name, char *value, size_t capacity)
{
    for (const char *equals; *at != '}' && (equals = strstr(at, "=\"")); at += *at == ',') {
        bool wanted = strncmp(at, name, strlen(name)) == 0 && at + strlen(name) == equals;
        size_t size = 0;
        for (at = equals + 2; *at && *at != '"'; at++) {
            at += *at == '\\' && at[1];
            if (wanted && size + 1 < capacity)
                value[size++] = *at;
        }
        if (wanted)
            value[size] = '\0';
        at += *at == '"';
    }
    return at + (*at == '}');
}

#define READ_LABEL(labels, holder, name)                                                           \
    read_label(labels, #name, (holder)->name, sizeof(holder)->name)

static int compare(const struct series *a, const struct series *b)
{
    int order = strcmp(a->peer, b->peer);
    order = order ? order : strcmp(a->peer_id, b->peer_id);
    order = order ? order : strcmp(a->role, b->role);
    return order ? order : strverscmp(a->rail, b->rail);
}

/* Whether it is there; `*index` is where it belongs. */
static bool search(const struct scrape *scrape, const struct series *like, size_t *index)
{
    *index = 0;
    for (size_t end = scrape->count; *index < end;) {
        size_t middle = (*index + end) / 2;
        if (compare(scrape->series[middle], like) < 0)
            *index = middle + 1;
        else
            end = middle;
    }
    return *index < scrape->count && compare(scrape->series[*index], like) == 0;
}

const struct series *scrape_find(const struct scrape *scrape, const struct series *like)
{
    size_t index;
    return search(scrape, like, &index) ? scrape->series[index] : NULL;
}

static struct series *find_or_add(struct scrape *scrape, const char *labels)
{
    struct series key = {0};
    READ_LABEL(labels, &key, peer);
    READ_LABEL(labels, &key, peer_id);
    READ_LABEL(labels, &key, role);
    READ_LABEL(labels, &key, rail);
    size_t index;
    if (!search(scrape, &key, &index)) {
        scrape->series = grow(scrape->series, scrape->count, sizeof(struct series *));
        memmove(&scrape->series[index + 1], &scrape->series[index],
                (scrape->count++ - index) * sizeof(struct series *));
        scrape->series[index] = memcpy(allocate_zeroed(1, sizeof key), &key, sizeof key);
    }
    return scrape->series[index];
}

static void read_sample(struct scrape *scrape, const char *name, const char *labels)
{
    char bound[32] = "";
    uint64_t value = strtoull(read_label(labels, "le", bound, sizeof bound), NULL, 10);
    struct series *series = find_or_add(scrape, labels);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        if (strcmp(name, figure_names[i]) == 0)
            series->figures[i] = value;
    if (strcmp(name, "plait_rail_up") == 0)
        series->state = value ? PLAIT_RAIL_UP : PLAIT_RAIL_DOWN;
    if (strcmp(name, "plait_rail_latency_seconds_bucket") == 0 && series->bucket_count < MAX_BOUNDS)
        series->buckets[series->bucket_count++] = (struct bucket){strtod(bound, NULL), value};
}

static bool read_page(struct scrape *scrape, char *page)
{
    bool is_ours = false;
    for (char *line; (line = strsep(&page, "\n"));) {
        const char *name = strsep(&line, "{");
        if (!line || strncmp(name, "plait_", strlen("plait_")) != 0)
            continue;
        if (scrape->count == MAX_SERIES)
            return fail("it has more than %d rails and peers", MAX_SERIES);
        if (strcmp(name, "plait_agent_info") == 0) {
            READ_LABEL(line, scrape, agent);
            is_ours = true;
        } else {
            read_sample(scrape, name, line);
        }
    }
    return is_ours || fail("these are not Plait's metrics");
}

bool scrape_take(struct scrape *scrape, const char *address)
{
    char *page = NULL;
    *scrape = (struct scrape){.taken_ns = now_ns()};
    if (!http_get(address, DEFAULT_METRICS_PORT, "/metrics", &page))
        return false;
    bool ok = read_page(scrape, page);
    free(page);
    return ok;
}

void scrape_free(struct scrape *scrape)
{
    while (scrape->count)
        free(scrape->series[--scrape->count]);
    free(scrape->series);
    scrape->series = NULL;
}
