#include "codec/delta/launch.h"

// A thread takes 16 bytes at a time, a quad. A warp takes consecutive quads, so that it can list
// its changes in order.
namespace delta
{

constexpr uint32_t WARP = 32;
constexpr uint32_t WARPS = DELTA_BLOCK_THREADS / WARP;
constexpr uint32_t ALL_LANES = 0xffffffff;
constexpr uint32_t QUAD_BYTES = 16;
constexpr uint32_t SLAB_QUADS = SLAB_BYTES / QUAD_BYTES;
constexpr uint32_t WARP_QUADS = SLAB_QUADS / WARPS;

__device__ uint32_t quad_of_round(uint32_t round)
{
    return threadIdx.x / WARP * WARP_QUADS + round * WARP + threadIdx.x % WARP;
}

__device__ uint32_t cast_pair(uint32_t low, uint32_t high)
{
    return bfloat16_of(low) | uint32_t{bfloat16_of(high)} << 16;
}

// The quad's address if it is aligned and within one piece, or else 0.
__device__ uint64_t locate_quad(const slab &slab, uint32_t quad, bool *casts)
{
    *casts = false;
    uint64_t address = slab.whole + quad * QUAD_BYTES;
    if (!slab.whole) {
        const uint64_t position = slab.start + quad * QUAD_BYTES;
        const plait_span *span = span_after(slab.first, slab.end, position);
        if (span == slab.end || span->offset > position)
            return 0;
        uint64_t left = 0;
        address = span_locate(span, position, &left);
        *casts = span->flags & PLAIT_SPAN_CAST;
        if (left < QUAD_BYTES)
            return 0;
    }
    return address % QUAD_BYTES ? 0 : address;
}

__device__ uint32_t read_byte(const plait_span *span, uint64_t position)
{
    uint64_t left = 0;
    if (!(span->flags & PLAIT_SPAN_CAST))
        return *reinterpret_cast<const uint8_t *>(span_locate(span, position, &left));
    const uint64_t address = span_locate(span, position & ~uint64_t{1}, &left);
    return bfloat16_of(*reinterpret_cast<const uint32_t *>(address)) >> 8 * (position & 1) & 0xff;
}

__device__ __noinline__ uint4 read_quad_by_bytes(const slab &slab, uint32_t quad)
{
    uint64_t position = slab.start + quad * QUAD_BYTES;
    const plait_span *span = span_after(slab.first, slab.end, position);
    uint64_t low = 0;
    uint64_t high = 0;
    for (uint32_t byte = 0; byte < QUAD_BYTES && span < slab.end; byte++, position++) {
        if (span->offset > position)
            continue;
        const uint64_t bits = uint64_t{read_byte(span, position)} << 8 * (byte % 8);
        if (byte < 8)
            low |= bits;
        else
            high |= bits;
        if (span_end(span) == position + 1)
            span++;
    }
    return make_uint4(low, low >> 32, high, high >> 32);
}

__device__ uint4 read_quad(const slab &slab, uint32_t quad)
{
    bool casts = false;
    const uint4 *from = reinterpret_cast<const uint4 *>(locate_quad(slab, quad, &casts));
    if (!from)
        return read_quad_by_bytes(slab, quad);
    if (!casts)
        return *from;
    const uint4 a = from[0];
    const uint4 b = from[1];
    return make_uint4(cast_pair(a.x, a.y), cast_pair(a.z, a.w), cast_pair(b.x, b.y),
                      cast_pair(b.z, b.w));
}

__device__ uint64_t word_of(uint4 quad, uint32_t index)
{
    if (index == 0)
        return quad.x | uint64_t{quad.y} << 32;
    return quad.z | uint64_t{quad.w} << 32;
}

__device__ void write_byte(const slab &slab, uint32_t at, uint8_t byte)
{
    if (uint8_t *to = reinterpret_cast<uint8_t *>(slab_locate(&slab, at)))
        *to = byte;
}

__device__ void load(const slab &slab, const uint4 *window)
{
    for (uint32_t round = 0; round < WARP_QUADS / WARP; round++) {
        const uint32_t quad = quad_of_round(round);
        const uint4 bytes = window[quad];
        bool casts = false;
        if (uint4 *to = reinterpret_cast<uint4 *>(locate_quad(slab, quad, &casts))) {
            *to = bytes;
            continue;
        }
        for (uint32_t byte = 0; byte < QUAD_BYTES; byte++)
            write_byte(slab, quad * QUAD_BYTES + byte, word_of(bytes, byte / 8) >> 8 * (byte % 8));
    }
}

__device__ void apply(const slab &slab, const uint32_t *changes, uint64_t first, uint64_t end)
{
    for (uint64_t i = first + threadIdx.x; i < end; i += DELTA_BLOCK_THREADS) {
        const uint32_t change = changes[i];
        const uint32_t at = 2 * change_position(change);
        if (slab.whole && slab.whole % 2 == 0) {
            *reinterpret_cast<uint16_t *>(slab.whole + at) = change;
        } else {
            write_byte(slab, at, change);
            write_byte(slab, at + 1, change >> 8);
        }
    }
}

// A bit for each of the quad's eight values that differs.
__device__ uint32_t differing_values(uint4 a, uint4 b)
{
    const uint32_t differences[] = {a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w};
    uint32_t bits = 0;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++)
        bits |= (((differences[i] & 0xffff) != 0) | (differences[i] > 0xffff) << 1) << 2 * i;
    return bits;
}

