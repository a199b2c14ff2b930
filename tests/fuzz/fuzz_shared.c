/* The two ends of a shared-memory path, with the input standing between them. It sends payloads,
 * and passes, changes, drops or makes up their control messages. The simulated GPU checks that no
 * copy leaves its allocation or a mapping, and everything must be given back in the end. */
#include "agent/agent.h"
#include "channel/shared/path.h"
#include "fuzz/harness.h"
#include "unit/gpu_memory.h"

#include <unistd.h>

/* The low bits of a step's first byte. The next chooses the end. */
enum step {
    SEND,      /* 16 bits: that many times 8 bytes */
    SEND_WIDE, /* a byte each for length, stride and count */
    PASS,      /* its next control message */
    CHANGE,    /* the same; a byte for where, and one for what to add */
    DROP,
    MAKE_UP, /* a length byte, and that many bytes for it to read */
    RECEIVE,
    SETTLE, /* waits for the GPU */
    STEP_BITS = 3
};

enum {
    REGION_BYTES = 128 * KIB,
    MAX_PAYLOADS = 32
};

struct end {
    struct payload_path *path;
    struct tcp_connection connection;
    struct copy_job jobs[MAX_PAYLOADS]; /* for what it is sent */
    struct held_arrival *held[MAX_PAYLOADS];
    unsigned expected, received;
};

static plait_agent *agent;
static plait_region *region;
static struct loop loop; /* it never runs */
static struct actor owner;
static struct end ends[2];
static atomic_uint running_jobs, placed;
static uint8_t host_memory[SLOT_BYTES];

void fuzz_set_up(void)
{
    const char *const settings[] = {"bind=127.0.0.1:0",     "workers=1",        "staging=16MiB",
                                    "shared_staging=64MiB", "same_host=direct", NULL};
    plait_agent_options options = PLAIT_INIT(plait_agent_options, .settings = settings);
    CHECK(!plait_agent_create(&options, &agent));
    region = gpu_memory_register(agent, gpu_memory_allocate(REGION_BYTES), REGION_BYTES);
    SIMGPU(simgpu_allow_own_handles)();
    lock_init(&loop.lock, RANK_LOOP);
    list_init(&loop.queue);
    list_init(&owner.queued);
    owner.loop = &loop;
}

static void open_end(struct end *end, struct reader *offer)
{
    struct path_provider *provider = paths_same_host(&agent->link->paths);
    struct path_config config = {
        .connection = &end->connection, .owner = &owner, .logger = &agent->runtime.logger};
    struct error error;
    provider->ops->open(provider, &config, offer, &end->path, &error);
}

static bool is_open(const struct end *end)
{
    struct error error;
    return end->path && !end->path->ops->status(end->path, &error);
}

static void take_sent(struct end *end)
{
    for (struct payload sent; end->path->ops->next_sent(end->path, &sent);)
        continue;
}

/* A channel closes at the first error. */
static bool hear(struct end *end, const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    struct error error;
    if (end->path)
        return !end->path->ops->read_control(end->path, &in, &error);
    open_end(end, &in);
    return end->path != NULL;
}

static bool relay(struct end *from, struct end *to, enum step step, struct reader *in)
{
    static uint8_t message[TCP_MAX_MESSAGE];
    struct writer out = writer_of(message, sizeof message);
    size_t position = step == CHANGE ? read_u8(in) : 0;
    uint8_t change = step == CHANGE ? read_u8(in) : 0;
    if (!from->path)
        return true;
    take_sent(from);
    if (!from->path->ops->write_control(from->path, &out) || step == DROP)
        return true;
    CHECK(out.size && !out.overrun);
    message[position % out.size] += change;
    return hear(to, message, out.size);
}

static void job_done(struct copy_job *job)
{
    placed += !job->error.status;
    running_jobs--;
}

static bool send_chunk(struct end *from, struct end *to, bool wide, struct reader *in)
{
    struct error error;
    struct copy_job job = {0};
    struct payload payload = {.layout = &job.layout};
    layout_init(&job.layout);
    if (wide) {
        plait_run run = {region, .length = 1 + read_u8(in)};
        run.stride = run.length + read_u8(in);
        run.count = 1 + read_u8(in);
        CHECK(!layout_add_run(&job.layout, &run, &error));
        payload = (struct payload){.job = &job, .wide_from = region->gpu};
    } else {
        layout_set_buffer(&job.layout, host_memory, 1 + 8 * read_u16(in));
    }
    payload.size = job.layout.bytes;
    from->connection.bytes_out++;
    bool sends = is_open(from) && is_open(to) && to->expected < MAX_PAYLOADS &&
                 from->path->ops->has_room(from->path);
    if (sends)
        from->path->ops->send(from->path, &payload);
    layout_destroy(&job.layout);
    if (!sends)
        return true;
    to->jobs[to->expected++] =
        (struct copy_job){.direction = TO_GPU, .bytes = payload.size, .done = job_done};
    const struct path_ops *ops = to->path->ops;
    return !(wide ? ops->expect_wide : ops->expect)(to->path, payload.size, &error);
}

