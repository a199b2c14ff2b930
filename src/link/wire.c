#include "link/wire.h"

plait_status status_from_wire(uint8_t code)
{
    return code <= -PLAIT_ERR_SYSTEM ? (plait_status)-code : PLAIT_ERR_PROTOCOL;
}

struct writer frame_begin(struct writer *out)
{
    return write_later(out, FRAME_HEADER_SIZE);
}

void frame_finish(struct writer *header, const struct writer *out, struct frame *frame)
{
    frame->body_size = (uint32_t)(out->start + out->size - header->start - FRAME_HEADER_SIZE);
    write_u8(header, frame->type);
    write_u8(header, frame->flags);
    write_u8(header, status_to_wire(frame->status));
    write_u8(header, frame->type == FRAME_WRITE ? frame->queue : frame->path);
    write_u32(header, frame->body_size);
    write_u64(header, frame->number);
    write_u32(header, frame->data_size);
    write_u32(header, frame->wire_size);
    write_u32(header, frame->type == FRAME_ANSWER ? frame->gpu_wait_us : frame->message_size);
}

void frame_write(struct writer *out, struct frame frame)
{
    struct writer header = frame_begin(out);
    frame_finish(&header, out, &frame);
}

static bool has_known_flags(const struct frame *frame)
{
    static const uint8_t known[FRAME_PATH + 1] = {
        [FRAME_WRITE] =
            FRAME_NOTIFIES | FRAME_MORE_FOLLOWS | FRAME_STREAMED | FRAME_WIDE | FRAME_PINGS,
        [FRAME_READ] = FRAME_MORE_FOLLOWS | FRAME_RELAYED | FRAME_MAY_COMPRESS | FRAME_WIDE,
        [FRAME_ANSWER] = FRAME_LENT | FRAME_WIDE};
    return !(frame->flags & ~known[frame->type]);
}

static bool sizes_agree(const struct frame *frame)
{
    if (frame->flags & FRAME_WIDE && (!frame->data_size || frame->flags & FRAME_STREAMED))
        return false;
    if (frame_has_long_message(frame))
        return !frame->data_size && (!frame->wire_size || frame->wire_size == frame->message_size);
    if (frame->message_size > frame->body_size)
        return false;
    if (!frame->wire_size)
        return true;
    return (frame->type == FRAME_WRITE || frame->type == FRAME_ANSWER) &&
           frame->wire_size <= frame->data_size;
}

plait_status frame_read(struct reader *in, struct frame *frame, struct error *error)
{
    frame->type = read_u8(in);
    frame->flags = read_u8(in);
    frame->status = status_from_wire(read_u8(in));
    uint8_t detail = read_u8(in);
    frame->queue = frame->type == FRAME_WRITE ? detail : 0;
    frame->path = frame->type == FRAME_WRITE ? 0 : detail;
    frame->body_size = read_u32(in);
    frame->number = read_u64(in);
    frame->data_size = read_u32(in);
    frame->wire_size = read_u32(in);
    uint32_t extra = read_u32(in);
    frame->message_size = frame->type == FRAME_ANSWER ? 0 : extra;
    frame->gpu_wait_us = frame->type == FRAME_ANSWER ? extra : 0;
    if (in->overrun || frame->type < FRAME_WRITE || frame->type > FRAME_PATH)
        return fail(error, PLAIT_ERR_PROTOCOL, "a frame has the unknown type %u", frame->type);
    if (!has_known_flags(frame))
        return fail(error, PLAIT_ERR_PROTOCOL, "a frame of type %u has the unknown flags 0x%x",
                    frame->type, frame->flags);
    if (frame->queue >= PLAIT_QUEUE_COUNT)
        return fail(error, PLAIT_ERR_PROTOCOL, "a frame names the unknown queue %u", frame->queue);
    bool notifies = frame->type == FRAME_WRITE && frame->flags & FRAME_NOTIFIES;
    uint32_t most_data = frame->flags & FRAME_WIDE ? MAX_WIDE_CHUNK_BYTES : MAX_CHUNK_BYTES;
    if (frame->body_size > MAX_FRAME_BODY || frame->data_size > most_data ||
        frame->message_size > (notifies ? PLAIT_MAX_NOTIFICATION : 0))
        return fail(error, PLAIT_ERR_PROTOCOL,
                    "a frame is too large: %u bytes of runs, %u of data and %u of message",
                    frame->body_size, frame->data_size, frame->message_size);
    if (!sizes_agree(frame))
        return fail(error, PLAIT_ERR_PROTOCOL, "the sizes in a frame of type %u do not agree",
                    frame->type);
    return PLAIT_OK;
}

