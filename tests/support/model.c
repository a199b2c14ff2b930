#include "model.h"

enum {
    REGIONS = 3,
    SPREAD = 4, /* with its gaps, a list is at most this many times its bytes */
    MAX_BYTES = (MODEL_BUFFER_BYTES - KIB) / REGIONS / SPREAD,
    MAX_PIECES = 8192, /* roughly */
    MAX_ENTRIES = 4 * MAX_PIECES,
};

/* One side of a transfer. Its pieces never overlap. */
struct list {
    uint64_t *random;
    uint64_t bytes;
    struct buffer memory; /* the regions, and some bytes around each */
    plait_region *regions[REGIONS];
    size_t starts[REGIONS];
    plait_run entries[MAX_ENTRIES];
    size_t count;
};

/* From 1 to `most`, with every order of magnitude as likely. */
static uint64_t random_size(uint64_t *random, uint64_t most)
{
    uint64_t bound = (uint64_t)2 << random_below(random, 64 - __builtin_clzll(most));
    return 1 + random_below(random, bound < most ? bound : most);
}

static uint64_t random_divisor(uint64_t *random, uint64_t of, uint64_t most)
{
    uint64_t divisor = random_size(random, most < of ? most : of);
    while (of % divisor)
        divisor--;
    return divisor;
}

static uint64_t random_gap(uint64_t *random, uint64_t length)
{
    return random_below(random, 3) ? random_below(random, length + 1) : 0;
}

static void scatter_entries(struct list *list, uint64_t most_per_entry)
{
    uint64_t *random = list->random;
    uint64_t longest = list->bytes / random_size(random, MAX_PIECES) + 1;
    uint64_t ends[REGIONS] = {0};
    for (uint64_t left = list->bytes; left;) {
        uint64_t length = random_below(random, (longest < left ? longest : left) + 1);
        uint64_t count = random_size(random, most_per_entry);
        count = length * count > left ? left / length : count;
        size_t region = random_below(random, REGIONS);
        plait_run entry = {list->regions[region], ends[region] + random_gap(random, length), length,
                           length + random_gap(random, length), count};
        ends[region] = entry.offset + count * entry.stride;
        left -= length * count;
        size_t place = random_below(random, ++list->count);
        list->entries[list->count - 1] = list->entries[place];
        list->entries[place] = entry;
    }
}

static plait_status make_ranges(struct list *list, plait_pieces **pieces)
{
    scatter_entries(list, 1);
    plait_range *ranges = scratch(list->count * sizeof *ranges);
    for (size_t i = 0; i < list->count; i++) {
        const plait_run *entry = &list->entries[i];
        ranges[i] = (plait_range){entry->region, entry->offset, entry->length};
    }
    return plait_pieces_ranges(ranges, list->count, pieces);
}

static plait_status make_runs(struct list *list, plait_pieces **pieces)
{
    scatter_entries(list, 300);
    return plait_pieces_runs(list->entries, list->count, pieces);
}

static plait_status make_blocks(struct list *list, plait_pieces **pieces)
{
    uint64_t *random = list->random;
    uint64_t regions = random_divisor(random, list->bytes, REGIONS);
    uint64_t blocks = random_divisor(random, list->bytes / regions, MAX_PIECES / regions);
    uint64_t block_bytes = list->bytes / regions / blocks;
    plait_block_shape shape = {.size = block_bytes};
    plait_run run = {.length = block_bytes, .count = 1};
    if (random_below(random, 2)) {
        run.count = shape.count = random_divisor(random, block_bytes, 64);
        run.length = shape.length = block_bytes / shape.count;
        run.stride = shape.stride = shape.length + random_gap(random, shape.length);
        shape.offset = random_gap(random, shape.length);
        shape.size = shape.offset + shape.count * shape.stride;
    }
    uint32_t *indices = shuffled(blocks + blocks / 3, random);
    for (; list->count < regions * blocks; list->count++) {
        run.region = list->regions[list->count / blocks];
        run.offset = indices[list->count % blocks] * shape.size + shape.offset;
        list->entries[list->count] = run;
    }
    return plait_pieces_blocks(list->regions, regions, &shape, indices, blocks, pieces);
}

static plait_status make_selection(struct list *list, plait_pieces **pieces);
static plait_status (*const makers[])(struct list *, plait_pieces **) = {
    make_ranges, make_runs, make_blocks, make_selection};

