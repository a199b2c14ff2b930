/* Random lists against a plain model, which holds the address of every byte: through the cursor,
 * and through the wire's runs to a target's layout. */
#include "unit/unit.h"

#include "link/wire.h"

#include <stdlib.h>

enum {
    SEEDS = 2000,
    REGIONS = 2,
    REGION_SIZE = 4096,
    MOST_ENTRIES = 12,
    MOST_ENTRY_BYTES = 32,
    BLOCK_SIZE = 64
};

struct model {
    plait_run entries[MOST_ENTRIES];
    size_t count;
};

struct addresses {
    uint64_t at[MOST_ENTRIES * MOST_ENTRY_BYTES];
    size_t count;
};

static struct registry registry;
static plait_region *regions[REGIONS];
static unsigned random_state;

static int register_regions(void **state)
{
    struct error error;
    registry_init(&registry);
    for (uint64_t i = 0; i < REGIONS; i++) {
        struct region_facts facts = {
            .address = (i + 1) << 32, .size = REGION_SIZE, .device = DEVICE_HOST, .name = ""};
        regions[i] = region_new(&facts, (struct region_owner){.serial = 1});
        assert_ok(registry_add(&registry, regions[i], NULL, &error));
    }
    return 0;
}

static int release_regions(void **state)
{
    registry_close(&registry);
    for (size_t i = 0; i < REGIONS; i++) {
        assert_int_equal(regions[i]->references, 1);
        region_release(regions[i]);
    }
    return 0;
}

static uint32_t below(uint64_t bound)
{
    return (uint32_t)((uint64_t)rand_r(&random_state) % bound);
}

/* Entries are often empty, and often continue the one before, exactly or nearly. */
static plait_pieces *random_runs(struct model *model, bool strided)
{
    plait_range ranges[MOST_ENTRIES];
    plait_run run = {regions[0], 0, 4, strided ? 6 : 0, 1};
    model->count = 1 + below(MOST_ENTRIES);
    for (size_t i = 0; i < model->count; i++) {
        run.offset += run.count > 1 ? run.count * run.stride : run.length;
        run.offset = below(4) ? run.offset : below(1024);
        run.region = below(6) ? run.region : regions[below(REGIONS)];
        run.length = below(3) ? run.length : below(9);
        run.stride = !strided || below(3) ? run.stride : below(12);
        run.count = strided ? below(5) : 1;
        model->entries[i] = run;
        ranges[i] = (plait_range){run.region, run.offset, run.length};
    }
    plait_pieces *pieces;
    assert_ok(strided ? plait_pieces_runs(model->entries, model->count, &pieces)
                      : plait_pieces_ranges(ranges, model->count, &pieces));
    return pieces;
}

static plait_pieces *random_blocks(struct model *model)
{
    plait_block_shape shape = {BLOCK_SIZE, below(8), 1 + below(8), 8 * below(3), 1 + below(4)};
    uint32_t indices[MOST_ENTRIES / REGIONS];
    size_t count = 1 + below(COUNT_OF(indices));
    for (size_t i = 0; i < count; i++)
        indices[i] = below(4);
    model->count = count * REGIONS;
    for (size_t i = 0; i < model->count; i++)
        model->entries[i] =
            (plait_run){regions[i / count], indices[i % count] * BLOCK_SIZE + shape.offset,
                        shape.length, shape.stride, shape.count};
    plait_pieces *pieces;
    assert_ok(plait_pieces_blocks(regions, REGIONS, &shape, indices, count, &pieces));
    return pieces;
}

static plait_pieces *random_selection(struct model *model, plait_pieces *from)
{
    const struct model before = *model;
    uint32_t indices[MOST_ENTRIES];
    model->count = 1 + below(MOST_ENTRIES);
    for (size_t i = 0; i < model->count; i++)
        model->entries[i] = before.entries[indices[i] = below(before.count)];
    plait_pieces *pieces;
    assert_ok(plait_pieces_select(from, indices, model->count, &pieces));
    plait_pieces_release(from);
    return pieces;
}

static void add_span(struct addresses *addresses, struct span span)
{
    assert_true(addresses->count + span.length * span.count <= COUNT_OF(addresses->at));
    for (uint64_t piece = 0; piece < span.count; piece++)
        for (uint64_t byte = 0; byte < span.length; byte++)
            addresses->at[addresses->count++] = span.address + piece * span.stride + byte;
}

static void add_run(struct addresses *addresses, const plait_run *run)
{
    add_span(addresses, (struct span){run->region->facts.address + run->offset, run->stride,
                                      (uint32_t)run->length, (uint32_t)run->count});
}

