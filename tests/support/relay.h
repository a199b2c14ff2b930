/* A TCP relay on loopback that can misbehave as a network does. */
#ifndef PLAIT_TESTS_SUPPORT_RELAY_H
#define PLAIT_TESTS_SUPPORT_RELAY_H

#include "harness.h"

struct relay;

/* A fault holds for each connection and direction, those already open too. */
struct relay_faults {
    int64_t delay_ms;
    uint64_t bytes_per_s; /* 0 for no limit */
    bool blackhole;       /* holds back every byte and close, to pass them on late */
    bool closed;          /* refuses new connections */
};

/* Owned. Its address is known at once, so that the agent behind it can advertise it. */
struct relay *relay_open(void);
void relay_forward_to(struct relay *relay, uint16_t port);
const char *relay_address(const struct relay *relay);
/* Replaces the faults; they hold on return. */
#define RELAY_SET(relay, ...) relay_set(relay, (struct relay_faults){__VA_ARGS__})
void relay_set(struct relay *relay, struct relay_faults faults);
/* Resets every connection open now, and loses what it held. */
void relay_reset(struct relay *relay);
uint64_t relay_connections_accepted(struct relay *relay);
/* Read from one end and not yet passed to the other. */
uint64_t relay_bytes_held(struct relay *relay);

#endif
