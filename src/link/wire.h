/* The frames of a channel. docs/wire.md is the specification. */
#ifndef PLAIT_LINK_WIRE_H
#define PLAIT_LINK_WIRE_H

#include "base/bytes.h"
#include "memory/layout.h"
#include "memory/registry.h"

enum {
    FRAME_HEADER_SIZE = 28,
    MAX_CHUNK_BYTES = 512 * KIB,
    /* Between GPUs on one host a chunk of the usual size would take less time than its frames. */
    MAX_WIDE_CHUNK_BYTES = 32 * MIB,
    MAX_CHUNK_ENTRIES = 2048,
    MAX_CHUNK_RUNS = MAX_CHUNK_ENTRIES + CURSOR_EXTRA_RUNS,
    MAX_RUN_SIZE = 1 + 8 + 10 + 3 + 10 + 3,
    /* A longer one travels alone, as the payload of a WRITE without data. */
    MAX_INLINE_MESSAGE = 16 * KIB,
    MAX_FRAME_BODY = MAX_CHUNK_RUNS * MAX_RUN_SIZE + MAX_INLINE_MESSAGE,
    /* A request's number is less than this far ahead of the oldest that is unanswered. */
    FRAME_WINDOW = 256,
    /* A channel has one of these indexes in the target's record until it is known to be settled. */
    CHANNEL_INDEXES = 256,
};

enum frame_type {
    /* From the initiator. */
    FRAME_WRITE = 1,
    FRAME_READ = 2,
    FRAME_RECEIPT = 3,
    FRAME_PING = 4,
    FRAME_FENCE = 5,
    /* From the target. */
    FRAME_ANSWER = 6,
    FRAME_HEARTBEAT = 7,
    FRAME_PONG = 8,
    FRAME_FENCED = 9,
    FRAME_FAULT = 10,
    /* From either end of a payload path. */
    FRAME_PATH = 11,
};

enum {
    FRAME_NOTIFIES = 1 << 0,     /* WRITE: it has a message */
    FRAME_MORE_FOLLOWS = 1 << 1, /* WRITE, READ: nobody waits for this chunk in particular */
    FRAME_LENT = 1 << 2,         /* ANSWER: send a RECEIPT */
    FRAME_STREAMED = 1 << 3,     /* WRITE: the body is a stream_header instead of runs */
    FRAME_RELAYED = 1 << 4,      /* READ: a relay may stand between the ends, so lend nothing */
    FRAME_MAY_COMPRESS = 1 << 5, /* READ: its answer may be compressed */
    FRAME_WIDE = 1 << 6,  /* WRITE, READ, ANSWER: the data goes from GPU to GPU by the path alone */
    FRAME_PINGS = 1 << 7, /* WRITE: it asks whether a reply was lost */
};

enum {
    /* In the opening. The bits below it are the payload paths'. */
    FEATURE_COMPRESSION = 1 << 8
};

struct frame {
    uint8_t type, flags;
    plait_status status;
    /* These two share a field. */
    uint8_t queue; /* WRITE: of the notification */
    uint8_t path;  /* any other */
    uint32_t body_size;
    uint64_t number;
    uint32_t data_size; /* in memory */
    uint32_t wire_size; /* of the payload, or 0 if none comes */
    /* So do these. */
    uint32_t message_size; /* WRITE */
    uint32_t gpu_wait_us;  /* ANSWER */
};

static inline bool frame_has_long_message(const struct frame *frame)
{
    return frame->message_size > MAX_INLINE_MESSAGE;
}

static inline bool frame_is_compressed(const struct frame *frame)
{
    return frame->wire_size && frame->wire_size < frame->data_size;
}

/* What a closed channel did. Outcomes are kept for the last FRAME_WINDOW requests. */
struct fence_report {
    uint64_t last_applied;
    uint8_t outcomes[FRAME_WINDOW];
};

enum {
    FENCE_REPORT_SIZE = 8 + FRAME_WINDOW
};

enum stream_kind {
    STREAM_MESSAGE,
    STREAM_OPEN,   /* the sender's own address follows */
    STREAM_CREDIT, /* `number` receives have been posted; from the sender it is only a probe */
    STREAM_CLOSE,
    STREAM_KIND_COUNT
};

#define MAX_STREAM_MESSAGE (1ULL << 40)

struct stream_header {
    enum stream_kind kind;
    uint64_t to, from; /* the keys of the two ends */
    uint64_t number, size, offset;
};

static inline uint8_t status_to_wire(plait_status status)
{
    return (uint8_t)-status;
}

plait_status status_from_wire(uint8_t code);

/* Leaves room for the header, so that the body can be written before frame_finish(). */
struct writer frame_begin(struct writer *out);
void frame_finish(struct writer *header, const struct writer *out, struct frame *frame);
/* A frame without a body. */
void frame_write(struct writer *out, struct frame frame);
/* Checks the flags, and every size against its limit. */
plait_status frame_read(struct reader *in, struct frame *frame, struct error *error);

/* The body of a ping that probes, and of its pong. */
void padding_write(struct writer *out, uint32_t size);

void fence_report_write(struct writer *out, const struct fence_report *report);
plait_status fence_report_read(struct reader *in, struct fence_report *report, struct error *error);

void stream_header_write(struct writer *out, const struct stream_header *header);
/* Checks that the frame's data lies within the message. */
plait_status stream_header_read(struct reader *in, const struct frame *frame,
                                struct stream_header *header, struct error *error);

/* Describes a chunk of the peer's memory. */
void runs_write(struct writer *out, const plait_pieces *pieces, uint64_t position, uint32_t bytes);
/* Resolves the runs of a request, checking key, rights and bounds of each. PLAIT_ERR_PROTOCOL means
 * that the frame is malformed; any other failure refuses just this request. */
plait_status runs_resolve(struct reader *in, const struct frame *frame, struct registry *registry,
                          struct layout *layout, struct error *error);

#endif