/* Reads a byte range of a list into `found`, and returns the number of runs. */
typedef size_t read_fn(const plait_pieces *, uint64_t position, uint32_t bytes,
                       struct addresses *found);

static void compare_with_model(read_fn *read)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        random_state = seed;
        struct model model;
        plait_pieces *pieces =
            seed % 3 ? random_runs(&model, seed % 3 == 1) : random_blocks(&model);
        for (unsigned selections = below(3); selections; selections--)
            pieces = random_selection(&model, pieces);
        struct addresses expected = {0};
        for (size_t i = 0; i < model.count; i++)
            add_run(&expected, &model.entries[i]);
        assert_int_equal(plait_pieces_bytes(pieces), expected.count);

        for (uint64_t position = 0; position < expected.count;) {
            size_t entries = 1 + below(MOST_ENTRIES);
            uint64_t reach = pieces_reach(pieces, position, entries);
            assert_in_range(reach, 1, expected.count - position);
            uint32_t bytes = below(2) ? (uint32_t)reach : 1 + below(reach);
            struct addresses found = {0};
            size_t runs = read(pieces, position, bytes, &found);
            bool right = runs <= entries + CURSOR_EXTRA_RUNS && found.count == bytes &&
                         memcmp(found.at, expected.at + position, bytes * sizeof *found.at) == 0;
            if (!right)
                print_error("seed %u: %zu runs for %u bytes at %zu\n", seed, runs, bytes, position);
            assert_true(right);
            position += bytes;
        }
        plait_pieces_release(pieces);
    }
}

static size_t read_by_cursor(const plait_pieces *pieces, uint64_t position, uint32_t bytes,
                             struct addresses *found)
{
    struct pieces_cursor cursor;
    size_t count = 0;
    pieces_seek(&cursor, pieces, position, bytes);
    for (plait_run run; pieces_next(&cursor, &run); count++)
        add_run(found, &run);
    return count;
}

static size_t read_by_wire(const plait_pieces *pieces, uint64_t position, uint32_t bytes,
                           struct addresses *found)
{
    static uint8_t body[MAX_FRAME_BODY];
    struct writer out = writer_of(body, sizeof body);
    runs_write(&out, pieces, position, bytes);
    assert_false(out.overrun);
    struct reader in = reader_of(body, out.size);
    struct layout layout;
    struct error error;
    layout_init(&layout);
    assert_ok(runs_resolve(&in, &(struct frame){.type = FRAME_WRITE, .data_size = bytes}, &registry,
                           &layout, &error));
    size_t count = layout.span_count;
    for (size_t i = 0; found && i < count; i++)
        add_span(found, layout.spans[i]);
    layout_destroy(&layout);
    return count;
}

static void the_cursor_yields_any_range_in_a_bounded_number_of_runs(void **state)
{
    compare_with_model(read_by_cursor);
}

static void the_target_resolves_runs_to_the_same_bytes(void **state)
{
    compare_with_model(read_by_wire);
}

static void neighbours_merge_into_one_run(void **state)
{
    const plait_block_shape shapes[] = {{.size = 16}, {16, 2, 4, 8, 2}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        plait_pieces *pieces;
        assert_ok(plait_pieces_blocks(regions, 1, &shapes[i], (uint32_t[]){5, 6, 7}, 3, &pieces));
        assert_int_equal(read_by_wire(pieces, 0, (uint32_t)pieces->bytes, NULL), 1);
        plait_pieces_release(pieces);
    }
}

static void the_most_scattered_chunk_fits_a_frame(void **state)
{
    static plait_run runs[MAX_CHUNK_ENTRIES + 1];
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        runs[i] = (plait_run){regions[i % REGIONS], 2000, 100 + i % 2, 1000, 2};
    plait_pieces *pieces;
    assert_ok(plait_pieces_runs(runs, COUNT_OF(runs), &pieces));
    uint32_t cut_at_both_ends = (uint32_t)pieces_reach(pieces, 1, MAX_CHUNK_ENTRIES) - 1;
    assert_int_equal(read_by_wire(pieces, 1, cut_at_both_ends, NULL), MAX_CHUNK_RUNS);
    plait_pieces_release(pieces);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cursor_yields_any_range_in_a_bounded_number_of_runs),
        cmocka_unit_test(the_target_resolves_runs_to_the_same_bytes),
        cmocka_unit_test(neighbours_merge_into_one_run),
        cmocka_unit_test(the_most_scattered_chunk_fits_a_frame),
    };
    return cmocka_run_group_tests(tests, register_regions, release_regions);
}
