/* Makes and checks lists of pieces. */
#include "memory/pieces.h"

#include "base/fork.h"
#include "base/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_LIST_BYTES (1ULL << 62)

/* Lists name one region many times in a row, so only a change of region takes a reference. */
static bool holds_reference(const plait_pieces *pieces, size_t base)
{
    return !base || pieces->bases[base].region != pieces->bases[base - 1].region;
}

static void free_table(const plait_pieces *pieces, void *table)
{
    if ((uintptr_t)table - (uintptr_t)pieces->room >= sizeof pieces->room)
        free(table);
}

void plait_pieces_release(plait_pieces *pieces)
{
    while (pieces && ref_drop(&pieces->references)) {
        for (size_t i = pieces->base_count; i--;)
            if (holds_reference(pieces, i))
                region_release(pieces->bases[i].region);
        plait_pieces *from = pieces->from;
        free_table(pieces, pieces->starts);
        free_table(pieces, pieces->bases);
        free_table(pieces, pieces->spacings);
        free_table(pieces, pieces->indices);
        free(pieces);
        pieces = from;
    }
}

uint64_t plait_pieces_bytes(const plait_pieces *pieces)
{
    return pieces ? pieces->bytes : 0;
}

static plait_status begin(enum pieces_kind kind, size_t rows, size_t columns, plait_pieces **pieces,
                          struct error *error)
{
    if (rows > MAX_ENTRIES || columns > MAX_ENTRIES || rows * columns > MAX_ENTRIES)
        return fail(error, PLAIT_ERR_LIMIT, "a list holds at most %d entries", MAX_ENTRIES);
    *pieces = malloc(sizeof **pieces);
    if (!*pieces)
        return fail_no_memory(error);
    **pieces = (plait_pieces){.references = 1, .kind = kind, .entry_count = rows * columns};
    return PLAIT_OK;
}

static plait_status finish(plait_status status, plait_pieces *made, plait_pieces **pieces)
{
    if (status)
        plait_pieces_release(made);
    else
        *pieces = made;
    return status;
}

/* Never NULL for want of entries. Faulting in a large table by small pages would cost several times
 * as much as filling it. */
static void *allocate(plait_pieces *pieces, size_t count, size_t size)
{
    size_t bytes = (count + 1) * size;
    size_t words = divide_up(bytes, sizeof *pieces->room);
    if (words <= COUNT_OF(pieces->room) - pieces->room_used) {
        pieces->room_used += words;
        return &pieces->room[pieces->room_used - words];
    }
    if (bytes < HUGE_PAGE_BYTES)
        return malloc(bytes);
    bytes = divide_up(bytes, HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES;
    void *table = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    if (table)
        madvise(table, bytes, MADV_HUGEPAGE);
    return table;
}

static plait_status add_base(plait_pieces *pieces, plait_region *region, uint64_t offset,
                             struct error *error)
{
    size_t base = pieces->base_count;
    if (!region)
        return fail(error, PLAIT_ERR_INVALID, "its region is NULL");
    pieces->bases[base] = (struct region_offset){region, offset};
    if (holds_reference(pieces, base)) {
        if (!base)
            pieces->sample = region;
        const plait_region *sample = pieces->sample;
        if (fork_check(region->fork_epoch, error))
            return error->status;
        if (region->owner.serial != sample->owner.serial)
            return fail(error, PLAIT_ERR_INVALID,
                        "a list cannot mix regions of different agents or peers");
        if (region->owner.view != sample->owner.view)
            return fail(error, PLAIT_ERR_STALE,
                        "the list mixes regions from before and after the peer changed");
        if (region_is_empty(sample))
            sample = pieces->sample = region;
        if (!region_is_empty(region) && region->facts.device != sample->facts.device)
            return fail(error, PLAIT_ERR_INVALID,
                        "a list cannot mix host and GPU memory, or two GPUs; post one for each");
        pieces->read_only |= region->read_only;
        pieces->lacks_backend_key |= !region_is_empty(region) && !region_has_backend_key(region);
        ref_take(&region->references);
    }
    pieces->base_count++;
    return PLAIT_OK;
}

static plait_status add_bytes(plait_pieces *pieces, uint64_t length, uint64_t count,
                              struct error *error)
{
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(length, count, &bytes) || bytes > MAX_LIST_BYTES - pieces->bytes)
        return fail(error, PLAIT_ERR_LIMIT, "a list holds at most 2^62 bytes");
    pieces->bytes += bytes;
    return PLAIT_OK;
}

