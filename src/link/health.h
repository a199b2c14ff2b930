/* The evidence that a link keeps about its rails and channels. Zero is a fresh start. */
#ifndef PLAIT_LINK_HEALTH_H
#define PLAIT_LINK_HEALTH_H

#include "channel/transport_sample.h"

/* How a connection attempt failed. */
enum attempt_failure {
    ATTEMPT_BROKEN,  /* at once, without a word from the peer's host */
    ATTEMPT_REFUSED, /* the port is closed, or whoever has it said no */
    ATTEMPT_SILENT,  /* nothing came back */
    ATTEMPT_SLOW,    /* the peer's kernel took the connection, but the handshake did not finish */
};

struct rail_health {
    uint64_t heard_ns;     /* when any of its connections last got a packet through */
    uint64_t full_size_ns; /* full-size packets passed at some time after this */
    uint64_t congested_since_ns, congested_until_ns;
    uint64_t witness_due_ns; /* the soonest that another witness may be opened */
    bool wants_witness;

    uint64_t distance_ns;    /* the least round trip that the transport has seen, or 0 */
    uint64_t distance_bytes; /* how many must be in flight to fill that */

    unsigned most_channels; /* while congestion stalls them; 0 is no limit */
    uint64_t limited_ns;    /* when that last changed */

    unsigned failed_probes; /* in a row */
    bool small_segments;

    unsigned drops; /* for silence or lost chunks, each soon after it had come back */
    uint64_t rests_until_ns;

    /* Of the latest attempt that failed. */
    enum attempt_failure failure;
    uint64_t failing_since_ns; /* since when they have failed at once, or 0 */
    bool may_pass;             /* that is too recent to be final */
    bool peer_stalled;         /* it was slow, and so was the peer everywhere else */
};

struct channel_health {
    struct transport_sample sample; /* the latest */
    uint64_t sampled_ns;
    uint64_t moved_ns;       /* when the transport last made progress */
    uint64_t probed_ns;      /* since when it lacks only its probe's echo, or 0 */
    uint64_t counted_losses; /* as of its latest sign of congestion */
    uint64_t rail_contradicted_ns;
};

#endif
