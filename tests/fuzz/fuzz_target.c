/* The target's side of a link, after the handshake. The input is a script for an initiator with a
 * few channels. Whatever it sends, only memory that it may write changes, and every channel ends.
 * WITH_PLUGIN, one channel has the plugin's payload path from the start, and the script may offer
 * it on another. Steps that send on one channel share a record, until one of another kind. */
#include "fuzz/channel.h"
#include "fuzz/harness.h"
#include "fuzz/plugin.h"
#include "stream/address.h"
#include "unit/forge.h"
#include "unit/gpu_memory.h"
#include "unit/guarded.h"

#include <sanitizer/asan_interface.h>
#include <unistd.h>

/* The low bits of a step's first byte. The rest choose the channel. */
enum step {
    SEND,         /* a length byte, and that many bytes */
    SEND_PAYLOAD, /* 16 bits: that many times 16 bytes; or the plugin has sent one more */
    AWAIT_ANSWER,
    OPEN, /* index, generation and channel id, a byte each; it hangs up first */
    HANG_UP,
    REVOKE,
    RECEIVE, /* a byte: the stream's next receive takes that many times 16 bytes */
    DAMAGE,  /* 16 bits of offset, and the bits to flip there in what is sent next */
    STEP_COUNT
};

/* A key is eight times its byte. */
enum key {
    KEY_WRITABLE = 1,
    KEY_READ_ONLY,
    KEY_WRITE_ONLY,
    KEY_PRIVATE,
    KEY_GPU,
    KEY_GRANTED
};

enum {
    CHANNELS = 3,
    PLUGIN_CHANNEL = 1,
    REGION_SIZE = 32 * KIB,
    MIN_LENT_BYTES = 256 * KIB,
    STEP_BITS = 3,
    MAX_AWAITS = 16,
    MAX_RECEIVES = 8
};

static plait_agent *agent;
static struct guarded writable, read_only, write_only, private, granted;
static plait_grant *grant;
static int channels[CHANNELS];
static uint64_t plugin_payloads;
static plait_stream *stream;
static void *receive_buffers[MAX_RECEIVES];
static unsigned receive_count, notification_count;

static struct guarded add_region(enum key key, plait_access access)
{
    fuzz_set_random(key);
    struct guarded memory = guarded_register(agent, REGION_SIZE, access);
    CHECK(memory.region->facts.key == key * 0x0101010101010101);
    /* This catches reads too. */
    ASAN_POISON_MEMORY_REGION(memory.bytes - GUARD_SIZE, GUARD_SIZE);
    ASAN_POISON_MEMORY_REGION(memory.bytes + memory.size, GUARD_SIZE);
    return memory;
}

static void refuse(int fd)
{
    close(fd);
}

void fuzz_set_up(void)
{
    fuzz_on_connect = refuse;
    fuzz_set_random(KEY_WRITABLE); /* for the token, which seals a stream's opening */
    agent = fuzz_agent(WITH_PLUGIN, WITH_PLAINTEXT);
    writable = add_region(KEY_WRITABLE, PLAIT_ACCESS_READ_WRITE);
    read_only = add_region(KEY_READ_ONLY, PLAIT_ACCESS_READ);
    write_only = add_region(KEY_WRITE_ONLY, PLAIT_ACCESS_WRITE);
    private = add_region(KEY_PRIVATE, PLAIT_ACCESS_NONE);
    granted = add_region(KEY_GRANTED + 1, PLAIT_ACCESS_NONE);
    ASAN_POISON_MEMORY_REGION(private.bytes, private.size);
    /* The simulated GPU checks each access against the allocation. */
    fuzz_set_random(KEY_GPU);
    gpu_memory_register(agent, gpu_memory_allocate(MIN_LENT_BYTES), MIN_LENT_BYTES);
    fuzz_set_random(KEY_GRANTED);
}

static bool has_plugin(unsigned channel)
{
    return WITH_PLUGIN && channel == PLUGIN_CHANNEL;
}

static void send_payload(unsigned channel, size_t size)
{
    if (has_plugin(channel))
        fuzz_send_sent(channels[channel], ++plugin_payloads);
    else
        fuzz_channel_write_payload(channels[channel], size, TRAILER_GOOD);
}

