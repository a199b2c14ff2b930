#include "pair.h"

static const char *const *with_setting(const char *const *settings, const char *extra)
{
    const char **all = scratch(16 * sizeof *all);
    size_t count = 0;
    for (; settings && settings[count]; count++)
        all[count] = settings[count];
    all[count] = extra;
    return all;
}

struct side open_side(const char *name, const char *const *settings, plait_memory memory,
                      size_t size, bool ucx)
{
    struct side side = {.buffer = allocate(memory, size), .log = open_log_capture()};
    side.agent = START_AGENT(.name = name, .settings = settings, .log = capture_line,
                             .log_context = side.log);
    side.region = REGISTER(side.agent, side.buffer, .name = "pool", .ucx = ucx);
    return side;
}

struct pair *open_pair(struct pair_options options)
{
    struct pair *pair = scratch(sizeof *pair);
    const char *advertise = "advertise=";
    for (size_t i = 0; i < options.relays; i++) {
        pair->relays[i] = relay_open();
        advertise = text("%s%s%s", advertise, i ? ", " : "", relay_address(pair->relays[i]));
    }
    size_t size = options.size ? options.size : 4 * KIB;
    pair->a = open_side("A", options.settings, options.a_memory, size, options.ucx);
    pair->b = open_side("B", with_setting(options.settings, advertise), options.b_memory, size,
                        options.ucx);
    for (size_t i = 0; i < options.relays; i++) {
        relay_forward_to(pair->relays[i], plait_agent_port(pair->b.agent));
        relay_set(pair->relays[i], options.faults);
    }
    pair->peer = connect_to(pair->a.agent, pair->b.agent);
    pair->remote = named_region(pair->peer, "pool");
    return pair;
}

struct side *source_of(struct pair *pair, enum operation op)
{
    return op == WRITE ? &pair->a : &pair->b;
}

struct side *destination_of(struct pair *pair, enum operation op)
{
    return op == WRITE ? &pair->b : &pair->a;
}

plait_transfer *pair_post(struct pair *pair, enum operation op, uint64_t offset, uint64_t size,
                          const plait_transfer_options *options)
{
    return post(op, pair->peer, range_of(pair->a.region, offset, size),
                range_of(pair->remote, offset, size), options);
}

plait_transfer *pair_start(struct pair *pair, enum operation op,
                           const plait_transfer_options *options)
{
    fill(source_of(pair, op)->buffer, ++pair->seed);
    return pair_post(pair, op, 0, pair->a.buffer.size, options);
}

plait_transfer *pair_move(struct pair *pair, enum operation op)
{
    plait_transfer *transfer = pair_start(pair, op, NULL);
    assert_arrives(pair, op, transfer);
    return transfer;
}