__device__ uint64_t warp_sum(uint64_t value)
{
    for (uint32_t distance = WARP / 2; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// This warp's part of the slab's result.
__device__ slab_result scan(const slab &slab, uint64_t step, uint4 *window)
{
    slab_result sum = {};
#pragma unroll 4
    for (uint32_t round = 0; round < WARP_QUADS / WARP; round++) {
        const uint32_t quad = quad_of_round(round);
        const uint4 bytes = read_quad(slab, quad);
        if (step == DELTA_SAVE)
            window[quad] = bytes;
        else if (step != DELTA_DIGEST)
            sum.change_count += __popc(differing_values(bytes, window[quad]));
        uint32_t keys[6];
#pragma unroll
        for (uint32_t i = 0; i < 6; i++)
            keys[i] = digest_key(4 * quad + i);
#pragma unroll
        for (uint32_t half = 0; half < 2; half++)
            sum.digest.words[half] +=
                digest_term(word_of(bytes, 0), keys[2 * half], keys[2 * half + 1]) +
                digest_term(word_of(bytes, 1), keys[2 * half + 2], keys[2 * half + 3]);
    }
    return {{{warp_sum(sum.digest.words[0]), warp_sum(sum.digest.words[1])}},
            warp_sum(sum.change_count)};
}

// `end` guards the other slabs' changes, should the tensors be written to meanwhile.
__device__ void list(const slab &slab, const uint4 *window, uint32_t *changes, uint64_t next,
                     uint64_t end)
{
    for (uint32_t round = 0; round < WARP_QUADS / WARP; round++) {
        const uint32_t quad = quad_of_round(round);
        const uint4 bytes = read_quad(slab, quad);
        uint32_t bits = differing_values(bytes, window[quad]);
        uint32_t up_to_here = __popc(bits);
        for (uint32_t distance = 1; distance < WARP; distance *= 2) {
            const uint32_t before = __shfl_up_sync(ALL_LANES, up_to_here, distance);
            if (threadIdx.x % WARP >= distance)
                up_to_here += before;
        }
        for (uint64_t i = next + up_to_here - __popc(bits); bits && i < end; bits &= bits - 1) {
            const uint32_t value = __ffs(bits) - 1;
            changes[i++] =
                change_of(8 * quad + value, word_of(bytes, value / 4) >> 16 * (value % 4));
        }
        next += __shfl_sync(ALL_LANES, up_to_here, WARP - 1);
    }
}

__device__ slab_result sum_of(const slab_result *parts, uint32_t count)
{
    slab_result sum = {};
    for (uint32_t i = 0; i < count; i++) {
        sum.digest.words[0] += parts[i].digest.words[0];
        sum.digest.words[1] += parts[i].digest.words[1];
        sum.change_count += parts[i].change_count;
    }
    return sum;
}

} // namespace delta

extern "C" __global__ void __launch_bounds__(DELTA_BLOCK_THREADS)
    plait_delta_step(delta_launch launch)
{
    if (launch.step == DELTA_NOTHING)
        return;
    const slab slab = slab_at(reinterpret_cast<const plait_span *>(launch.spans), launch.span_count,
                              launch.first + blockIdx.x);
    uint4 *window = reinterpret_cast<uint4 *>(launch.window) + blockIdx.x * delta::SLAB_QUADS;
    const uint64_t *starts = reinterpret_cast<const uint64_t *>(launch.starts) + blockIdx.x;
    uint32_t *changes = reinterpret_cast<uint32_t *>(launch.changes);
    if (launch.step == DELTA_LOAD)
        return delta::load(slab, window);
    if (launch.step == DELTA_APPLY)
        return delta::apply(slab, changes, starts[0], starts[1]);

    __shared__ slab_result parts[delta::WARPS];
    const uint32_t warp = threadIdx.x / delta::WARP;
    const slab_result part = delta::scan(slab, launch.step, window);
    if (threadIdx.x % delta::WARP == 0)
        parts[warp] = part;
    __syncthreads();
    if (launch.step == DELTA_LIST)
        delta::list(slab, window, changes, starts[0] + delta::sum_of(parts, warp).change_count,
                    starts[1]);
    else if (threadIdx.x == 0)
        reinterpret_cast<slab_result *>(launch.results)[blockIdx.x] =
            delta::sum_of(parts, delta::WARPS);
}
