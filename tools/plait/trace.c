#include "trace.h"

#include "json_line.h"
#include "options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TIMESTAMP_MS 1e15

struct line {
    struct trace *trace;
    struct trace_needs needs;
    struct trace_request request;
    bool has_timestamp;
    bool has_hashes;
};

static bool read_tokens(struct json_reader *reader, struct line *line)
{
    char text[JSON_WORD_SIZE];
    if (!json_number(reader, text))
        return false;
    double tokens = strtod(text, NULL);
    if (tokens < 1 || tokens > MAX_TOKENS || tokens != (uint32_t)tokens)
        return fail("%s is not a whole number from 1 to %d", text, MAX_TOKENS);
    line->request.tokens = (uint32_t)tokens;
    return true;
}

static bool read_timestamp(struct json_reader *reader, struct line *line)
{
    char text[JSON_WORD_SIZE];
    if (!json_number(reader, text))
        return false;
    const struct trace *trace = line->trace;
    double timestamp_ms = strtod(text, NULL);
    if (timestamp_ms < 0 || timestamp_ms > MAX_TIMESTAMP_MS)
        return fail("%s is not a time in milliseconds", text);
    if (trace->count && timestamp_ms < trace->requests[trace->count - 1].timestamp_ms)
        return fail("%s is earlier than the line before; sort the trace by time", text);
    line->request.timestamp_ms = timestamp_ms;
    line->has_timestamp = true;
    return true;
}

static bool read_hash(struct json_reader *reader, const char *key, void *context)
{
    (void)key;
    struct line *line = context;
    char text[JSON_WORD_SIZE];
    if (!json_number(reader, text))
        return false;
    char *end;
    errno = 0;
    uint64_t hash = strtoull(text, &end, 10);
    if (errno || (*end && strcmp(end, ".0") != 0))
        return fail("%s is not a 64-bit whole number", text);
    struct trace *trace = line->trace;
    trace->hashes = grow(trace->hashes, trace->hash_count, sizeof *trace->hashes);
    trace->hashes[trace->hash_count++] = hash;
    line->request.hash_count++;
    return true;
}

static bool read_field(struct json_reader *reader, const char *key, void *context)
{
    struct line *line = context;
    bool ok;
    if (strcmp(key, "input_length") == 0)
        ok = read_tokens(reader, line);
    else if (line->needs.timestamps && strcmp(key, "timestamp") == 0)
        ok = read_timestamp(reader, line);
    else if (line->needs.hashes && strcmp(key, "hash_ids") == 0)
        ok = line->has_hashes = json_array(reader, read_hash, line);
    else
        ok = json_skip(reader, key, NULL);
    return ok || fail("%s: %s", key, failure());
}

static bool read_line(struct json_reader *reader, struct trace *trace, struct trace_needs needs)
{
    struct line line = {.trace = trace, .needs = needs};
    if (!json_object(reader, read_field, &line) || !json_end_line(reader))
        return false;
    if (!line.request.tokens)
        return fail("input_length is missing");
    if (needs.timestamps && !line.has_timestamp)
        return fail("timestamp is missing, and --speedup needs it");
    if (needs.hashes && !line.has_hashes)
        return fail("hash_ids is missing, and --prefix-cache needs it");
    trace->requests = grow(trace->requests, trace->count, sizeof *trace->requests);
    trace->requests[trace->count++] = line.request;
    return true;
}

bool trace_read(struct trace *trace, const char *path, struct trace_needs needs)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail("cannot open the trace %s: %s", path, strerror(errno));
    struct json_reader reader;
    bool ok = json_start(&reader, file);
    while (ok && json_find_line(&reader))
        ok = read_line(&reader, trace, needs);
    if (ferror(file))
        ok = fail("cannot read the trace %s: %s", path, strerror(errno));
    else if (!ok)
        fail("%s, line %zu: %s", path, reader.line, failure());
    else if (trace->count == 0)
        ok = fail("the trace %s holds no requests", path);
    fclose(file);
    return ok;
}

void trace_free(struct trace *trace)
{
    free(trace->requests);
    free(trace->hashes);
}
