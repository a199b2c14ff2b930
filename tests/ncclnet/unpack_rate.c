/* How fast finished receives are checked and placed, by the code that a channel runs: four threads
 * each keep 16 receives of shuffled 4 KiB fragments with the GPU. It prints GB/s.
 *
 *   ncclnet_unpack_rate kernel|copies MISALIGNMENT SECONDS */
#include "channel/ncclnet/unpack.h"
#include "memory/cuda/device.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHANNELS = 4,
    FRAGMENT_BYTES = 4 * KIB,
    FRAGMENTS = SLOT_BYTES / FRAGMENT_BYTES,
    /* Together far more than the GPU's cache. */
    MESSAGES = 96,
    PAGES = CHANNELS * MESSAGES * FRAGMENTS,
};
#define BYTES ((size_t)PAGES * FRAGMENT_BYTES)

struct receive {
    struct copy_job job;
    struct fragment fragments[MAX_FRAGMENTS];
    atomic_bool busy;
};

struct channel {
    pthread_t thread;
    unsigned first_message;
    uint64_t count;
    struct unpack_lists lists;
    struct receive window[UNPACK_DEPTH];
};

static struct gpu *gpu;
static plait_region *destination;
static uint64_t bounce, end_ns;
static unsigned misalignment;
/* What the NIC would list for each message. */
static struct fragment listed[CHANNELS * MESSAGES][FRAGMENTS];

static void must(plait_status status, const struct error *error)
{
    if (status) {
        fprintf(stderr, "%s\n", error->text);
        _Exit(1);
    }
}

static void must_cuda(cuda_result result)
{
    struct error error;
    must(cuda_check(&error, result, "use the GPU"), &error);
}

static void placed(struct copy_job *job)
{
    must(job->error.status, &job->error);
    container_of(job, struct receive, job)->busy = false;
}

static void await(const struct receive *receive)
{
    while (receive->busy)
        sched_yield();
}

static void *run_channel(void *argument)
{
    struct channel *channel = argument;
    struct unpack_queue queue = {&channel->lists, bounce, BYTES + FRAGMENT_BYTES};
    struct error error;
    for (; channel->count < MESSAGES || clock_now_ns() < end_ns; channel->count++) {
        size_t slot = channel->count % UNPACK_DEPTH;
        size_t message = channel->first_message + channel->count % MESSAGES;
        struct receive *receive = &channel->window[slot];
        struct copy_job *job = &receive->job;
        await(receive);
        memcpy(channel->lists.fragments[slot], listed[message], sizeof *listed);
        channel->lists.counts[slot] = FRAGMENTS;

        if (channel->count >= UNPACK_DEPTH)
            layout_destroy(&job->layout);
        *job = (struct copy_job){.direction = TO_GPU,
                                 .bytes = SLOT_BYTES,
                                 .base = bounce,
                                 .fragments = receive->fragments,
                                 .done = placed};
        layout_init(&job->layout);
        plait_run run = {destination, message * SLOT_BYTES, SLOT_BYTES, 0, 1};
        must(layout_add_run(&job->layout, &run, &error), &error);
        must(unpack_queue_read(&queue, channel->count, SLOT_BYTES, receive->fragments,
                               &job->fragment_count, &error),
             &error);
        receive->busy = true;
        gpu_submit(gpu, job);
    }
    for (size_t slot = 0; slot < UNPACK_DEPTH; slot++)
        await(&channel->window[slot]);
    return NULL;
}

/* Multiplying by a prime permutes both the pages and the order of each list. */
static void scatter_pages(uint32_t *image)
{
    for (uint64_t page = 0; page < PAGES; page++) {
        uint32_t offset = (uint32_t)(page * 7919 % PAGES) * FRAGMENT_BYTES + misalignment;
        listed[page / FRAGMENTS][page * 37 % FRAGMENTS] =
            (struct fragment){offset, FRAGMENT_BYTES, page % FRAGMENTS * FRAGMENT_BYTES};
        uint32_t words[FRAGMENT_BYTES / sizeof(uint32_t)];
        for (size_t i = 0; i < COUNT_OF(words); i++)
            words[i] = (uint32_t)(page * COUNT_OF(words) + i);
        memcpy((char *)image + offset, words, sizeof words);
    }
}

static double measure(double seconds)
{
    struct channel *channels = calloc(CHANNELS, sizeof *channels);
    uint64_t start_ns = clock_now_ns();
    uint64_t count = 0;
    end_ns = start_ns + (uint64_t)(seconds * SECOND);
    for (unsigned i = 0; i < CHANNELS; i++) {
        channels[i].first_message = i * MESSAGES;
        pthread_create(&channels[i].thread, NULL, run_channel, &channels[i]);
    }
    for (unsigned i = 0; i < CHANNELS; i++) {
        pthread_join(channels[i].thread, NULL);
        count += channels[i].count;
    }
    double rate = (double)(count * SLOT_BYTES) / (double)(clock_now_ns() - start_ns);
    free(channels);
    return rate;
}

int main(int argc, char **argv)
{
    struct error error;
    if (argc != 4)
        must(fail(&error, PLAIT_ERR_INVALID, "usage: kernel|copies MISALIGNMENT SECONDS"), &error);
    misalignment = strtoul(argv[2], NULL, 10) % FRAGMENT_BYTES;
    static struct gpus gpus;
    static struct logger logger = {.name = "unpack", .level = PLAIT_LOG_WARN};
    gpus_init(&gpus, (uint64_t)16 * MIB, &logger);
    gpus.wants_direct = true;
    gpus.direct_by_copies = strcmp(argv[1], "copies") == 0;
    must(cuda_load(&error), &error);
    must(gpus_find(&gpus, 0, &gpu, &error), &error);
    must(gpu_enter(gpu->context, &(int){0}, &error), &error);
    must(gpus_add_staging(&gpus, gpu, &error), &error);

    struct region_facts facts = {.size = BYTES, .name = ""};
    uint32_t *image = aligned_alloc(FRAGMENT_BYTES, BYTES + FRAGMENT_BYTES);
    cuda_stream stream = NULL;
    scatter_pages(image);
    must_cuda(cuda.stream_create(&stream, CUDA_STREAM_NON_BLOCKING, 0));
    must_cuda(cuda.pin(image, BYTES + FRAGMENT_BYTES, 0));
    must_cuda(cuda.allocate(&bounce, BYTES + FRAGMENT_BYTES));
    must_cuda(cuda.allocate(&facts.address, BYTES));
    must_cuda(cuda.copy_to_device(bounce, image, BYTES + FRAGMENT_BYTES, stream));
    must_cuda(cuda.stream_synchronize(stream));
    destination = region_new(&facts, (struct region_owner){0});

    double rate = measure(strtod(argv[3], NULL));
    must_cuda(cuda.copy_to_host(image, facts.address, BYTES, stream));
    must_cuda(cuda.stream_synchronize(stream));
    for (size_t i = 0; i < BYTES / sizeof *image; i++)
        if (image[i] != i)
            must(fail(&error, PLAIT_ERR_DEVICE, "word %zu is wrong", i), &error);
    printf("%.2f\n", rate);
    gpus_close(&gpus);
    return 0;
}
