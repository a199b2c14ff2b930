#include "codec/delta/slab.h"

#include "base/util.h"
#include "codec/delta/vector.h"

#include <pthread.h>

enum {
    /* Changes are a cache miss apart, and this many misses can be under way at once. */
    PREFETCH_CHANGES = 24,
    COMPARED_VALUES = 64,
};

static uint32_t keys[2 * SLAB_WORDS + 2];
static pthread_once_t keys_made = PTHREAD_ONCE_INIT;

static void make_keys(void)
{
    for (uint32_t i = 0; i < COUNT_OF(keys); i++)
        keys[i] = digest_key(i);
}

static uint8_t *pointer_to(uint64_t address)
{
    return (uint8_t *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

bool slab_next_piece(struct slab *slab, struct slab_piece *piece)
{
    uint64_t position = slab->start + piece->at + piece->length;
    if (slab->first < slab->end && span_end(slab->first) <= position)
        slab->first++;
    if (slab->first == slab->end || position == slab->start + SLAB_BYTES)
        return false;
    uint64_t left = 0;
    position = max_u64(position, slab->first->offset);
    piece->address = span_locate(slab->first, position, &left);
    piece->at = (uint32_t)(position - slab->start);
    piece->length = (uint32_t)min_u64(left, SLAB_BYTES - piece->at);
    piece->casts = slab->first->flags & PLAIT_SPAN_CAST;
    return true;
}

static u32x4 round_to_bfloat16(u32x4 floats)
{
    u32x4 is_nan = (u32x4)((floats & 0x7fffffffU) > 0x7f800000U);
    u32x4 rounded = (floats + 0x7fffU + (floats >> 16 & 1)) >> 16;
    return (rounded & ~is_nan) | (is_nan & 0x7fc0);
}

static void cast_values(uint8_t *to, const uint8_t *from, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        u16x8 low = (u16x8)round_to_bfloat16(vector_load(from + 4 * i));
        u16x8 high = (u16x8)round_to_bfloat16(vector_load(from + 4 * i + 16));
        u16x8 values = {low[0], low[2], low[4], low[6], high[0], high[2], high[4], high[6]};
        memcpy(to + 2 * i, &values, sizeof values);
    }
    for (; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, from + 4 * i, sizeof bits);
        uint16_t value = bfloat16_of(bits);
        memcpy(to + 2 * i, &value, sizeof value);
    }
}

const uint8_t *slab_read(struct slab slab, uintptr_t origin, uint8_t *scratch)
{
    if (slab.whole)
        return pointer_to(origin + slab.whole);
    uint32_t filled = 0;
    for (struct slab_piece piece = {0}; slab_next_piece(&slab, &piece);) {
        const uint8_t *from = pointer_to(origin + piece.address);
        if (filled < piece.at)
            memset(scratch + filled, 0, piece.at - filled);
        if (piece.casts)
            cast_values(scratch + piece.at, from, piece.length / 2);
        else
            memcpy(scratch + piece.at, from, piece.length);
        filled = piece.at + piece.length;
    }
    memset(scratch + filled, 0, SLAB_BYTES - filled);
    return scratch;
}

void slab_write(struct slab slab, const uint8_t *bytes)
{
    for (struct slab_piece piece = {0}; slab_next_piece(&slab, &piece);)
        memcpy(pointer_to(piece.address), bytes + piece.at, piece.length);
}

plait_digest slab_digest(const uint8_t *bytes)
{
    pthread_once(&keys_made, make_keys);
    u64x2 first = {0};
    u64x2 second = {0};
#pragma GCC unroll 4
    for (size_t word = 0; word < SLAB_WORDS; word += 2) {
        u32x4 halves = vector_load(bytes + 8 * word);
        first += multiply_halves(halves + vector_load(keys + 2 * word));
        second += multiply_halves(halves + vector_load(keys + 2 * word + 2));
    }
    return (plait_digest){{first[0] + first[1], second[0] + second[1]}};
}