void padding_write(struct writer *out, uint32_t size)
{
    static const uint8_t zeros[KIB];
    for (uint32_t done = 0; done < size; done += sizeof zeros)
        write_bytes(out, zeros, min_u64(size - done, sizeof zeros));
}

void fence_report_write(struct writer *out, const struct fence_report *report)
{
    write_u64(out, report->last_applied);
    write_bytes(out, report->outcomes, sizeof report->outcomes);
}

plait_status fence_report_read(struct reader *in, struct fence_report *report, struct error *error)
{
    report->last_applied = read_u64(in);
    read_bytes(in, report->outcomes, sizeof report->outcomes);
    if (in->overrun)
        return fail(error, PLAIT_ERR_PROTOCOL, "the answer to a fence is cut short");
    return PLAIT_OK;
}

void stream_header_write(struct writer *out, const struct stream_header *header)
{
    write_u8(out, header->kind);
    write_u64(out, header->to);
    write_u64(out, header->from);
    write_varint(out, header->number);
    write_varint(out, header->size);
    write_varint(out, header->offset);
}

plait_status stream_header_read(struct reader *in, const struct frame *frame,
                                struct stream_header *header, struct error *error)
{
    header->kind = read_u8(in);
    header->to = read_u64(in);
    header->from = read_u64(in);
    header->number = read_varint(in);
    header->size = read_varint(in);
    header->offset = read_varint(in);
    if (in->overrun || frame->type != FRAME_WRITE || frame->message_size || !header->from ||
        header->kind >= STREAM_KIND_COUNT ||
        header->size > (header->kind == STREAM_MESSAGE ? MAX_STREAM_MESSAGE : 0) ||
        header->offset > header->size || frame->data_size > header->size - header->offset)
        return fail(error, PLAIT_ERR_PROTOCOL, "a stream's frame is malformed");
    return PLAIT_OK;
}

/* A run repeats the key and the length of the one before unless its tag says otherwise. */
enum {
    RUN_NEW_KEY = 1 << 0,
    RUN_NEW_LENGTH = 1 << 1,
    RUN_STRIDED = 1 << 2,
    RUN_TAGS = 1 << 3
};

void runs_write(struct writer *out, const plait_pieces *pieces, uint64_t position, uint32_t bytes)
{
    struct pieces_cursor cursor;
    pieces_seek(&cursor, pieces, position, bytes);
    for (plait_run run, previous = {0}; pieces_next(&cursor, &run); previous = run) {
        unsigned tag = 0;
        if (run.region != previous.region)
            tag |= RUN_NEW_KEY;
        if (run.length != previous.length)
            tag |= RUN_NEW_LENGTH;
        if (run.count > 1)
            tag |= RUN_STRIDED;
        write_u8(out, tag);
        if (tag & RUN_NEW_KEY)
            write_u64(out, run.region->facts.key);
        write_varint(out, run.offset);
        if (tag & RUN_NEW_LENGTH)
            write_varint(out, run.length);
        if (tag & RUN_STRIDED) {
            write_varint(out, run.stride);
            write_varint(out, run.count);
        }
    }
}

/* Well within what one batch of the GPU's copy kernel takes. */
enum {
    MAX_CHUNK_SPANS = 1 << 14
};

/* Turns a chunk's runs into its layout. */
struct resolver {
    struct registry *registry;
    struct layout *layout;
    bool writing;
    uint32_t run_count;
    /* The latest run. It holds a reference to its region, which is NULL if its key is a range's. */
    plait_run run;
    /* For such a key: its range, a reference to the region last found there, and what turns the
     * run's offsets into that region's. */
    struct key_range range;
    plait_region *found;
    uint64_t shift;
};

static plait_status check_region(const struct resolver *resolver, const plait_region *region,
                                 struct error *error)
{
    plait_access access = region->facts.access;
    if (access != PLAIT_ACCESS_READ_WRITE &&
        access != (resolver->writing ? PLAIT_ACCESS_WRITE : PLAIT_ACCESS_READ))
        return fail(error, PLAIT_ERR_ACCESS, "region \"%.64s\" may not be %s", region_label(region),
                    resolver->writing ? "written" : "read");
    const struct layout *layout = resolver->layout;
    if (layout->region_count && layout->regions[0]->facts.device != region->facts.device)
        return fail(error, PLAIT_ERR_INVALID, "a chunk mixes host and GPU memory, or two GPUs");
    return PLAIT_OK;
}

static plait_status find_by_address(struct resolver *resolver, const plait_run *run,
                                    struct error *error)
{
    plait_run shifted = *run;
    shifted.offset += resolver->shift;
    if (resolver->found && run_fits(&shifted, resolver->found->facts.size))
        return PLAIT_OK;
    region_release(resolver->found);
    uint64_t offset = 0;
    resolver->found =
        registry_find_by_address(resolver->registry, resolver->range.start, run, &offset);
    if (!resolver->found)
        return fail(error, PLAIT_ERR_STALE, "the region was closed or its grant revoked");
    resolver->shift = offset - run->offset;
    return check_region(resolver, resolver->found, error);
}