static void receive_chunk(struct end *end)
{
    if (end->received == end->expected)
        return;
    enum arrival_kind kind = end->path->ops->arrival(end->path, region->gpu);
    if (kind == ARRIVAL_NONE)
        return;
    struct copy_job *job = &end->jobs[end->received];
    struct payload payload = {.size = job->bytes};
    struct error error;
    layout_init(&job->layout);
    if (kind == ARRIVAL_ON_GPU) {
        CHECK(!layout_add_run(&job->layout, &(plait_run){region, 0, job->bytes, 0, 1}, &error));
        payload.job = job;
    } else {
        layout_set_buffer(&job->layout, host_memory, job->bytes);
        payload.layout = &job->layout;
    }
    CHECK(end->path->ops->receive(end->path, &payload) == IO_DONE);
    end->held[end->received++] = payload.held;
    if (payload.held) {
        running_jobs++;
        gpu_submit(region->gpu, job);
    }
}

struct marker {
    struct copy_job job;
    atomic_bool reached;
};

static void marker_done(struct copy_job *job)
{
    container_of(job, struct marker, job)->reached = true;
}

/* Each direction's jobs end in order. */
static void settle(void)
{
    for (unsigned direction = 0; direction < DIRECTION_COUNT; direction++) {
        struct marker marker = {.job = {.direction = direction,
                                        .shared = true,
                                        .clears = true,
                                        .base = region->facts.address,
                                        .bytes = 1,
                                        .done = marker_done}};
        layout_init(&marker.job.layout);
        gpu_submit(region->gpu, &marker.job);
        while (!marker.reached)
            usleep(10);
    }
}

static bool take_step(struct reader *in)
{
    uint8_t code = read_u8(in);
    enum step step = code % (1 << STEP_BITS);
    struct end *end = &ends[code >> STEP_BITS & 1];
    struct end *other = &ends[end == ends];
    if (step == SEND || step == SEND_WIDE)
        return send_chunk(end, other, step == SEND_WIDE, in);
    if (step == PASS || step == CHANGE || step == DROP)
        return relay(end, other, step, in);
    if (step == MAKE_UP) {
        size_t size = read_u8(in);
        size = min_u64(size, in->left);
        return hear(end, read_view(in, size), size);
    }
    if (step == RECEIVE)
        receive_chunk(end);
    else
        settle();
    return true;
}

static void close_ends(void)
{
    for (struct end *end = ends; end < ends + COUNT_OF(ends); end++) {
        while (end->path && !end->path->ops->let_go(end->path))
            usleep(10);
        if (end->path)
            end->path->ops->free(end->path);
    }
    while (running_jobs)
        usleep(10);
    for (struct end *end = ends; end < ends + COUNT_OF(ends); end++) {
        for (unsigned i = 0; i < end->received; i++) {
            held_arrival_release(&end->held[i]);
            layout_destroy(&end->jobs[i].layout);
        }
        end->path = NULL;
        end->expected = end->received = 0;
    }
    /* A mapping that is left shows as libFuzzer's timeout. */
    settle();
    while (SIMGPU(simgpu_read_counters)().imported_bytes)
        usleep(10);
    settle();
}

void fuzz_one(const uint8_t *bytes, size_t size)
{
    placed = 0;
    open_end(&ends[0], NULL);
    struct reader in = reader_of(bytes, min_u64(size, KIB));
    while (in.left && take_step(&in))
        continue;
    close_ends();
    CHECK(region->gate.state == 0);
}

static void add_step(struct writer *out, enum step step, unsigned end)
{
    write_u8(out, step | end << STEP_BITS);
}

/* An offer that does not ask for direct makes the segments carry the payload. */
static void seed(bool direct, unsigned sender)
{
    uint8_t bytes[256];
    struct writer out = writer_of(bytes, sizeof bytes);
    add_step(&out, CHANGE, 0);
    write_bytes(&out, (uint8_t[]){1 + 2 * ID_SIZE + 8, direct ? 0 : UINT8_MAX}, 2);
    add_step(&out, PASS, 1);
    add_step(&out, PASS, 0);
    add_step(&out, SEND, sender);
    write_u16(&out, UINT16_MAX);
    add_step(&out, SEND_WIDE, sender);
    write_bytes(&out, (uint8_t[]){99, 28, 200}, 3);
    for (unsigned round = 0; round < 6; round++) {
        add_step(&out, PASS, sender);
        add_step(&out, RECEIVE, !sender);
        add_step(&out, SETTLE, 0);
        add_step(&out, PASS, !sender);
    }
    /* A seed that stopped getting through would leave the deepest code unfuzzed, unnoticed. */
    placed = 0;
    for (unsigned tries = 0; !placed && tries < FUZZ_SEED_TRIES; tries++)
        fuzz_one(bytes, out.size);
    CHECK(placed == 1);
    fuzz_seed(bytes, out.size);
}

void fuzz_make_seeds(void)
{
    for (unsigned sender = 0; sender < 2; sender++) {
        seed(false, sender);
        seed(true, sender);
    }
}
