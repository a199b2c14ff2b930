#include "memory/cuda/copier.h"

#include "memory/cuda/copies.h"

enum {
    SMALL_JOB_BYTES = 64 * KIB,
    /* A copy costs microseconds of CPU, so only this many for each job beat a launch. */
    MAX_COPIES_LARGE = 4,
    MAX_COPIES_SMALL = 16,
    /* Bounds what a small copy can wait behind. */
    MAX_PLAIN_RUNNING_BYTES = 8 * MIB,
    BYTES_PER_EVENT = 2 * MIB,
    /* Each launch interrupts the application's kernels, so bulk data waits for company. */
    WORTH_A_LAUNCH_BYTES = 8 * MIB,
    MAX_BATCH_BYTES = 56 * MIB,
    BUFFER_ALIGNMENT = 256,
};
#define MAX_BATCH_WAIT_NS (800 * MICROSECOND)

#define SWEEP_NS (10 * MILLISECOND)

_Static_assert(MAX_BATCH_BYTES / BYTES_PER_EVENT < LANE_EVENTS, "a batch must find its events");

plait_status copier_open(struct copier *copier, enum direction direction, cuda_function kernel,
                         struct copy_task *pinned_tasks, size_t staging_bytes, struct error *error)
{
    *copier = (struct copier){.direction = direction,
                              .scattered_due_ns = NEVER,
                              .kernel = kernel,
                              .tasks = pinned_tasks,
                              .buffer_bytes = min_u64(staging_bytes, MAX_BATCH_BYTES)};
    list_init(&copier->small_jobs);
    list_init(&copier->large_jobs);
    list_init(&copier->scattered_jobs);
    if (lane_open(&copier->plain, error) || lane_open(&copier->scattered, error))
        return error->status;
    if (!kernel)
        return PLAIT_OK;
    cuda_result result =
        cuda.allocate(&copier->device_tasks, TASK_TABLE_BYTES + copier->buffer_bytes);
    copier->device_buffer = copier->device_tasks + TASK_TABLE_BYTES;
    return cuda_check(error, result, "allocate GPU memory for staging (see PLAIT_STAGING)");
}

void copier_close(struct copier *copier)
{
    lane_close(&copier->plain);
    lane_close(&copier->scattered);
    if (copier->device_tasks)
        cuda.free(copier->device_tasks);
    copier->device_tasks = 0;
}

bool copier_idle(const struct copier *copier)
{
    return list_empty(&copier->small_jobs) && list_empty(&copier->large_jobs) &&
           list_empty(&copier->scattered_jobs) && list_empty(&copier->plain.running) &&
           list_empty(&copier->scattered.running);
}

void copier_accept(struct copier *copier, struct copy_job *job, uint64_t now_ns)
{
    bool small = job->bytes <= SMALL_JOB_BYTES;
    if (job->layout.piece_count <= (small ? MAX_COPIES_SMALL : MAX_COPIES_LARGE)) {
        job->path = PLAIT_PATH_COPY_ENGINE;
        list_append(small ? &copier->small_jobs : &copier->large_jobs, &job->queued);
        return;
    }
    job->path = copier->kernel ? PLAIT_PATH_KERNEL : PLAIT_PATH_PLAIN_COPIES;
    list_append(&copier->scattered_jobs, &job->queued);
    copier->scattered_bytes += job->bytes;
    bool may_wait = job->more_follows && copier->scattered_bytes < WORTH_A_LAUNCH_BYTES;
    copier->scattered_due_ns =
        min_u64(copier->scattered_due_ns, may_wait ? now_ns + MAX_BATCH_WAIT_NS : now_ns);
}

static void add_each_piece(struct copies *copies, struct copy_job *job)
{
    const uint8_t *host = slot_bytes(&job->slot);
    for (uint32_t i = 0; i < job->layout.span_count; i++) {
        const struct span *span = &job->layout.spans[i];
        for (uint32_t piece = 0; piece < span->count; piece++, host += span->length)
            copies_add(copies, host, span->address + piece * span->stride, span->length,
                       &job->error);
    }
}

/* Starts jobs from the front of `jobs` under one event. A job that fails to start still waits for
 * it, since some of its copies may be running. */
static bool start_copies(struct copier *copier, struct lane *lane, struct list *jobs)
{
    if (list_empty(jobs) || lane->events_in_use == LANE_EVENTS)
        return false;
    struct copies copies;
    copies_begin(&copies, copier->direction, lane->stream);
    struct copy_job *last = NULL;
    for (uint64_t bytes = 0; bytes < BYTES_PER_EVENT && !list_empty(jobs);) {
        struct copy_job *job = list_pop(jobs, struct copy_job, queued);
        if (!lane_admit(lane, job))
            continue;
        add_each_piece(&copies, job);
        bytes += job->bytes;
        last = job;
    }
    copies_start(&copies);
    if (last)
        lane_mark(lane, last);
    return true;
}

static struct copy_task *add_tasks(struct copy_task *task, const struct span *span, uint64_t packed)
{
    uint32_t pieces_per_task = (uint32_t)max_u64(COPY_TASK_MAX_BYTES / span->length, 1);
    for (uint32_t piece = 0; piece < span->count; piece += pieces_per_task) {
        uint32_t count = (uint32_t)min_u64(pieces_per_task, span->count - piece);
        for (uint32_t done = 0; done < span->length; done += COPY_TASK_MAX_BYTES)
            *task++ = (struct copy_task){
                .scattered = span->address + piece * span->stride + done,
                .packed = packed + (uint64_t)piece * span->length + done,
                .stride = span->stride,
                .length = (uint32_t)min_u64(span->length - done, COPY_TASK_MAX_BYTES),
                .count = count};
    }
    return task;
}