static plait_pieces *make_any(struct list *list)
{
    plait_pieces *pieces = NULL;
    assert_ok(makers[random_below(list->random, COUNT_OF(makers))](list, &pieces));
    return own_pieces(pieces);
}

/* The entries of any other list, a selection too, in a new order. */
static plait_status make_selection(struct list *list, plait_pieces **pieces)
{
    plait_pieces *from = make_any(list);
    uint32_t *indices = shuffled(list->count, list->random);
    size_t size = list->count * sizeof(plait_run);
    plait_run *before = memcpy(scratch(size), list->entries, size);
    for (size_t i = 0; i < list->count; i++)
        list->entries[i] = before[indices[i]];
    return plait_pieces_select(from, indices, list->count, pieces);
}

/* `peer` is NULL for the local side. */
static struct list *open_list(struct side *side, plait_peer *peer, uint64_t bytes, uint64_t *random)
{
    struct list *list = scratch(sizeof *list);
    list->random = random;
    list->bytes = bytes;
    size_t end = 0;
    for (size_t i = 0; i < REGIONS; i++) {
        list->starts[i] = end + random_below(random, 2) * random_below(random, 64);
        end = list->starts[i] + SPREAD * bytes;
        plait_region *region = REGISTER(
            side->agent, slice(side->buffer, list->starts[i], SPREAD * bytes), .name = NULL);
        list->regions[i] = peer ? import_region(peer, region) : region;
    }
    list->memory = slice(side->buffer, 0, end + 64);
    return list;
}

static void copy_pieces(const struct list *list, uint8_t *memory, uint8_t *packed, bool gather)
{
    for (const plait_run *entry = list->entries; entry < list->entries + list->count; entry++) {
        size_t region = 0;
        while (list->regions[region] != entry->region)
            region++;
        for (uint64_t i = 0; i < entry->count; i++, packed += entry->length) {
            uint8_t *piece = memory + list->starts[region] + entry->offset + i * entry->stride;
            memcpy(gather ? packed : piece, gather ? piece : packed, entry->length);
        }
    }
}

static uint8_t *fill_and_copy(struct buffer buffer, uint64_t seed)
{
    uint8_t *copy = scratch(buffer.size);
    pattern(copy, buffer.size, seed);
    buffer_store(buffer, copy);
    return copy;
}

/* A product of several factors, so that blocks can divide it in many ways. */
static uint64_t random_total(uint64_t *random)
{
    uint64_t bytes = 1;
    for (int i = 0; i < 3; i++)
        bytes *= random_size(random, MAX_BYTES / bytes);
    return bytes;
}

static void check_random_transfer(struct pair *pair, uint64_t seed)
{
    uint64_t random = seed;
    uint64_t bytes = random_total(&random);
    enum operation op = random_below(&random, 2);
    struct list *local = open_list(&pair->a, NULL, bytes, &random);
    struct list *remote = open_list(&pair->b, pair->peer, bytes, &random);
    plait_pieces *local_pieces = make_any(local);
    plait_pieces *remote_pieces = make_any(remote);
    assert_int_equal(plait_pieces_bytes(local_pieces), bytes);

    struct list *from = op == WRITE ? local : remote;
    struct list *to = op == WRITE ? remote : local;
    uint8_t *source = fill_and_copy(from->memory, 2 * seed);
    uint8_t *wanted = fill_and_copy(to->memory, 2 * seed + 1);
    uint8_t *packed = scratch(bytes);
    copy_pieces(from, source, packed, true);
    copy_pieces(to, wanted, packed, false);

    assert_ok(finish(post(op, pair->peer, local_pieces, remote_pieces, NULL)));
    assert_holds(to->memory, wanted);
    assert_holds(from->memory, source);
}

static void report_failed_seed(void *seed)
{
    if (*(uint64_t *)seed)
        print_error("the failed transfer has seed %llu\n", *(unsigned long long *)seed);
}

void check_random_transfers(struct pair *pair, uint64_t first_seed, uint64_t count)
{
    uint64_t *running = own(scratch(sizeof *running), report_failed_seed);
    for (*running = first_seed; *running < first_seed + count; ++*running) {
        check_random_transfer(pair, *running);
        drop_newer_than(running);
    }
    *running = 0;
}
