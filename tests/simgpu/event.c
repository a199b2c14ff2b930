/* Events: marks in a stream that other threads can poll or wait for. */
#include "internal.h"

#include <pthread.h>

struct CUevent_st {
    CUcontext context;
    unsigned references;    /* the handle, and each record still queued */
    uint64_t latest_record; /* only this one can complete the event */
    CUresult result;
};

struct record {
    CUevent event;
    uint64_t number;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t completed = PTHREAD_COND_INITIALIZER;

static void drop_reference(CUevent event)
{
    pthread_mutex_lock(&lock);
    bool last = --event->references == 0;
    pthread_mutex_unlock(&lock);
    if (last)
        free(event);
}

static CUresult check_event(CUevent event)
{
    TRY(check_initialized());
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    return event->context->retains > 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    struct CUevent_st created = {.references = 1};
    TRY(current_context(&created.context));
    *event = duplicate(&created, sizeof created);
    COUNT(events_created, 1);
    COUNT(events_open, 1);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    TRY(check_event(event));
    drop_reference(event);
    COUNT(events_open, -1);
    return CUDA_SUCCESS;
}

static void run_record(const void *arguments, CUresult stream_error)
{
    const struct record *record = arguments;
    pthread_mutex_lock(&lock);
    if (record->number == record->event->latest_record) {
        record->event->result = stream_error;
        pthread_cond_broadcast(&completed);
    }
    pthread_mutex_unlock(&lock);
    drop_reference(record->event);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    CUcontext context;
    TRY(check_event(event));
    TRY(cuStreamGetCtx(stream, &context));
    if (context != event->context)
        return CUDA_ERROR_INVALID_HANDLE;
    pthread_mutex_lock(&lock);
    struct record record = {event, ++event->latest_record};
    event->references++;
    event->result = CUDA_ERROR_NOT_READY;
    pthread_mutex_unlock(&lock);
    return stream_submit(stream, WORK_EVENT, run_record, &record, sizeof record);
}

static CUresult event_result(CUevent event, bool wait)
{
    TRY(check_event(event));
    pthread_mutex_lock(&lock);
    while (wait && event->result == CUDA_ERROR_NOT_READY)
        pthread_cond_wait(&completed, &lock);
    CUresult result = event->result;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuEventQuery(CUevent event)
{
    return event_result(event, false);
}

CUresult cuEventSynchronize(CUevent event)
{
    return event_result(event, true);
}
