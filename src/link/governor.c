#include "link/governor.h"

#include "base/clock.h"

/* fp8 comes to 0.9, and bf16 to this. */
#define MOST_FILL 0.95
#define HOPED_FILL 0.71
#define FILL_WEIGHT 0.25
/* Compressing takes CPU or GPU time from others, so it has to win by this much. */
#define HANDICAP 1.03
/* Several times what the chunks in flight take, on a fast link. */
#define PERIOD_NS (30 * MILLISECOND)
/* Bytes a nanosecond. Below this the codec takes a few percent of one core, so it is not the limit,
 * and a rate says more about who else uses the port than about compressing. */
#define TRIFLING_RATE 0.125

enum {
    PERIOD_CHUNKS = 32,
    SAMPLE_EVERY = 8,
    /* A change is checked soon, since a hiccup may have caused it. */
    FIRST_PATIENCE = 2,
    SECOND_PATIENCE = 48,
    MOST_PATIENCE = 192,
};

void governor_init(struct governor *governor, bool always, bool is_free, bool hopeful)
{
    *governor = (struct governor){.always = always,
                                  .is_free = is_free,
                                  .on_cpus = hopeful && !is_free,
                                  .fill = hopeful ? HOPED_FILL : 1,
                                  .compresses = true,
                                  /* The first period pays for opening the channels. */
                                  .until_trial_ns = 2 * PERIOD_NS};
}

static bool shrinks(const struct governor *governor)
{
    return governor->fill < MOST_FILL;
}

bool governor_compresses(const struct governor *governor)
{
    return governor->always || (shrinks(governor) && governor->compresses);
}

enum chunk_plan governor_plan(struct governor *governor)
{
    if (governor_compresses(governor))
        return PLAN_COMPRESS;
    return governor->plain++ % SAMPLE_EVERY ? PLAN_PLAIN : PLAN_SAMPLE;
}

uint32_t governor_expected_size(const struct governor *governor, uint32_t bytes)
{
    /* Zeros may end at any chunk, and a window's worth of what follows is then on its way. */
    return (uint32_t)max_u64((uint64_t)(governor->fill * bytes), divide_up(bytes, 2));
}

void governor_note_size(struct governor *governor, uint32_t bytes, uint32_t compressed_bytes)
{
    governor->fill += FILL_WEIGHT * ((double)compressed_bytes / bytes - governor->fill);
}

static void end_period(struct governor *governor)
{
    double rate = (double)governor->bytes / (double)governor->busy_ns;
    if (governor->on_cpus && rate < TRIFLING_RATE && governor->rates[false] < TRIFLING_RATE &&
        !governor->on_trial) {
        governor->compresses = true;
        return;
    }
    if (governor->compresses)
        rate /= HANDICAP;
    governor->rates[governor->compresses] = rate;
    bool is_faster = rate > governor->rates[!governor->compresses];
    if (!governor->on_trial) {
        governor->until_trial_ns = elapsed_ns(governor->until_trial_ns, governor->busy_ns);
        governor->on_trial = !is_faster || !governor->until_trial_ns;
        if (governor->on_trial)
            governor->compresses = !governor->compresses;
        return;
    }
    governor->on_trial = false;
    if (is_faster) {
        governor->patience = FIRST_PATIENCE;
    } else {
        governor->patience = governor->patience < SECOND_PATIENCE ? SECOND_PATIENCE : MOST_PATIENCE;
        governor->compresses = !governor->compresses;
    }
    governor->until_trial_ns = governor->patience * governor->busy_ns;
}

void governor_note_placed(struct governor *governor, enum chunk_plan plan, uint32_t bytes,
                          uint64_t since_ns, uint64_t now_ns)
{
    uint64_t busy_ns = elapsed_ns(now_ns, max_u64(since_ns, governor->finished_ns));
    governor->finished_ns = max_u64(governor->finished_ns, now_ns);
    if (governor->always || governor->is_free || !shrinks(governor) ||
        (plan == PLAN_COMPRESS) != governor->compresses)
        return;
    governor->bytes += bytes;
    governor->busy_ns += busy_ns;
    if (++governor->chunks < PERIOD_CHUNKS || governor->busy_ns < PERIOD_NS)
        return;
    end_period(governor);
    governor->bytes = governor->chunks = governor->busy_ns = 0;
}