uint32_t slab_find_changes(const uint8_t *bytes, const uint8_t *base, uint32_t *changes)
{
    uint32_t count = 0;
    for (size_t first = 0; first < SLAB_VALUES; first += COMPARED_VALUES) {
        uint64_t differing = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < COMPARED_VALUES; i += 16)
            differing |= (uint64_t)differing_values(bytes + 2 * (first + i), base + 2 * (first + i))
                         << i;
        for (; differing; differing &= differing - 1) {
            size_t position = first + (size_t)__builtin_ctzll(differing);
            uint16_t value = 0;
            memcpy(&value, bytes + 2 * position, sizeof value);
            changes[count++] = change_of((uint32_t)position, value);
        }
    }
    return count;
}

static void prefetch_ahead(const uint8_t *bytes, const uint32_t *changes, size_t i, size_t count)
{
    for (size_t ahead = i ? i + PREFETCH_CHANGES : 0; ahead <= i + PREFETCH_CHANGES; ahead++)
        if (ahead < count)
            __builtin_prefetch(bytes + 2 * change_position(changes[ahead]));
}

void slab_apply(const struct slab *slab, const uint32_t *changes, size_t count)
{
    uint8_t *whole = pointer_to(slab->whole);
    for (size_t i = 0; i < count; i++) {
        uint32_t at = 2 * change_position(changes[i]);
        uint16_t value = (uint16_t)changes[i];
        if (whole) {
            prefetch_ahead(whole, changes, i, count);
            memcpy(whole + at, &value, sizeof value);
            continue;
        }
        /* A value's two bytes may be in different pieces. */
        for (uint32_t byte = 0; byte < 2; byte++) {
            uint8_t *to = pointer_to(slab_locate(slab, at + byte));
            if (to)
                *to = (uint8_t)(value >> 8 * byte);
        }
    }
}

bool slab_predict_digest(const uint8_t *base, const uint32_t *changes, size_t count,
                         plait_digest *digest)
{
    pthread_once(&keys_made, make_keys);
    plait_digest sum = *digest;
    uint64_t after = 0;
    int32_t previous = -4;
    for (size_t i = 0; i < count; i++) {
        int32_t position = (int32_t)change_position(changes[i]);
        if (position <= previous)
            return false;
        prefetch_ahead(base, changes, i, count);
        size_t word = (size_t)position / 4;
        uint64_t before = 0;
        memcpy(&before, base + 8 * word, sizeof before);
        if (position / 4 == previous / 4)
            before = after;
        unsigned shift = 16 * ((unsigned)position % 4);
        after = (before & ~(0xffffULL << shift)) | (uint64_t)(uint16_t)changes[i] << shift;
        for (size_t half = 0; half < 2; half++) {
            const uint32_t *key = keys + 2 * (word + half);
            sum.words[half] +=
                digest_term(after, key[0], key[1]) - digest_term(before, key[0], key[1]);
        }
        previous = position;
    }
    *digest = sum;
    return true;
}

static const uint32_t *first_change_from(const uint32_t *first, const uint32_t *end,
                                         uint32_t position)
{
    while (first < end) {
        const uint32_t *middle = first + (end - first) / 2;
        if (change_position(*middle) >= position)
            end = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* `to` holds `length` bytes of the source's slab `index`, from `at` on. */
static void apply_within(const plait_delta *delta, uint64_t index, uint32_t at, uint32_t length,
                         uint8_t *to)
{
    const uint32_t *end = delta->changes + delta->starts[index + 1];
    const uint32_t *change = first_change_from(delta->changes + delta->starts[index], end, at / 2);
    for (; change < end && 2 * change_position(*change) < at + length; change++) {
        for (uint32_t byte = 0; byte < 2; byte++) {
            uint32_t within = 2 * change_position(*change) + byte - at;
            if (within < length)
                to[within] = (uint8_t)(*change >> 8 * byte);
        }
    }
}

void slab_apply_cut(struct slab slab, const plait_delta *delta, uint8_t *bytes)
{
    for (struct slab_piece piece = {0}; slab_next_piece(&slab, &piece);) {
        for (uint32_t done = 0; done < piece.length;) {
            uint64_t source = piece.address + done;
            uint32_t at = source % SLAB_BYTES;
            uint32_t length = (uint32_t)min_u64(piece.length - done, SLAB_BYTES - at);
            apply_within(delta, source / SLAB_BYTES, at, length, bytes + piece.at + done);
            done += length;
        }
    }
}
