/* The initiator's end of one channel. */
#ifndef PLAIT_AGENT_OUTBOUND_H
#define PLAIT_AGENT_OUTBOUND_H

#include "agent/framing.h"
#include "agent/initiator.h"

enum outbound_phase {
    OUTBOUND_NEW,
    OUTBOUND_AWAIT_GREETING,
    OUTBOUND_AWAIT_CHALLENGE,
    OUTBOUND_AWAIT_WELCOME,
    OUTBOUND_OPEN,
};

struct outbound {
    struct actor actor;
    struct initiator *initiator;
    struct channel *channel;

    pthread_mutex_t lock; /* its loop's, unless an application's thread has borrowed it */
    enum outbound_phase phase;
    struct tcp_stream *stream;
    struct handshake handshake;
    bool bound;
    struct error error; /* once set, it closes */

    struct chunk *sending;
    struct layout out_layout;
    struct payload out_payload;
    uint64_t receipts[FRAME_WINDOW];
    unsigned receipt_count;

    struct frame frame;
    struct chunk *receiving;
    struct layout in_layout;
    struct payload in_payload;
    struct error outcome;
};

/* These three are called under the initiator's lock. */
plait_status outbound_start(struct initiator *initiator, struct channel *channel,
                            struct error *error);
void outbound_wake(struct outbound *connection);
/* True if the connection is open and nobody was using it; outbound_help() must then follow. */
bool outbound_borrow(struct outbound *connection);
/* Sends what waits, after reading if asked to, and gives the connection back. */
void outbound_help(struct outbound *connection, bool read);

/* outbound_frames.c. Each goes on until blocked or until others should have a turn, which is what
 * IO_DONE means for receiving and `*more` for sending. */
enum io_result outbound_send(struct outbound *connection, bool *more);
enum io_result outbound_receive(struct outbound *connection);

#endif