static void hang_up(unsigned channel)
{
    if (channels[channel] >= 0)
        fuzz_channel_close(channels[channel]);
    channels[channel] = -1;
}

static void open_channel(unsigned channel, struct hello hello)
{
    hello.express = channel == 0;
    hang_up(channel);
    channels[channel] = fuzz_channel_open(agent, hello);
    if (has_plugin(channel)) {
        plugin_payloads = 0;
        fuzz_open_path(channels[channel]);
    }
}

static void revoke_grant(void)
{
    plait_grant_revoke(grant);
    grant = NULL;
    ASAN_POISON_MEMORY_REGION(granted.bytes, granted.size);
}

/* Each has an allocation to itself, which the sanitizer guards. */
static void post_receive(size_t capacity)
{
    void *buffer = receive_buffers[receive_count++] = malloc(capacity + !capacity);
    plait_transfer *transfer = NULL;
    plait_receive(stream, buffer, capacity, &transfer);
    plait_transfer_release(transfer);
}

static void take_step(struct reader *in, unsigned *awaits)
{
    uint8_t code = read_u8(in);
    unsigned channel = (code >> STEP_BITS) % CHANNELS;
    enum step step = code % (1 << STEP_BITS) % STEP_COUNT;
    if (step > SEND_PAYLOAD && step != DAMAGE)
        fuzz_channel_flush();
    if (step < OPEN && channels[channel] < 0)
        open_channel(channel, (struct hello){.index = (uint8_t)channel, .channel_id = channel + 1});
    if (step == SEND) {
        size_t size = read_u8(in);
        size = min_u64(size, in->left);
        fuzz_channel_queue(channels[channel], read_view(in, size), size);
    } else if (step == SEND_PAYLOAD) {
        send_payload(channel, read_u16(in) * 16UL);
    } else if (step == AWAIT_ANSWER && ++*awaits <= MAX_AWAITS) {
        fuzz_channel_await(channels[channel]);
    } else if (step == OPEN) {
        struct hello hello = {.index = read_u8(in)};
        hello.generation = read_u8(in);
        hello.channel_id = read_u8(in);
        open_channel(channel, hello);
    } else if (step == HANG_UP) {
        hang_up(channel);
    } else if (step == REVOKE) {
        revoke_grant();
    } else if (step == RECEIVE && receive_count < MAX_RECEIVES) {
        post_receive(read_u8(in) * 16UL);
    } else if (step == DAMAGE) {
        size_t offset = read_u16(in);
        fuzz_channel_damage(offset, read_u8(in));
    }
}

static void end_link(void)
{
    for (unsigned channel = 0; channel < CHANNELS; channel++) {
        if (channels[channel] >= 0)
            fuzz_channel_finish(channels[channel]);
        hang_up(channel);
    }
    fuzz_channel_damage(0, 0);
    fuzz_forget_initiators(agent);
}

void fuzz_one(const uint8_t *bytes, size_t size)
{
    memset(channels, -1, sizeof channels);
    ASAN_UNPOISON_MEMORY_REGION(granted.bytes, granted.size);
    CHECK(grant || !plait_grant_create(&granted.region, 1, PLAIT_ACCESS_READ_WRITE, &grant));

    uint8_t address[PLAIT_ADDRESS_SIZE];
    CHECK(!plait_stream_listen(agent, address, &stream));

    struct reader in = reader_of(bytes, size);
    for (unsigned awaits = 0; in.left;)
        take_step(&in, &awaits);
    plait_stream_close(stream);
    while (receive_count)
        free(receive_buffers[--receive_count]);
    end_link();

    notification_count = 0;
    for (unsigned queue = 0; queue < PLAIT_QUEUE_COUNT; queue++) {
        for (plait_notification *taken; !plait_queue_take(agent, queue, 0, &taken);
             notification_count++)
            plait_notification_free(taken);
        CHECK(agent->runtime.inboxes[queue].cost == 0);
    }
    CHECK(all_equal(read_only.bytes, read_only.size, UNTOUCHED));
}

struct script {
    uint8_t bytes[1024];
    struct writer out;
    unsigned channel;
    uint64_t numbers[CHANNELS];
};