/* Adds what one region holds of the start of `rest`: whole pieces, or else part of the first. */
static plait_status add_first_part(struct resolver *resolver, const plait_run *rest,
                                   plait_run *part, struct error *error)
{
    if (resolver->layout->span_count >= MAX_CHUNK_SPANS)
        return fail(error, PLAIT_ERR_LIMIT, "a chunk lies in more than %d registrations",
                    MAX_CHUNK_SPANS);
    if (find_by_address(resolver, rest, error))
        return error->status;
    *part = *rest;
    part->region = resolver->found;
    part->offset += resolver->shift;
    uint64_t room = part->region->facts.size - part->offset;
    if (room < part->length) {
        part->length = room;
        part->count = 1;
    } else if (part->stride) {
        part->count = min_u64(part->count, (room - part->length) / part->stride + 1);
    }
    return layout_add_run(resolver->layout, part, error);
}

/* What the peer knows as one region may be several by now. */
static plait_status add_by_address(struct resolver *resolver, struct error *error)
{
    if (!run_fits(&resolver->run, resolver->range.size))
        return fail(error, PLAIT_ERR_RANGE, "a piece lies outside its region");
    plait_run part = {0};
    for (plait_run rest = resolver->run; rest.count;) {
        if (add_first_part(resolver, &rest, &part, error))
            return error->status;
        uint64_t pieces = part.count;
        for (uint64_t done = part.length; done < rest.length; done += part.length) {
            plait_run tail = {
                .offset = rest.offset + done, .length = rest.length - done, .count = 1};
            if (add_first_part(resolver, &tail, &part, error))
                return error->status;
        }
        rest.offset += pieces * rest.stride;
        rest.count -= pieces;
    }
    return PLAIT_OK;
}

static plait_status take_key(struct resolver *resolver, uint64_t key, struct error *error)
{
    if (key == PRIVATE_KEY)
        return fail(error, PLAIT_ERR_ACCESS,
                    "the region is private; its owner must export it, grant it, or register it "
                    "with a name or `access`");
    region_release(resolver->found);
    resolver->found = NULL;
    region_release(resolver->run.region);
    resolver->run.region = registry_find(resolver->registry, key);
    if (resolver->run.region)
        return check_region(resolver, resolver->run.region, error);
    if (!registry_find_range(resolver->registry, key, &resolver->range))
        return fail(error, PLAIT_ERR_STALE, "the region was closed or its grant revoked");
    return PLAIT_OK;
}

static plait_status resolve_run(struct reader *in, const struct frame *frame,
                                struct resolver *resolver, struct error *error)
{
    plait_run *run = &resolver->run;
    unsigned tag = read_u8(in);
    uint64_t key = 0;
    if (tag & RUN_NEW_KEY)
        key = read_u64(in);
    run->offset = read_varint(in);
    if (tag & RUN_NEW_LENGTH)
        run->length = read_varint(in);
    run->stride = tag & RUN_STRIDED ? read_varint(in) : 0;
    run->count = tag & RUN_STRIDED ? read_varint(in) : 1;
    uint32_t room = frame->data_size - resolver->layout->bytes;
    bool has_key = resolver->run_count || tag & RUN_NEW_KEY;
    if (in->overrun || tag >= RUN_TAGS || !has_key || !run->length || !run->count ||
        run->length > room || run->count > room || run->length * run->count > room ||
        resolver->run_count == MAX_CHUNK_RUNS)
        return fail(error, PLAIT_ERR_PROTOCOL, "run %u of a chunk is malformed",
                    resolver->run_count);
    resolver->run_count++;
    if (tag & RUN_NEW_KEY && take_key(resolver, key, error))
        return error->status;
    if (!run->region)
        return add_by_address(resolver, error);
    if (run_check_bounds(run, error))
        return error->status;
    return layout_add_run(resolver->layout, run, error);
}

plait_status runs_resolve(struct reader *in, const struct frame *frame, struct registry *registry,
                          struct layout *layout, struct error *error)
{
    struct resolver resolver = {
        .registry = registry, .layout = layout, .writing = frame->type == FRAME_WRITE};
    plait_status status = PLAIT_OK;
    while (in->left && !status)
        status = resolve_run(in, frame, &resolver, error);
    region_release(resolver.run.region);
    region_release(resolver.found);
    if (!status && layout->bytes != frame->data_size)
        return fail(error, PLAIT_ERR_PROTOCOL, "a chunk of %u bytes has runs for %u",
                    frame->data_size, layout->bytes);
    return status;
}