static size_t room_for(const struct copy_job *job)
{
    return divide_up(job->bytes, BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT;
}

/* Admits as many jobs as the buffer and the task table hold, and returns the number of tasks. */
static uint32_t plan_batch(struct copier *copier)
{
    struct copy_task *task = copier->tasks;
    size_t used = 0;
    list_for_each (job, &copier->scattered_jobs, struct copy_job, queued) {
        /* Apart from a span's last, its tasks are half full on average. */
        size_t most_tasks = job->layout.span_count + 2 * job->bytes / COPY_TASK_MAX_BYTES + 1;
        if (used + room_for(job) > copier->buffer_bytes ||
            most_tasks > (size_t)(copier->tasks + MAX_BATCH_TASKS - task))
            break;
        list_remove(&job->queued);
        if (!lane_admit(&copier->scattered, job))
            continue;
        uint64_t packed = copier->device_buffer + used;
        for (uint32_t i = 0; i < job->layout.span_count; i++) {
            const struct span *span = &job->layout.spans[i];
            task = add_tasks(task, span, packed);
            packed += (uint64_t)span->length * span->count;
        }
        used += room_for(job);
    }
    return (uint32_t)(task - copier->tasks);
}

cuda_result launch_copy_kernel(cuda_function kernel, cuda_stream stream, uint64_t device_tasks,
                               uint32_t task_count, bool gather)
{
    uint32_t gather_word = gather;
    void *arguments[] = {&device_tasks, &task_count, &gather_word};
    unsigned blocks = (unsigned)max_u64(divide_up(task_count, COPY_TASKS_PER_BLOCK), 1);
    return cuda.launch(kernel, blocks, 1, 1, COPY_BLOCK_THREADS, 1, 1, 0, stream, arguments, NULL);
}

/* Between the slots and the buffer. Gathered chunks are marked on the way, so that the first can be
 * sent while the last are still copied. */
static cuda_result copy_batch(struct copier *copier)
{
    struct lane *lane = &copier->scattered;
    size_t used = 0;
    size_t marked = 0;
    struct copies copies;
    copies_begin(&copies, copier->direction, lane->stream);
    list_for_each (job, &lane->running, struct copy_job, queued) {
        copies_add(&copies, slot_bytes(&job->slot), copier->device_buffer + used, job->bytes,
                   &job->error);
        used += room_for(job);
        if (copier->direction == FROM_GPU && used - marked >= BYTES_PER_EVENT) {
            marked = used;
            if (copies_start(&copies))
                break;
            lane_mark(lane, job);
            if (list_empty(&lane->running))
                break; /* the event failed, and with it the batch */
        }
    }
    return copies_start(&copies);
}

/* One batch runs at a time. A kernel waits for the application's current one to end, so a second
 * batch would only wait for the next; what gathers meanwhile goes in one larger launch instead. */
static void start_batch(struct copier *copier)
{
    struct lane *lane = &copier->scattered;
    uint32_t task_count = plan_batch(copier);
    if (!task_count)
        return;
    bool gather = copier->direction == FROM_GPU;
    cuda_result result = cuda.copy_to_device(copier->device_tasks, copier->tasks,
                                             task_count * sizeof *copier->tasks, lane->stream);
    if (!result && !gather)
        result = copy_batch(copier);
    if (!result)
        result = launch_copy_kernel(copier->kernel, lane->stream, copier->device_tasks, task_count,
                                    gather);
    if (!result && gather)
        result = copy_batch(copier);
    struct copy_job *last = list_last(&lane->running, struct copy_job, queued);
    if (result)
        lane_fail(lane, result, "start a staging copy");
    else if (last && !last->event)
        lane_mark(lane, last);
}

static bool start_scattered(struct copier *copier, uint64_t now_ns)
{
    if (now_ns < copier->scattered_due_ns || !list_empty(&copier->scattered.running))
        return false;
    if (copier->kernel)
        start_batch(copier);
    else
        start_copies(copier, &copier->scattered, &copier->scattered_jobs);
    if (list_empty(&copier->scattered_jobs)) {
        copier->scattered_bytes = 0;
        copier->scattered_due_ns = NEVER;
    }
    return true;
}

/* A stopped transfer must not wait for its turn behind work that the GPU is slow to finish. */
static void sweep(struct copier *copier, uint64_t now_ns)
{
    struct list *queues[] = {&copier->small_jobs, &copier->large_jobs, &copier->scattered_jobs};
    copier->next_sweep_ns = now_ns + SWEEP_NS;
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        list_for_each (job, queues[i], struct copy_job, queued)
            job_end_if_abandoned(job);
}

bool copier_advance(struct copier *copier, uint64_t now_ns)
{
    if (now_ns >= copier->next_sweep_ns)
        sweep(copier, now_ns);
    bool progressed = start_copies(copier, &copier->plain, &copier->small_jobs);
    if (copier->plain.running_bytes < MAX_PLAIN_RUNNING_BYTES)
        progressed |= start_copies(copier, &copier->plain, &copier->large_jobs);
    progressed |= lane_poll(&copier->plain);
    progressed |= lane_poll(&copier->scattered);
    return start_scattered(copier, now_ns) || progressed;
}
