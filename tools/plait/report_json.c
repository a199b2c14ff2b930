#include "report.h"
#include "text.h"

#include <inttypes.h>

/* Every object starts with one text field, so that each of these can start with a comma. */

static void put_count(const char *key, uint64_t value)
{
    printf(", \"%s\": %" PRIu64, key, value);
}

static void put_real(const char *key, double value)
{
    printf(", \"%s\": %.7g", key, value);
}

static void put_truth(const char *key, bool value)
{
    printf(", \"%s\": %s", key, value ? "true" : "false");
}

static void put_text(const char *key, const char *value)
{
    printf(", \"%s\": ", key);
    if (value)
        print_json_string(value);
    else
        fputs("null", stdout);
}

static void open_object(const char *key, const char *value)
{
    printf("{\"%s\": ", key);
    print_json_string(value);
}

static void put_paths(const char *key, uint32_t paths)
{
    printf(", \"%s\": [", key);
    for (unsigned bit = 0, listed = 0; path_name(bit); bit++)
        if (paths & (1U << bit))
            printf("%s\"%s\"", listed++ ? ", " : "", path_name(bit));
    putchar(']');
}

static void put_rails(const struct result *result)
{
    fputs(", \"rails\": [", stdout);
    for (size_t i = 0; i < result->rail_count; i++) {
        const plait_rail_info *rail = &result->rails[i];
        fputs(i ? ", " : "", stdout);
        open_object("name", rail->name);
        put_count("bytes", rail->bytes);
        put_text("remote_address", rail->remote_address);
        put_truth("up", rail->state == PLAIT_RAIL_UP);
        put_truth("path_verified", rail->verified);
        put_count("channels", rail->channels);
        put_count("failures", rail->failures);
        put_count("resent_bytes", rail->resent_bytes);
        putchar('}');
    }
    putchar(']');
}

static void put_case(const struct options *options, const struct result *result)
{
    const struct workload *workload = result->workload;
    put_text("op", options->operation == OPERATION_WRITE ? "write" : "read");
    put_text("mem", options->memory == PLAIT_MEMORY_CUDA ? "cuda" : "host");
    put_text("remote_mem", options->remote_memory == PLAIT_MEMORY_CUDA ? "cuda" : "host");
    if (workload->model) {
        put_text("trace", options->trace);
        put_text("model", workload->model->name);
    } else {
        put_count("size", workload->post_blocks * layout_payload(&result->layout));
    }
    put_count("channels", result->channels);
    put_count("in_flight", workload->in_flight);
    put_count("regions", result->layout.regions);
    put_count("source_pool_bytes", layout_pool_size(&result->layout, SOURCE));
    put_count("destination_pool_bytes", layout_pool_size(&result->layout, DESTINATION));
}

static void put_figures(const struct result *result)
{
    const struct tally *tally = &result->tally;
    double seconds = (double)tally->elapsed_ns / (double)NS_PER_S;
    put_count("bytes", tally->bytes);
    put_real("seconds", seconds);
    put_real("gbytes_per_s", result_gbytes_per_s(result));
    put_real("p50_us", (double)tally->p50_ns / 1000);
    put_real("p99_us", (double)tally->p99_ns / 1000);
    put_real("post_p50_us", (double)tally->post_p50_ns / 1000);
    put_count("requests", tally->requests);
    put_count("transfers", tally->transfers);
    put_count("notifications", result->remote.landed_notifications);
    put_count("pieces", tally->pieces);
    put_count("merged_pieces", tally->merged_pieces);
    put_real("pieces_per_s", (double)tally->pieces / seconds);
    put_real("merged_pieces_per_s", (double)tally->merged_pieces / seconds);
    put_real("cpu_s_per_gb", result_cpu_s_per_gb(result));
    put_real("local_cpu_s", (double)tally->cpu_ns / (double)NS_PER_S);
    put_real("remote_cpu_s", (double)result->remote.cpu_ns / (double)NS_PER_S);
    put_count("local_peak_rss_bytes", result->peak_rss_bytes);
    put_count("remote_peak_rss_bytes", result->remote.peak_rss_bytes);
    put_paths("local_paths", tally->local_paths);
    put_paths("remote_paths", tally->remote_paths);
    put_text("slow_reason", *tally->slow_reason ? tally->slow_reason : NULL);
}

static void put_findings(const struct result *result)
{
    const struct findings *findings = &result->findings;
    put_truth("verified", result->verified);
    put_count("verified_bytes", findings->verified_bytes);
    put_count("compared_bytes", findings->compared_bytes);
    if (!findings->first_wrong.wrong)
        return;
    fputs(", \"first_wrong\": ", stdout);
    open_object("pass", findings->first_wrong.round ? "checked" : "timed");
    put_text("side", findings->wrong_side == SOURCE ? "source" : "destination");
    put_count("region", findings->first_wrong.region);
    put_count("offset", findings->first_wrong.offset);
    put_count("expected", findings->first_wrong.expected);
    put_count("found", findings->first_wrong.found);
    putchar('}');
}

static void open_result(const struct options *options, const struct result *result)
{
    open_object("backend", result->tally.backend);
    put_case(options, result);
    put_figures(result);
    put_findings(result);
    put_rails(result);
}

void report_json(const struct options *options, const struct result *results, size_t count)
{
    progress_clear();
    open_result(options, &results[count - 1]);
    put_count("format", 1);
    put_text("version", plait_version());
    fputs(", \"cases\": [", stdout);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? ", " : "", stdout);
        open_result(options, &results[i]);
        putchar('}');
    }
    puts("]}");
}
