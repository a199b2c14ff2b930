#include "ucx_pair.h"

static char why_no_ucx[512];

void find_ucx(void)
{
    setenv("PLAIT_UCX_LIBRARY", UCX_LIBRARY, false);
    setenv("UCX_NET_DEVICES", "lo", true);
#ifdef __SANITIZE_THREAD__
    setenv("UCX_MEM_EVENTS", "n", true); /* both would patch mmap() */
#endif
    /* This also opens the descriptors that UCX keeps for good, before any test counts them. */
    const char *settings[] = {"backends=ucx", "bind=127.0.0.1:0", NULL};
    plait_agent_options options = PLAIT_INIT(plait_agent_options, .settings = settings);
    plait_agent *agent = NULL;
    if (plait_agent_create(&options, &agent))
        snprintf(why_no_ucx, sizeof why_no_ucx, "%s", plait_last_error());
    plait_agent_destroy(agent);
}

void need_ucx(void)
{
    if (*why_no_ucx) {
        print_message("%s\n", why_no_ucx);
        skip();
    }
}

struct side open_ucx_side(const char *name, const char *const *settings, plait_memory memory,
                          size_t size)
{
    need_ucx();
    return open_side(name, settings ? settings : SETTINGS("backends=ucx"), memory, size, true);
}

struct pair *open_ucx_pair(struct pair_options options)
{
    need_ucx();
    options.settings = options.settings ? options.settings : SETTINGS("backends=ucx");
    options.ucx = true;
    return open_pair(options);
}

void move_shuffled_blocks(struct pair *pair, enum operation op, size_t block_size)
{
    size_t size = pair->a.buffer.size;
    size_t count = size / block_size;
    uint64_t random = ++pair->seed;
    uint32_t *here = shuffled(count, &random);
    uint32_t *there = shuffled(count, &random);
    uint8_t *source = scratch(size);
    uint8_t *expected = scratch(size);
    pattern(source, size, pair->seed);
    buffer_store(source_of(pair, op)->buffer, source);
    for (size_t i = 0; i < count; i++)
        memcpy(expected + (op == WRITE ? there : here)[i] * block_size,
               source + (op == WRITE ? here : there)[i] * block_size, block_size);
    plait_block_shape shape = {.size = block_size};
    plait_pieces *local = NULL;
    plait_pieces *remote = NULL;
    assert_ok(plait_pieces_blocks(&pair->a.region, 1, &shape, here, count, &local));
    assert_ok(plait_pieces_blocks(&pair->remote, 1, &shape, there, count, &remote));
    assert_ok(finish(post(op, pair->peer, own_pieces(local), own_pieces(remote), NULL)));
    assert_holds(destination_of(pair, op)->buffer, expected);
}
