/* The vector code for slabs against the formulas that the kernels use, on seeded values. */
#include "codec/delta/slab.h"
#include "unit/check.h"

#include <string.h>

static uint32_t floats[SLAB_VALUES];
static uint16_t before[SLAB_VALUES];
static uint16_t after[SLAB_VALUES];
static uint32_t changes[SLAB_VALUES];

static plait_digest plain_digest(const uint16_t *values)
{
    plait_digest digest = {{0}};
    for (uint32_t i = 0; i < SLAB_WORDS; i++) {
        uint64_t word = 0;
        memcpy(&word, values + 4 * i, sizeof word);
        for (uint32_t half = 0; half < 2; half++)
            digest.words[half] +=
                digest_term(word, digest_key(2 * (i + half)), digest_key(2 * (i + half) + 1));
    }
    return digest;
}

static bool are_equal(plait_digest a, plait_digest b)
{
    return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

static void check_cast(void)
{
    for (uint32_t i = 0; i < SLAB_VALUES; i++)
        floats[i] = i % 3 ? digest_key(i) : i << 16 | 0x8000;
    plait_span span = {(uintptr_t)floats, 0, SLAB_BYTES - 6, 0, 1, PLAIT_SPAN_CAST};
    CHECK(slab_read(slab_at(&span, 1, 0), 0, (uint8_t *)before) == (uint8_t *)before);
    for (uint32_t i = 0; i < SLAB_VALUES; i++)
        CHECK(before[i] == (i < SLAB_VALUES - 3 ? bfloat16_of(floats[i]) : 0));
}

static void check_step(uint32_t one_in)
{
    uint32_t expected = 0;
    for (uint32_t i = 0; i < SLAB_VALUES; i++) {
        bool changed = digest_key(i + one_in) % one_in == 0;
        after[i] = before[i] ^ (uint16_t)(changed << i % 16);
        expected += changed;
    }
    plait_digest digest = slab_digest((uint8_t *)before);
    CHECK(are_equal(digest, plain_digest(before)));
    CHECK(slab_find_changes((uint8_t *)after, (uint8_t *)before, changes) == expected);
    CHECK(slab_predict_digest((uint8_t *)before, changes, expected, &digest));
    CHECK(are_equal(digest, plain_digest(after)));
    CHECK(are_equal(digest, plain_digest(before)) == !expected);
    plait_span span = {(uintptr_t)before, 0, SLAB_BYTES, 0, 1, 0};
    struct slab slab = slab_at(&span, 1, 0);
    slab_apply(&slab, changes, expected);
    CHECK(memcmp(before, after, SLAB_BYTES) == 0);
}

int main(void)
{
    check_cast();
    for (uint32_t one_in = 1; one_in < 1U << 24; one_in *= 3)
        check_step(one_in);
    puts("the vector code agrees");
    return 0;
}
