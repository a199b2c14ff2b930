/* Runs a range of seeds, and names the first to break each check. */
#include "scenario.h"
#include "sim.h"

#include "base/parse.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char usage[] = "usage: sim [--first SEED] [--count N] [--trace]\n";

static bool parse_flags(char **argv, uint64_t *first, uint64_t *count)
{
    struct error error;
    for (const char *flag; (flag = *++argv);) {
        uint64_t *value = !strcmp(flag, "--first") ? first : NULL;
        value = !strcmp(flag, "--count") ? count : value;
        if (!strcmp(flag, "--trace"))
            tracing = true;
        else if (!value || !*++argv || parse_count(*argv, value, &error))
            return false;
    }
    return true;
}

static bool is_new(const struct violation *violation)
{
    static const char *seen[64];
    size_t i = 0;
    while (i < COUNT_OF(seen) - 1 && seen[i] && seen[i] != violation->kind)
        i++;
    bool known = seen[i] == violation->kind;
    seen[i] = violation->kind;
    return !known;
}

int main(int argc, char **argv)
{
    uint64_t first = 1;
    uint64_t count = 1;
    if (argc < 1 || !parse_flags(argv, &first, &count)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    uint64_t failed = 0;
    for (uint64_t seed = first; seed - first < count; seed++) {
        const struct violation *violation = world_run(seed, scenario_begin);
        failed += violation != NULL;
        if (violation && is_new(violation))
            printf("seed %" PRIu64 " at %.3f ms: %s\n", seed, (double)world.now_ns / MILLISECOND,
                   violation->text);
    }
    printf("%" PRIu64 " of %" PRIu64 " seeds failed\n", failed, count);
    if (!failed)
        return 0;
    printf("to replay one: %s --first SEED --trace\n", argv[0]);
    /* A failed run is left half way, which a leak checker would report at exit. */
    _exit(1);
}
