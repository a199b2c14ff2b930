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
    struct side side = {.buffer = allocate(memory, size), .log = open_log_capture()};
    side.agent =
        START_AGENT(.name = name, .settings = settings ? settings : SETTINGS("backends=ucx"),
                    .log = capture_line, .log_context = side.log);
    side.region = REGISTER(side.agent, side.buffer, .name = "pool", .ucx = true);
    return side;
}

struct pair *open_ucx_pair(struct pair_options options)
{
    struct pair *pair = scratch(sizeof *pair);
    size_t size = options.size ? options.size : 4 * KIB;
    pair->a = open_ucx_side("A", options.settings, options.a_memory, size);
    pair->b = open_ucx_side("B", options.settings, options.b_memory, size);
    pair->peer = connect_to(pair->a.agent, pair->b.agent);
    pair->remote = named_region(pair->peer, "pool");
    return pair;
}

plait_peer *connect_with(plait_agent *agent, struct bytes metadata)
{
    plait_peer *peer = NULL;
    assert_ok(plait_connect_metadata(agent, metadata.at, metadata.size, &peer));
    return own_peer(peer);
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
