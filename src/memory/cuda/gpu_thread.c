/* The thread that feeds one GPU and polls it, only while work is outstanding. */
#include "memory/cuda/device.h"

#include <sched.h>
#include <sys/prctl.h>

/* Somebody waits for an urgent job, so the thread polls without pause for a while. Bulk data is
 * staged far enough ahead for naps, which leave the core to the sockets. */
#define SPIN_NS (200 * MICROSECOND)
#define NAP_NS (100 * MICROSECOND)

void gpu_ring_locked(struct gpu *gpu, bool urgent)
{
    if (gpu->rest == GPU_ASLEEP || (gpu->rest == GPU_NAPPING && urgent)) {
        gpu->rest = GPU_AWAKE;
        atomic_fetch_add(&gpu->doorbell, 1);
        futex_wake_all(&gpu->doorbell);
    }
}

void gpu_submit(struct gpu *gpu, struct copy_job *job)
{
    job->error.status = PLAIT_OK;
    pthread_mutex_lock(&gpu->lock);
    list_append(&gpu->new_jobs, &job->queued);
    gpu_ring_locked(gpu, !job->more_follows);
    pthread_mutex_unlock(&gpu->lock);
}

struct work {
    struct list jobs, waits;
    uint64_t spin_until_ns;
};

/* A few at a time, so that the first chunks of a transfer start before the last are expanded. */
static bool accept_jobs(struct gpu *gpu, struct work *work, uint64_t now_ns)
{
    enum {
        MOST_SPANS = 16384
    };
    bool any = !list_empty(&work->jobs);
    for (uint32_t spans = 0; spans < MOST_SPANS && !list_empty(&work->jobs);) {
        struct copy_job *job = list_pop(&work->jobs, struct copy_job, queued);
        if (!job->more_follows)
            work->spin_until_ns = now_ns + SPIN_NS;
        if (job->pieces &&
            layout_add_pieces(&job->layout, job->pieces, job->position, job->bytes, &job->error)) {
            job_end(job);
            continue;
        }
        spans += job->layout.span_count;
        if (job->base)
            placer_accept(&gpu->placers[job->direction], job);
        else
            copier_accept(&gpu->copiers[job->direction], job, now_ns);
    }
    return any;
}

static bool advance(struct gpu *gpu, struct work *work, bool *idle)
{
    uint64_t now_ns = clock_now_ns();
    bool progressed = stream_waits_poll(gpu, &work->waits);
    *idle = list_empty(&work->waits);
    if (!atomic_load(&gpu->has_staging))
        return progressed;
    progressed |= accept_jobs(gpu, work, now_ns);
    for (unsigned direction = 0; direction < DIRECTION_COUNT; direction++) {
        progressed |= copier_advance(&gpu->copiers[direction], now_ns);
        *idle &= copier_idle(&gpu->copiers[direction]);
        if (gpu->twins) {
            progressed |= placer_advance(&gpu->placers[direction]);
            *idle &= placer_idle(&gpu->placers[direction]);
        }
    }
    return progressed;
}

static void rest_locked(struct gpu *gpu, const struct work *work, bool idle)
{
    uint64_t now_ns = clock_now_ns();
    unsigned doorbell = atomic_load(&gpu->doorbell);
    bool spinning = now_ns < work->spin_until_ns;
    if (!spinning)
        gpu->rest = idle ? GPU_ASLEEP : GPU_NAPPING;
    pthread_mutex_unlock(&gpu->lock);
    if (spinning)
        sched_yield();
    else
        futex_wait(&gpu->doorbell, doorbell, idle ? NEVER : now_ns + NAP_NS);
    pthread_mutex_lock(&gpu->lock);
    gpu->rest = GPU_AWAKE;
}

void *gpu_thread(void *argument)
{
    struct gpu *gpu = argument;
    struct work work = {0};
    list_init(&work.jobs);
    list_init(&work.waits);
    prctl(PR_SET_TIMERSLACK, (unsigned long)MICROSECOND);
    int mode = 0;
    struct error ignored; /* without a context every job fails, and says why */
    bool entered = gpu_enter(gpu->context, &mode, &ignored) == PLAIT_OK;

    pthread_mutex_lock(&gpu->lock);
    for (;;) {
        list_move_all(&work.jobs, &gpu->new_jobs);
        list_move_all(&work.waits, &gpu->new_waits);
        pthread_mutex_unlock(&gpu->lock);
        bool idle = true;
        bool progressed = advance(gpu, &work, &idle);
        pthread_mutex_lock(&gpu->lock);
        if (progressed || !list_empty(&gpu->new_jobs) || !list_empty(&gpu->new_waits))
            continue;
        if (idle && gpu->stopping)
            break;
        rest_locked(gpu, &work, idle);
    }
    pthread_mutex_unlock(&gpu->lock);
    if (entered)
        gpu_leave(mode);
    return NULL;
}
