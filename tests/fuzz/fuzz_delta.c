/* An input is what a peer controls: a u8 count of spans, the spans to cut, where each slab's
 * changes start, and the changes. Whatever is accepted must agree with a byte-by-byte model. */
#include "base/util.h"
#include "fuzz/harness.h"

#include <string.h>

enum {
    SLAB = PLAIT_SLAB_BYTES,
    SLABS = 2,
    BYTES = SLABS * SLAB,
    MOST_SPANS = 4,
};

struct input {
    uint64_t span_count;
    plait_span spans[MOST_SPANS];
    uint64_t starts[SLABS + 1];
};

static uint8_t base[BYTES];
static plait_digest base_digests[SLABS];

static plait_slabs all_of(const uint8_t *bytes, plait_span *span, plait_digest *digests)
{
    *span = (plait_span){.address = (uintptr_t)bytes, .length = BYTES, .count = 1};
    return (plait_slabs)PLAIT_INIT(plait_slabs, .spans = span, .span_count = 1, .count = SLABS,
                                   .digests = digests);
}

static void check_digests(const uint8_t *bytes, const plait_digest *expected)
{
    plait_span span;
    plait_digest digests[SLABS];
    plait_slabs slabs = all_of(bytes, &span, digests);
    CHECK(!plait_snapshot_save(&slabs));
    CHECK(memcmp(digests, expected, sizeof digests) == 0);
}

void fuzz_set_up(void)
{
    for (uint32_t i = 0; i < BYTES; i++)
        base[i] = (uint8_t)(i * 2654435761U >> 24);
    plait_span span;
    plait_slabs slabs = all_of(base, &span, base_digests);
    CHECK(!plait_snapshot_save(&slabs));
}

void fuzz_make_seeds(void)
{
    struct {
        struct input input;
        uint32_t changes[4];
    } seed = {
        {2, {{1, 0, 7, 1000, 200, 0}, {SLAB - 5, SLAB - 3, 64, 0, 1, 0}}, {0, 3, 4}},
        {0x00001234, 0x00015678, 0xffff9abc, 0x0002def0},
    };
    fuzz_seed(&seed, sizeof seed);
}

static void gather(const struct input *input, const uint8_t *from, uint8_t *to)
{
    memset(to, 0, BYTES);
    for (const plait_span *span = input->spans; span < input->spans + input->span_count; span++)
        for (uint64_t i = 0; i < span->length * span->count && span->offset + i < BYTES; i++)
            to[span->offset + i] =
                from[span->address + i / span->length * (uint64_t)span->stride + i % span->length];
}

/* Spans that are out of order may be passed over, since a call checks only those that it uses. */
static bool are_in_order(const struct input *input)
{
    uint64_t end = 0;
    for (const plait_span *span = input->spans; span < input->spans + input->span_count; span++) {
        if (span->offset < end || span->offset >= BYTES || !span->length || !span->count ||
            span->length > UINT32_MAX || span->count > UINT32_MAX)
            return false;
        end = span->offset + span->length * span->count;
    }
    return true;
}

/* `after` is the source with the delta, if that is a sound one. */
static void cut(const struct input *input, const plait_delta *delta, const uint8_t *after)
{
    static uint8_t part[BYTES];
    static uint8_t expected[BYTES];
    plait_digest digests[SLABS];
    uint32_t counts[SLABS];
    uint32_t *changes = NULL;
    plait_slabs slabs =
        PLAIT_INIT(plait_slabs, .spans = input->spans, .span_count = input->span_count,
                   .count = SLABS, .digests = digests);
    if (plait_snapshot_cut(&slabs, base, SLABS, delta, counts, &changes)) {
        CHECK(is_message(plait_last_error()));
        return;
    }
    if (after && are_in_order(input)) {
        gather(input, base, part);
        gather(input, after, expected);
        check_digests(expected, digests);
        plait_span span;
        uint64_t starts[] = {0, counts[0], (uint64_t)counts[0] + counts[1]};
        slabs = all_of(part, &span, NULL);
        CHECK(!plait_delta_apply(&slabs, &(plait_delta){starts, changes, starts[SLABS]}));
        CHECK(memcmp(part, expected, BYTES) == 0);
    }
    plait_free(changes);
}

void fuzz_one(const uint8_t *bytes, size_t size)
{
    static uint8_t after[BYTES];
    struct input input;
    if (size < sizeof input)
        return;
    memcpy(&input, bytes, sizeof input);
    input.span_count %= MOST_SPANS + 1;
    uint32_t *changes = malloc(size - sizeof input);
    memcpy(changes, bytes + sizeof input, size - sizeof input);
    plait_delta delta = {input.starts, changes, (size - sizeof input) / sizeof *changes};

    plait_span span;
    plait_digest digests[SLABS];
    memcpy(digests, base_digests, sizeof digests);
    memcpy(after, base, BYTES);
    plait_slabs slabs = all_of(after, &span, digests);
    slabs.snapshot = base;
    bool is_sound = !plait_delta_predict(&slabs, &delta);
    plait_status applied = plait_delta_apply(&slabs, &delta);
    if (is_sound) {
        CHECK(!applied && !plait_delta_apply(&slabs, &delta));
        check_digests(after, digests);
    }
    cut(&input, &delta, is_sound ? after : NULL);
    free(changes);
}
