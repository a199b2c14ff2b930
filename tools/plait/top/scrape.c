#include "top/scrape.h"

#include "top/http_module.h"

#include <dlfcn.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_METRICS_PORT "9400"
#define NOT_OURS "these are not Plait's metrics"
#define MAX_SERIES 100000

static const char *const figure_names[FIGURE_COUNT] = {
    [SENT_BYTES] = "plait_rail_sent_bytes_total",
    [RECEIVED_BYTES] = "plait_rail_received_bytes_total",
    [SENT_WIRE_BYTES] = "plait_rail_sent_wire_bytes_total",
    [RECEIVED_WIRE_BYTES] = "plait_rail_received_wire_bytes_total",
    [CHANNELS] = "plait_rail_channels",
    [FAILURES] = "plait_rail_failures_total",
    [DAMAGED_FRAMES] = "plait_rail_damaged_frames_total",
    [RESENT_BYTES] = "plait_rail_resent_bytes_total",
    [FAILED_TRANSFERS] = "plait_failed_transfers_total",
    [FAILED_NOTIFICATIONS] = "plait_failed_notifications_total",
    [STAGING_WAITS] = "plait_staging_waits_total",
};

static http_get_fn *http_get;

/* From the library's directory, which holds the text of its version. */
bool scrape_prepare(void)
{
    Dl_info library = {.dli_fname = ""};
    dladdr(plait_version(), &library);
    const char *slash = strrchr(library.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s" HTTP_MODULE_FILE,
             slash ? (int)(slash + 1 - library.dli_fname) : 0, library.dli_fname);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (module)
        *(void **)&http_get = dlsym(module, HTTP_MODULE_SYMBOL);
    if (!http_get)
        return fail("top needs libcurl and a Plait that was built with it: %s", dlerror());
    return true;
}

static void make_url(const char *address, char *url, size_t size)
{
    address += strspn(address, " ");
    if (strncmp(address, "http://", strlen("http://")) == 0)
        address += strlen("http://");
    int length = (int)strcspn(address, "/ ");
    const char *colon = memchr(address, ':', (size_t)length);
    if (strspn(address, "0123456789") == (size_t)length)
        snprintf(url, size, "http://127.0.0.1:%.*s", length, address);
    else if (colon && *address != '[' && colon != memrchr(address, ':', (size_t)length))
        snprintf(url, size, "http://[%.*s]", length, address);
    else
        snprintf(url, size, "http://%s%.*s", colon == address ? "127.0.0.1" : "", length, address);
}

/* NULL after a failure. */
static json_t *get_page(const char *address)
{
    char url[512];
    make_url(address, url, sizeof url);
    char *body = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&body, &size);
    if (!out) {
        fail("out of memory");
        return NULL;
    }
    const char *cause = http_get(url, DEFAULT_METRICS_PORT, "/metrics.json", out);
    fclose(out);
    json_t *page = cause ? NULL : json_loadb(body, size, 0, NULL);
    free(body);
    if (!page)
        fail("%s", cause ? cause : NOT_OURS);
    return page;
}

static int compare(const void *first, const void *second)
{
    const struct series *a = first;
    const struct series *b = second;
    int order = strcmp(a->agent, b->agent);
    if (!order)
        order = strcmp(a->agent_id, b->agent_id);
    if (!order)
        order = strcmp(a->peer, b->peer);
    if (!order)
        order = strcmp(a->peer_id, b->peer_id);
    if (!order)
        order = strcmp(a->role, b->role);
    if (!order)
        order = strverscmp(a->rail, b->rail);
    return order;
}

const struct series *scrape_find(const struct scrape *scrape, const struct series *like)
{
    return bsearch(like, scrape->series, scrape->count, sizeof *like, compare);
}

static void read_text(const json_t *object, const char *key, char *text, size_t capacity)
{
    const char *value = json_string_value(json_object_get(object, key));
    snprintf(text, capacity, "%s", value ? value : "");
}

#define READ_TEXT(object, holder, name)                                                            \
    read_text(object, #name, (holder)->name, sizeof(holder)->name)

static void read_series(struct series *series, const json_t *object, const json_t *bounds_us)
{
    READ_TEXT(object, series, agent);
    READ_TEXT(object, series, agent_id);
    READ_TEXT(object, series, peer);
    READ_TEXT(object, series, peer_host);
    READ_TEXT(object, series, peer_id);
    READ_TEXT(object, series, role);
    READ_TEXT(object, series, rail);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        series->figures[i] = (uint64_t)json_integer_value(json_object_get(object, figure_names[i]));
    const json_t *up = json_object_get(object, "plait_rail_up");
    if (up)
        series->state = json_integer_value(up) ? PLAIT_RAIL_UP : PLAIT_RAIL_DOWN;
    const json_t *counts = json_object_get(object, "plait_rail_latency_seconds");
    series->bucket_count = min_u64(json_array_size(counts), MAX_BOUNDS);
    for (size_t i = 0; i < series->bucket_count; i++) {
        const json_t *bound_us = json_array_get(bounds_us, i);
        series->buckets[i].bound_s = bound_us ? json_number_value(bound_us) / 1e6 : INFINITY;
        series->buckets[i].count = (uint64_t)json_integer_value(json_array_get(counts, i));
    }
}

static bool read_page(struct scrape *scrape, const json_t *page)
{
    const json_t *all = json_object_get(page, "series");
    if (!json_is_array(all) || json_integer_value(json_object_get(page, "format")) != 1)
        return fail(NOT_OURS);
    if (json_array_size(all) > MAX_SERIES)
        return fail("it has more than %d rails and peers", MAX_SERIES);
    const json_t *agents = json_object_get(page, "agents");
    scrape->agent_count = json_array_size(agents);
    READ_TEXT(page, scrape, agent);
    READ_TEXT(json_array_get(agents, 0), scrape, host);
    scrape->count = json_array_size(all);
    scrape->series = allocate_zeroed(scrape->count, sizeof *scrape->series);
    for (size_t i = 0; i < scrape->count; i++)
        read_series(&scrape->series[i], json_array_get(all, i), json_object_get(page, "bounds_us"));
    qsort(scrape->series, scrape->count, sizeof *scrape->series, compare);
    return true;
}

bool scrape_take(struct scrape *scrape, const char *address)
{
    *scrape = (struct scrape){.taken_ns = now_ns()};
    json_t *page = get_page(address);
    bool ok = page && read_page(scrape, page);
    json_decref(page);
    return ok;
}

void scrape_free(struct scrape *scrape)
{
    free(scrape->series);
    scrape->series = NULL;
    scrape->count = 0;
}