/* Entries come in order. The table of starts is made only when one differs from the first. */
static plait_status add_entry(plait_pieces *pieces, size_t index, const plait_run *run,
                              struct error *error)
{
    if (add_bytes(pieces, run->length, run->count, error))
        return error->status;
    uint64_t bytes = run->length * run->count;
    if (!index)
        pieces->entry_bytes = bytes;
    if (!pieces->starts && bytes != pieces->entry_bytes) {
        pieces->starts = allocate(pieces, pieces->entry_count, sizeof *pieces->starts);
        if (!pieces->starts)
            return fail_no_memory(error);
        for (size_t i = 0; i <= index; i++)
            pieces->starts[i] = i * pieces->entry_bytes;
        pieces->entry_bytes = 0;
    }
    if (pieces->starts)
        pieces->starts[index + 1] = pieces->bytes;
    return PLAIT_OK;
}

static plait_status add_run(plait_pieces *pieces, size_t index, const plait_run *run,
                            struct error *error)
{
    if (add_base(pieces, run->region, run->offset, error) || run_check_bounds(run, error) ||
        add_entry(pieces, index, run, error))
        return fail(error, error->status, "entry %zu: %s", index, error->text);
    if (pieces->spacings) {
        bool dense = run->stride == run->length;
        pieces->spacings[index] = (struct spacing){dense ? UINT64_MAX : run->length, run->stride};
    }
    return PLAIT_OK;
}

/* One of `ranges` and `runs` is given. */
static plait_status make_runs(const plait_range *ranges, const plait_run *runs, size_t count,
                              plait_pieces **pieces)
{
    struct error *error = last_error();
    plait_pieces *made = NULL;
    if (begin(PIECES_RUNS, count, 1, &made, error))
        return error->status;
    made->bases = allocate(made, count, sizeof *made->bases);
    made->spacings = runs ? allocate(made, count, sizeof *made->spacings) : NULL;
    if (!made->bases || (runs && !made->spacings))
        return finish(fail_no_memory(error), made, pieces);
    plait_status status = PLAIT_OK;
    for (size_t i = 0; i < count && !status; i++) {
        plait_run run =
            runs ? runs[i]
                 : (plait_run){ranges[i].region, ranges[i].offset, ranges[i].length, 0, 1};
        status = add_run(made, i, &run, error);
    }
    return finish(status, made, pieces);
}

plait_status plait_pieces_ranges(const plait_range *ranges, size_t count, plait_pieces **pieces)
{
    REQUIRE(ranges || !count);
    REQUIRE(pieces);
    return make_runs(ranges, NULL, count, pieces);
}

plait_status plait_pieces_runs(const plait_run *runs, size_t count, plait_pieces **pieces)
{
    REQUIRE(runs || !count);
    REQUIRE(pieces);
    return make_runs(NULL, runs, count, pieces);
}

/* Vectorised, since this loop is all that a list of a million blocks costs. */
static uint32_t copy_and_find_highest(uint32_t *restrict to, const uint32_t *restrict from,
                                      size_t count)
{
    enum {
        LANES = 16
    };
    uint32_t lanes[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            uint32_t index = to[i + lane] = from[i + lane];
            lanes[lane] = index > lanes[lane] ? index : lanes[lane];
        }
    }
    uint64_t highest = 0;
    for (; i < count; i++)
        highest = max_u64(highest, to[i] = from[i]);
    for (size_t lane = 0; lane < LANES; lane++)
        highest = max_u64(highest, lanes[lane]);
    return (uint32_t)highest;
}

static plait_status copy_indices(plait_pieces *pieces, const uint32_t *indices, size_t count,
                                 uint32_t *highest, struct error *error)
{
    pieces->indices = allocate(pieces, count, sizeof *indices);
    if (!pieces->indices)
        return fail_no_memory(error);
    pieces->index_count = count;
    *highest = copy_and_find_highest(pieces->indices, indices, count);
    return PLAIT_OK;
}

static plait_status normalise_shape(plait_block_shape *shape, struct error *error)
{
    if (!shape->size)
        return fail(error, PLAIT_ERR_INVALID, "the block size is 0");
    if (!shape->length && (shape->offset || shape->stride || shape->count > 1))
        return fail(error, PLAIT_ERR_INVALID, "a block shape with pieces needs their length");
    if (!shape->length)
        shape->length = shape->size;
    shape->count = max_u64(shape->count, 1);
    const plait_run in_block = {NULL, shape->offset, shape->length, shape->stride, shape->count};
    uint64_t bytes = 0;
    if (!run_fits(&in_block, shape->size) ||
        __builtin_mul_overflow(shape->length, shape->count, &bytes))
        return fail(error, PLAIT_ERR_RANGE,
                    "the shape's pieces do not fit in its block of %" PRIu64 " bytes", shape->size);
    if (shape->stride == shape->length)
        *shape = (plait_block_shape){shape->size, shape->offset, bytes, 0, 1};
    return PLAIT_OK;
}

