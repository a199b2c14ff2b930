#include "memory/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    LINE = 64,
    PREFETCHED_BYTES = 8 * LINE,
    /* So much would push the buffer that it comes from out of the cache. */
    MIN_STREAMED_BYTES = 256 * KIB
};

void layout_init(struct layout *layout)
{
    *layout = (struct layout){.spans = layout->inline_spans,
                              .span_capacity = INLINE_SPANS,
                              .regions = layout->inline_regions,
                              .region_capacity = INLINE_REGIONS};
}

void layout_clear(struct layout *layout)
{
    while (layout->region_count)
        region_release(layout->regions[--layout->region_count]);
    layout->span_count = layout->bytes = layout->piece_count = 0;
    layout->may_fault = false;
}

void layout_destroy(struct layout *layout)
{
    layout_clear(layout);
    if (layout->spans != layout->inline_spans)
        free(layout->spans);
    if (layout->regions != layout->inline_regions)
        free(layout->regions);
}

void layout_move(struct layout *to, struct layout *from)
{
    *to = *from;
    if (from->spans == from->inline_spans)
        to->spans = to->inline_spans;
    if (from->regions == from->inline_regions)
        to->regions = to->inline_regions;
    layout_init(from);
}

/* A larger copy of a full array, or NULL. */
static void *grow(void *array, const void *inline_array, uint32_t *capacity, size_t item_size)
{
    uint32_t larger = (uint32_t)max_u64(2ULL * *capacity, 32);
    void *grown = malloc(larger * item_size);
    if (!grown)
        return NULL;
    memcpy(grown, array, *capacity * item_size);
    if (array != inline_array)
        free(array);
    *capacity = larger;
    return grown;
}

/* Inline, since a span that is passed on the stack stalls the CPU for each piece. */
static inline plait_status add_span(struct layout *layout, struct span span, struct error *error)
{
    if (layout->span_count == layout->span_capacity) {
        void *grown =
            grow(layout->spans, layout->inline_spans, &layout->span_capacity, sizeof span);
        if (!grown)
            return fail_no_memory(error);
        layout->spans = grown;
    }
    layout->spans[layout->span_count++] = span;
    layout->bytes += span.length * span.count;
    layout->piece_count += span.count;
    return PLAIT_OK;
}

static plait_status add_region(struct layout *layout, plait_region *region, struct error *error)
{
    if (layout->region_count && layout->regions[layout->region_count - 1] == region)
        return PLAIT_OK;
    if (layout->region_count == layout->region_capacity) {
        void *grown = grow(layout->regions, layout->inline_regions, &layout->region_capacity,
                           sizeof(plait_region *));
        if (!grown)
            return fail_no_memory(error);
        layout->regions = grown;
    }
    ref_take(&region->references);
    layout->regions[layout->region_count++] = region;
    layout->may_fault |= region->may_fault;
    return PLAIT_OK;
}

plait_status layout_add_run(struct layout *layout, const plait_run *run, struct error *error)
{
    if (add_region(layout, run->region, error))
        return error->status;
    struct span span = {run->region->facts.address + run->offset, run->stride,
                        (uint32_t)run->length, (uint32_t)run->count};
    return add_span(layout, span, error);
}

plait_status layout_add_pieces(struct layout *layout, const plait_pieces *pieces, uint64_t position,
                               uint32_t bytes, struct error *error)
{
    struct pieces_cursor cursor;
    pieces_seek(&cursor, pieces, position, bytes);
    for (plait_run run; pieces_next(&cursor, &run);)
        if (layout_add_run(layout, &run, error))
            return error->status;
    return PLAIT_OK;
}

plait_status layout_add_buffer(struct layout *layout, const void *buffer, uint32_t size,
                               struct error *error)
{
    return size ? add_span(layout, (struct span){(uintptr_t)buffer, 0, size, 1}, error) : PLAIT_OK;
}

void layout_set_buffer(struct layout *layout, const void *buffer, uint32_t size)
{
    layout->spans[0] = (struct span){(uintptr_t)buffer, 0, size, 1};
    layout->span_count = layout->piece_count = 1;
    layout->bytes = size;
}

static void leave_first(const struct layout *layout, uint32_t count)
{
    while (count)
        gate_leave(&layout->regions[--count]->gate);
}

bool layout_enter(const struct layout *layout)
{
    for (uint32_t i = 0; i < layout->region_count; i++) {
        if (!gate_enter(&layout->regions[i]->gate)) {
            leave_first(layout, i);
            return false;
        }
    }
    return true;
}

void layout_leave(const struct layout *layout)
{
    leave_first(layout, layout->region_count);
}

/* Steps over the rest of the current piece, or `most` bytes of it. */
static inline struct iovec step(const struct layout *layout, struct layout_position *position,
                                size_t most)
{
    const struct span *span = &layout->spans[position->span];
    uint64_t address = span->address + position->piece * span->stride + position->byte;
    uint32_t size = (uint32_t)min_u64(span->length - position->byte, most);
    position->byte += size;
    if (position->byte == span->length) {
        position->byte = 0;
        if (++position->piece == span->count)
            *position = (struct layout_position){.span = position->span + 1};
    }
    return (struct iovec){(void *)(uintptr_t)address, size}; // NOLINT(performance-no-int-to-ptr)
}

