/* Two agents with a registered buffer each. A is the initiator and B the target. */
#ifndef PLAIT_TESTS_SUPPORT_PAIR_H
#define PLAIT_TESTS_SUPPORT_PAIR_H

#include "agents.h"
#include "log_capture.h"
#include "relay.h"

struct pair_options {
    size_t size;
    plait_memory a_memory, b_memory;
    const char *const *settings; /* of both */
    size_t relays;               /* in front of B, a rail each */
    struct relay_faults faults;  /* theirs from the start */
    bool ucx;                    /* both regions are open to it */
};

struct side {
    plait_agent *agent;
    struct log_capture *log;
    struct buffer buffer;
    plait_region *region;
};

struct pair {
    struct side a, b;
    plait_peer *peer;     /* B, to A */
    plait_region *remote; /* B's region, to A */
    struct relay *relays[4];
    uint64_t seed; /* of the source's contents in the latest pair_start() */
};

#define ON_GPUS .a_memory = PLAIT_MEMORY_CUDA, .b_memory = PLAIT_MEMORY_CUDA
/* All of this takes many seconds, until the relay's faults change; what is in flight does not. */
#define SLOW_BYTES_PER_S (2 * MIB)
#define SLOW_PATH                                                                                  \
    .size = 12 * MIB, .relays = 1, .faults.bytes_per_s = SLOW_BYTES_PER_S,                         \
    .settings = SETTINGS("channels=1", "window=512KiB", "staging=16MiB")
struct side open_side(const char *name, const char *const *settings, plait_memory memory,
                      size_t size, bool ucx);
#define OPEN_PAIR(...) open_pair((struct pair_options){__VA_ARGS__})
struct pair *open_pair(struct pair_options options);

struct side *source_of(struct pair *pair, enum operation op);
struct side *destination_of(struct pair *pair, enum operation op);
/* Posts the same range of both buffers. */
plait_transfer *pair_post(struct pair *pair, enum operation op, uint64_t offset, uint64_t size,
                          const plait_transfer_options *options);
/* Gives the source new contents, and posts all of it. */
plait_transfer *pair_start(struct pair *pair, enum operation op,
                           const plait_transfer_options *options);
/* Asserts that such a transfer succeeds, with every byte right. */
#define assert_arrives(pair, op, transfer)                                                         \
    do {                                                                                           \
        assert_ok(finish(transfer));                                                               \
        assert_filled(destination_of(pair, op)->buffer, (pair)->seed);                             \
    } while (0)
/* Both of the above, with no options. */
plait_transfer *pair_move(struct pair *pair, enum operation op);

#endif
