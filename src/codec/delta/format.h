/* Digests, changes and spans, for the CPU and the GPU. docs/weights-protocol.md specifies them. */
#ifndef PLAIT_CODEC_DELTA_FORMAT_H
#define PLAIT_CODEC_DELTA_FORMAT_H

#include <plait/plait.h>

#ifdef __CUDACC__
#define DELTA_INLINE static __host__ __device__ inline
#else
#define DELTA_INLINE static inline
#endif

enum {
    SLAB_BYTES = PLAIT_SLAB_BYTES,
    SLAB_VALUES = SLAB_BYTES / 2, /* of 16 bits: what a change names */
    SLAB_WORDS = SLAB_BYTES / 8,  /* what a digest sums over */
};

DELTA_INLINE uint32_t change_of(uint32_t position, uint16_t value)
{
    return position << 16 | value;
}

DELTA_INLINE uint32_t change_position(uint32_t change)
{
    return change >> 16;
}

/* A digest is NH, the hash in UMAC, twice, with the keys moved by one word. It is a sum over words,
 * so a GPU's threads can share it, and a delta can be checked without reading what did not change.
 */
DELTA_INLINE uint32_t digest_key(uint32_t index)
{
    uint32_t key = (index + 1) * 0x9e3779b1U;
    key = (key ^ key >> 16) * 0x85ebca6bU;
    key = (key ^ key >> 13) * 0xc2b2ae35U;
    return key ^ key >> 16;
}

DELTA_INLINE uint64_t digest_term(uint64_t word, uint32_t low_key, uint32_t high_key)
{
    return (uint64_t)((uint32_t)word + low_key) * ((uint32_t)(word >> 32) + high_key);
}

/* To the nearest, ties to even. Every NaN becomes the same quiet one. */
DELTA_INLINE uint16_t bfloat16_of(uint32_t float_bits)
{
    if ((float_bits & 0x7fffffffU) > 0x7f800000U)
        return 0x7fc0;
    return (uint16_t)((float_bits + 0x7fffU + (float_bits >> 16 & 1)) >> 16);
}

DELTA_INLINE uint64_t span_end(const plait_span *span)
{
    return span->offset + span->length * span->count;
}

/* The first that ends after `position` of the snapshot, or `end`. */
DELTA_INLINE const plait_span *span_after(const plait_span *first, const plait_span *end,
                                          uint64_t position)
{
    while (first < end) {
        const plait_span *middle = first + (end - first) / 2;
        if (span_end(middle) > position)
            end = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* Where `position`, which is in the span, lies in memory. `*left` bytes of the snapshot follow it
 * in the same piece. */
DELTA_INLINE uint64_t span_locate(const plait_span *span, uint64_t position, uint64_t *left)
{
    uint64_t within = position - span->offset;
    uint64_t piece = 0;
    if (span->count > 1)
        piece = within / span->length;
    within -= piece * span->length;
    *left = span->length - within;
    if (span->flags & PLAIT_SPAN_CAST)
        within *= 2;
    return span->address + piece * (uint64_t)span->stride + within;
}

/* The spans that touch one slab. */
struct slab {
    const plait_span *first, *end;
    uint64_t start;
    uint64_t whole; /* its address, if it lies in memory just as in the snapshot; or 0 */
};

DELTA_INLINE struct slab slab_at(const plait_span *spans, uint64_t span_count, uint64_t index)
{
    const plait_span *end = spans + span_count;
    struct slab slab = {NULL, NULL, index * SLAB_BYTES, 0};
    slab.first = span_after(spans, end, slab.start);
    slab.end = span_after(slab.first, end, slab.start + SLAB_BYTES);
    if (slab.end < end && slab.end->offset < slab.start + SLAB_BYTES)
        slab.end++;
    if (slab.first == slab.end || slab.first->offset > slab.start || slab.first->flags)
        return slab;
    uint64_t left = 0;
    uint64_t address = span_locate(slab.first, slab.start, &left);
    if (left >= SLAB_BYTES)
        slab.whole = address;
    return slab;
}

/* The address of a byte of the slab, or 0 between spans. None of them may cast. */
DELTA_INLINE uint64_t slab_locate(const struct slab *slab, uint32_t at)
{
    uint64_t left = 0;
    const plait_span *span = span_after(slab->first, slab->end, slab->start + at);
    if (span == slab->end || span->offset > slab->start + at)
        return 0;
    return span_locate(span, slab->start + at, &left);
}

#endif