static plait_status fill_blocks(plait_pieces *pieces, plait_region *const *regions,
                                size_t region_count, const uint32_t *indices, size_t count,
                                struct error *error)
{
    plait_block_shape *shape = &pieces->shape;
    uint32_t highest = 0;
    if (normalise_shape(shape, error) || copy_indices(pieces, indices, count, &highest, error))
        return error->status;
    pieces->entry_bytes = shape->length * shape->count;
    pieces->bases = allocate(pieces, region_count, sizeof *pieces->bases);
    if (!pieces->bases)
        return fail_no_memory(error);
    uint64_t reach = shape->offset + (shape->count - 1) * shape->stride + shape->length;
    for (size_t i = 0; i < region_count; i++) {
        if (add_base(pieces, regions[i], 0, error))
            return fail(error, error->status, "region %zu: %s", i, error->text);
        const plait_run blocks = {regions[i], 0, reach, shape->size, highest + 1ULL};
        if (count && run_check_bounds(&blocks, error))
            return fail(error, error->status, "block %u: %s", highest, error->text);
    }
    return add_bytes(pieces, pieces->entry_bytes, pieces->entry_count, error);
}

plait_status plait_pieces_blocks(plait_region *const *regions, size_t region_count,
                                 const plait_block_shape *shape, const uint32_t *indices,
                                 size_t count, plait_pieces **pieces)
{
    REQUIRE(regions || !region_count);
    REQUIRE(shape);
    REQUIRE(indices || !count);
    REQUIRE(pieces);
    struct error *error = last_error();
    plait_pieces *made = NULL;
    if (begin(PIECES_BLOCKS, region_count, count, &made, error))
        return error->status;
    made->shape = *shape;
    return finish(fill_blocks(made, regions, region_count, indices, count, error), made, pieces);
}

static plait_status fill_selection(plait_pieces *pieces, plait_pieces *from,
                                   const uint32_t *indices, size_t count, struct error *error)
{
    uint32_t highest = 0;
    if (copy_indices(pieces, indices, count, &highest, error))
        return error->status;
    if (count && highest >= from->entry_count)
        return fail(error, PLAIT_ERR_RANGE, "index %u is outside a list of %zu entries", highest,
                    from->entry_count);
    if (from->kind == PIECES_SELECTION) {
        for (size_t i = 0; i < count; i++)
            pieces->indices[i] = from->indices[pieces->indices[i]];
        from = from->from;
    }
    ref_take(&from->references);
    pieces->from = from;
    pieces->sample = from->sample;
    pieces->read_only = from->read_only;
    pieces->lacks_backend_key = from->lacks_backend_key;
    if (!from->starts) {
        pieces->entry_bytes = from->entry_bytes;
        return add_bytes(pieces, from->entry_bytes, count, error);
    }
    for (size_t i = 0; i < count; i++) {
        plait_run run;
        pieces_entry(pieces, i, &run);
        if (add_entry(pieces, i, &run, error))
            return error->status;
    }
    return PLAIT_OK;
}

plait_status plait_pieces_select(plait_pieces *from, const uint32_t *indices, size_t count,
                                 plait_pieces **pieces)
{
    REQUIRE(from);
    REQUIRE(indices || !count);
    REQUIRE(pieces);
    struct error *error = last_error();
    plait_pieces *made = NULL;
    if (begin(PIECES_SELECTION, count, 1, &made, error))
        return error->status;
    return finish(fill_selection(made, from, indices, count, error), made, pieces);
}

static plait_status fill_joined(plait_pieces *pieces, plait_pieces *const *lists, size_t count,
                                struct error *error)
{
    pieces->bases = allocate(pieces, pieces->entry_count, sizeof *pieces->bases);
    pieces->spacings = allocate(pieces, pieces->entry_count, sizeof *pieces->spacings);
    if (!pieces->bases || !pieces->spacings)
        return fail_no_memory(error);
    size_t index = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t entry = 0; entry < lists[i]->entry_count; entry++) {
            plait_run run;
            pieces_entry(lists[i], entry, &run);
            if (add_run(pieces, index++, &run, error))
                return fail(error, error->status, "list %zu: %s", i, error->text);
        }
    }
    return PLAIT_OK;
}

plait_status plait_pieces_join(plait_pieces *const *lists, size_t count, plait_pieces **pieces)
{
    REQUIRE(lists || !count);
    REQUIRE(pieces);
    struct error *error = last_error();
    size_t entry_count = 0;
    for (size_t i = 0; i < count && entry_count <= MAX_ENTRIES; i++) {
        REQUIRE(lists[i]);
        entry_count += lists[i]->entry_count;
    }
    plait_pieces *made = NULL;
    if (begin(PIECES_RUNS, entry_count, 1, &made, error))
        return error->status;
    return finish(fill_joined(made, lists, count, error), made, pieces);
}