static void add_step(struct script *script, enum step step)
{
    if (!script->out.start)
        script->out = writer_of(script->bytes, sizeof script->bytes);
    write_u8(&script->out, step | script->channel << STEP_BITS);
}

/* With a run, unless `key` is 0. */
static void add_frame(struct script *script, struct frame frame, enum key key, plait_run run)
{
    add_step(script, SEND);
    struct writer size = write_later(&script->out, 1);
    size_t start = script->out.size;
    if (frame.type <= FRAME_READ)
        frame.number = ++script->numbers[script->channel];
    struct writer header = writer_of(script->bytes + start, FRAME_HEADER_SIZE);
    if (key)
        forge_request(&script->out, &frame, key * 0x0101010101010101, run);
    else
        frame_begin(&script->out);
    if (!frame_has_long_message(&frame))
        padding_write(&script->out, frame.message_size);
    frame_finish(&header, &script->out, &frame);
    write_u8(&size, script->out.size - start);
    if (frame.wire_size) {
        add_step(script, SEND_PAYLOAD);
        write_u16(&script->out, frame.wire_size / 16);
    }
    add_step(script, AWAIT_ANSWER);
}

static const struct frame notifying = {FRAME_WRITE, FRAME_NOTIFIES, .message_size = 16};
static const plait_run runs[] = {{NULL, REGION_SIZE - 16, 16, 0, 1},
                                 {NULL, REGION_SIZE - 15, 16, 0, 1},
                                 {NULL, MIN_LENT_BYTES - 47, 16, 32, 2},
                                 {NULL, 8, 16, 48, 300},
                                 {NULL, 0, 4 * KIB, 7 * KIB, 5}};

/* A seed that stopped getting through would leave the deepest code unfuzzed, unnoticed. */
static void finish_seed(const struct script *script, unsigned notifications)
{
    notification_count = 0;
    for (unsigned tries = 0; notification_count < notifications && tries < FUZZ_SEED_TRIES; tries++)
        fuzz_one(script->bytes, script->out.size);
    CHECK(notification_count >= notifications);
    fuzz_seed(script->bytes, script->out.size);
}

static void seed_transfers(enum key key, plait_run run, unsigned channel)
{
    struct script script = {.channel = channel};
    add_frame(&script, notifying, key, run);
    add_frame(&script, (struct frame){.type = FRAME_READ}, key, run);
    if (key == KEY_GRANTED) {
        add_step(&script, REVOKE);
        add_frame(&script, (struct frame){.type = FRAME_WRITE}, key, run);
    }
    fuzz_seed(script.bytes, script.out.size);
}

static void seed_lending_and_fences(void)
{
    const plait_run none = {0};
    const plait_run whole = {.length = MIN_LENT_BYTES, .count = 1};
    struct script script = {.channel = 1};
    for (int i = 0; i < 2; i++) {
        add_frame(&script, (struct frame){.type = FRAME_READ}, KEY_GPU, whole);
        add_step(&script, AWAIT_ANSWER);
        add_step(&script, AWAIT_ANSWER);
    }
    add_frame(&script, (struct frame){.type = FRAME_RECEIPT, .number = 1}, 0, none);
    fuzz_seed(script.bytes, script.out.size);

    script = (struct script){.channel = 1};
    add_frame(&script, notifying, 0, none);
    script.channel = 0;
    struct frame long_message = notifying;
    long_message.message_size = long_message.wire_size = 2 * MAX_INLINE_MESSAGE;
    add_frame(&script, long_message, 0, none);
    add_frame(&script, (struct frame){.type = FRAME_PING}, 0, none);
    for (int i = 0; i < 2; i++)
        add_frame(&script, (struct frame){.type = FRAME_FENCE, .number = 2, .data_size = 1}, 0,
                  none);
    script.channel = 2;
    add_step(&script, OPEN);
    write_bytes(&script.out, (uint8_t[]){1, 1, 9}, 3);
    add_frame(&script, notifying, KEY_WRITABLE, runs[0]);
    finish_seed(&script, 2);
}

