/* The two steps of digesting and comparing that compilers do not find by themselves. SSE2 and NEON
 * are part of their architectures, and are faster than one core's share of memory. */
#ifndef PLAIT_CODEC_DELTA_VECTOR_H
#define PLAIT_CODEC_DELTA_VECTOR_H

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

typedef uint16_t u16x8 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));
typedef uint64_t u64x2 __attribute__((vector_size(16)));

static inline u32x4 vector_load(const void *from)
{
    u32x4 vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

/* The product of each 64-bit lane's halves. */
static inline u64x2 multiply_halves(u32x4 halves)
{
#if defined(__x86_64__)
    return (u64x2)_mm_mul_epu32((__m128i)halves, _mm_srli_epi64((__m128i)halves, 32));
#elif defined(__aarch64__)
    return vmull_u32(vmovn_u64((u64x2)halves), vshrn_n_u64((u64x2)halves, 32));
#else
    return ((u64x2)halves & UINT32_MAX) * ((u64x2)halves >> 32);
#endif
}

/* A bit for each of 16 values of 16 bits that differs. */
static inline uint32_t differing_values(const uint8_t *a, const uint8_t *b)
{
    u16x8 low = (u16x8)((u16x8)vector_load(a) == (u16x8)vector_load(b));
    u16x8 high = (u16x8)((u16x8)vector_load(a + 16) == (u16x8)vector_load(b + 16));
#if defined(__x86_64__)
    return (uint32_t)_mm_movemask_epi8(_mm_packs_epi16((__m128i)low, (__m128i)high)) ^ 0xffff;
#else
    const u16x8 bits = {1, 2, 4, 8, 16, 32, 64, 128};
    u16x8 set = (~low & bits) | (~high & bits) << 8;
    return set[0] | set[1] | set[2] | set[3] | set[4] | set[5] | set[6] | set[7];
#endif
}

#endif
