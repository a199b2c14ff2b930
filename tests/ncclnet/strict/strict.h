/* A net plugin that is as demanding as TCPX, over plain TCP: a pool of 16 requests, tests in order
 * only, work done only inside test, late accepts, and silence when a socket breaks. Misuse aborts.
 *
 *   libnccl-net-strict-vN.so     host memory, ABI N; it reports sizes only from version 9 on
 *   libnccl-net-strict-tcpx.so   an unpack device: GPU data arrives as unsorted, unaligned
 *                                fragments of a bounce buffer that is poisoned once consumed
 *
 * STRICT_DEVICES lists its NICs, by default lo. STRICT_FAULT is the first fault, by number. */
#ifndef PLAIT_TESTS_NCCLNET_STRICT_H
#define PLAIT_TESTS_NCCLNET_STRICT_H

#include <stdatomic.h>
#include <stdint.h>

enum strict_fault {
    NO_FAULT,
    INIT_FAILS,
    INIT_STALLS,
    CONNECT_FAILS,
    ACCEPT_STALLS,
    LISTEN_BLOCKS, /* these two for as long as the fault lasts */
    ACCEPT_BLOCKS,
    DATA_STALLS,
    RECEIVES_WARN,
    /* These strike one message, and end. */
    TEST_FAILS,
    DELIVERS_MORE,
    DELIVERS_LESS,
    FRAGMENTS_OVERLAP,
    FRAGMENT_OUTSIDE,
};

/* Exported as `strict_state`. */
struct strict_state {
    _Atomic enum strict_fault fault;
    atomic_long comms, listeners, registrations, blocked_calls, sends_open; /* now */
    atomic_long host_bytes_sent, gpu_bytes_sent, tests, most_sends, most_receives;
    atomic_long devices_used; /* as bits */
};

#endif