static void add_streamed(struct script *script, struct stream_header header, uint32_t bytes)
{
    header.to = KEY_GRANTED * 0x0101010101010101;
    header.from = 1;
    add_step(script, SEND);
    struct writer size = write_later(&script->out, 1);
    size_t start = script->out.size;
    struct writer frame = frame_begin(&script->out);
    stream_header_write(&script->out, &header);
    if (header.kind == STREAM_OPEN) {
        uint8_t address[SEALED_ADDRESS_SIZE];
        struct error error;
        contact_write(&(struct contact){.endpoints = agent->runtime.endpoints}, address);
        CHECK(!stream_address_seal(address, &agent->runtime.identity.token, header.to, header.from,
                                   &error));
        write_bytes(&script->out, address, sizeof address);
    }
    frame_finish(&frame, &script->out,
                 &(struct frame){FRAME_WRITE, FRAME_STREAMED,
                                 .number = ++script->numbers[script->channel], .data_size = bytes,
                                 .wire_size = bytes});
    write_u8(&size, script->out.size - start);
    if (bytes) {
        add_step(script, SEND_PAYLOAD);
        write_u16(&script->out, bytes / 16);
    }
    add_step(script, AWAIT_ANSWER);
}

static void seed_stream(void)
{
    struct script script = {0};
    add_streamed(&script, (struct stream_header){.kind = STREAM_OPEN}, 0);
    add_streamed(&script, (struct stream_header){.number = 1, .size = 64, .offset = 32}, 32);
    for (int i = 0; i < 3; i++) {
        add_step(&script, RECEIVE);
        write_u8(&script.out, 4);
    }
    add_streamed(&script, (struct stream_header){.number = 1, .size = 64}, 32);
    add_streamed(&script, (struct stream_header){.size = 16}, 16);
    add_streamed(&script, (struct stream_header){.number = 3}, 0);
    add_streamed(&script, (struct stream_header){.kind = STREAM_CLOSE}, 0);
    fuzz_seed(script.bytes, script.out.size);
}

static void seed_offer(void)
{
    struct script script = {.channel = 2};
    add_step(&script, SEND);
    struct writer size = write_later(&script.out, 1);
    size_t start = script.out.size;
    fuzz_write_offer(&script.out);
    fuzz_write_sent(&script.out, 0);
    write_u8(&size, script.out.size - start);
    for (int i = 0; i < 2; i++)
        add_step(&script, AWAIT_ANSWER);
    add_frame(&script, (struct frame){.type = FRAME_READ}, KEY_WRITABLE, runs[0]);
    fuzz_seed(script.bytes, script.out.size);
}

/* In a record's header, in its frame, and in the payload that follows it. */
static void seed_damage(void)
{
    for (unsigned offset = 0; offset < 400; offset += 20) {
        struct script script = {0};
        add_step(&script, DAMAGE);
        write_u16(&script.out, offset);
        write_u8(&script.out, 1);
        add_frame(&script, notifying, KEY_WRITABLE, runs[COUNT_OF(runs) - 1]);
        fuzz_seed(script.bytes, script.out.size);
    }
}

/* Waits for as long as it takes, so that it can tell whether payloads get through. */
static void check_delivers(plait_run run)
{
    struct script script = {.channel = PLUGIN_CHANNEL};
    add_frame(&script, notifying, KEY_WRITABLE, run);
    memset(channels, -1, sizeof channels);
    struct reader in = reader_of(script.bytes, script.out.size);
    for (unsigned awaits = 0; in.left;)
        take_step(&in, &awaits);
    plait_notification *taken;
    CHECK(!plait_notification_take(agent, 30000, &taken));
    CHECK(all_equal(writable.bytes + run.offset, run.length, FUZZ_DATA));
    plait_notification_free(taken);
    end_link();
}

void fuzz_make_seeds(void)
{
    check_delivers(runs[0]);
    check_delivers(runs[COUNT_OF(runs) - 1]);
    seed_damage();
    seed_offer();
    for (enum key key = KEY_WRITABLE; key <= KEY_GRANTED; key++)
        for (unsigned i = 0; i < COUNT_OF(runs); i++)
            seed_transfers(key, runs[i], i % CHANNELS);
    seed_lending_and_fences();
    seed_stream();
}
