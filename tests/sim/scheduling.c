/* One long transfer on a new link without faults fills every rail, equal or not. */
#include "steady.h"

#include <stdio.h>

enum {
    TRANSFER_BYTES = 128 * MIB
};

static struct trial {
    const uint64_t *megabits;
    enum operation op;
    unsigned channels;
    bool round_robin;
} trial;

static void begin(void)
{
    steady_begin(trial.megabits, trial.channels, trial.round_robin);
    world.rails_are_sound = true;
    steady_post_last(job_new(trial.op, TRANSFER_BYTES));
}

/* The share of the rails' sum that is reached, or zero. */
static double measure(struct trial wanted, bool round_robin)
{
    trial = wanted;
    trial.round_robin = round_robin;
    uint64_t bytes_per_s = 0;
    for (unsigned rail = 0; rail < MAX_RAILS; rail++)
        bytes_per_s += trial.megabits[rail] * MEGABIT;
    uint64_t ideal_ns = TRANSFER_BYTES * SECOND / bytes_per_s;
    uint64_t took_ns = steady_run(begin);
    return took_ns == NEVER ? 0 : (double)ideal_ns / (double)took_ns;
}

static bool fills_the_rails(struct trial wanted)
{
    const uint64_t *megabits = wanted.megabits;
    double pulled = measure(wanted, false);
    double in_turn = measure(wanted, true);
    bool equal = megabits[0] == megabits[MAX_RAILS - 1];
    bool good = pulled >= 0.9 && in_turn > 0 && (equal || pulled > 2 * in_turn);
    printf("%-7s rails, %-5s, %2u channels: %5.1f%% of their sum, round-robin %5.1f%%%s\n",
           equal ? "equal" : "unequal", wanted.op == OP_WRITE ? "WRITE" : "READ", wanted.channels,
           100 * pulled, 100 * in_turn, good ? "" : "  FAILED");
    return good;
}

int main(void)
{
    static const uint64_t rails[][MAX_RAILS] = {{1000, 1000, 1000, 1000}, {2000, 1000, 500, 250}};
    bool good = true;
    for (size_t i = 0; i < COUNT_OF(rails); i++)
        for (enum operation op = 0; op < OP_COUNT; op++)
            for (unsigned channels = MAX_RAILS; channels <= 4 * MAX_RAILS; channels *= 2)
                good &= fills_the_rails(
                    (struct trial){.megabits = rails[i], .op = op, .channels = channels});
    return !good;
}