size_t layout_vectors(const struct layout *layout, struct layout_position position,
                      struct iovec *vectors, size_t capacity, size_t *bytes)
{
    size_t count = 0;
    for (; count < capacity && position.span < layout->span_count; count++) {
        vectors[count] = step(layout, &position, SIZE_MAX);
        *bytes += vectors[count].iov_len;
    }
    return count;
}

void layout_advance(const struct layout *layout, struct layout_position *position, size_t bytes)
{
    while (bytes)
        bytes -= step(layout, position, bytes).iov_len;
}

typedef ssize_t process_vm_fn(pid_t, const struct iovec *, unsigned long, const struct iovec *,
                              unsigned long, unsigned long);

/* The kernel reports a fault where memcpy() would raise SIGBUS. Returns how much it has copied:
 * less only where a sandbox forbids the call, and -1 after a fault. */
static ssize_t copy_in_kernel(const struct layout *layout, struct layout_position *position,
                              process_vm_fn *copy, const uint8_t *buffer, size_t bytes)
{
    size_t done = 0;
    while (done < bytes) {
        struct iovec pieces[128];
        struct layout_position next = *position;
        struct iovec packed = {(void *)(buffer + done), 0};
        size_t count = 0;
        for (; count < COUNT_OF(pieces) && done + packed.iov_len < bytes; count++) {
            pieces[count] = step(layout, &next, bytes - done - packed.iov_len);
            packed.iov_len += pieces[count].iov_len;
        }
        ssize_t copied = copy((pid_t)syscall(SYS_gettid), pieces, count, &packed, 1, 0);
        if (copied < 0 && errno != EFAULT)
            break;
        if (copied != (ssize_t)packed.iov_len)
            return -1;
        *position = next;
        done += packed.iov_len;
    }
    return (ssize_t)done;
}

/* The processor cannot guess where the next piece starts. */
static void prefetch(const struct layout *layout, struct layout_position position)
{
    struct iovec next = step(layout, &position, PREFETCHED_BYTES);
    for (size_t i = 0; i < next.iov_len; i += LINE)
        __builtin_prefetch((const uint8_t *)next.iov_base + i);
}

bool layout_pack(const struct layout *layout, struct layout_position *position, uint8_t *to,
                 size_t bytes)
{
    ssize_t done = 0;
    if (layout->may_fault)
        done = copy_in_kernel(layout, position, process_vm_writev, to, bytes);
    while (done >= 0 && (size_t)done < bytes) {
        struct iovec piece = step(layout, position, bytes - (size_t)done);
        if (position->span < layout->span_count)
            prefetch(layout, *position);
        memcpy(to + done, piece.iov_base, piece.iov_len);
        done += (ssize_t)piece.iov_len;
    }
    return done >= 0;
}

#ifdef __SSE2__
enum {
    BLOCK_WORDS = 2 * LINE / sizeof(__m128i),
    BLOCK = BLOCK_WORDS * sizeof(__m128i),
    MIN_STREAMED_PIECE_BYTES = KIB
};

/* A load waits for a streaming store whose address has the same low bits, as when the destination
 * comes from malloc(). So loads run a block ahead. Returns how much it has copied. */
static size_t stream_blocks(__m128i *to, const __m128i *from, size_t size)
{
    __m128i held[BLOCK_WORDS];
#pragma GCC unroll 8
    for (size_t i = 0; i < BLOCK_WORDS; i++)
        held[i] = _mm_loadu_si128(from + i);
    size_t done = 0;
    for (; size - done >= 2 * (size_t)BLOCK; done += BLOCK, to += BLOCK_WORDS) {
        from += BLOCK_WORDS;
#pragma GCC unroll 8
        for (size_t i = 0; i < BLOCK_WORDS; i++) {
            __m128i next = _mm_loadu_si128(from + i);
            _mm_stream_si128(to + i, held[i]);
            held[i] = next;
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < BLOCK_WORDS; i++)
        _mm_stream_si128(to + i, held[i]);
    return done + BLOCK;
}
#endif

/* Past the cache, which saves reading each line before it is overwritten. */
static void place_streaming(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    if (size >= MIN_STREAMED_PIECE_BYTES) {
        done = -(uintptr_t)to % LINE;
        memcpy(to, from, done);
        done += stream_blocks((void *)(to + done), (const void *)(from + done), size - done);
    }
#endif
    memcpy(to + done, from + done, size - done);
}

static void finish_streaming(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

bool layout_unpack(const struct layout *layout, struct layout_position *position,
                   const uint8_t *from, size_t bytes)
{
    bool streams = bytes >= MIN_STREAMED_BYTES;
    ssize_t done = 0;
    if (layout->may_fault)
        done = copy_in_kernel(layout, position, process_vm_readv, from, bytes);
    while (done >= 0 && (size_t)done < bytes) {
        struct iovec piece = step(layout, position, bytes - (size_t)done);
        if (streams)
            place_streaming(piece.iov_base, from + done, piece.iov_len);
        else
            memcpy(piece.iov_base, from + done, piece.iov_len);
        done += (ssize_t)piece.iov_len;
    }
    if (streams)
        finish_streaming();
    return done >= 0;
}
