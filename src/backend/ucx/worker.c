/* A worker's start and end, and the notifications that reach it. */
#include "backend/ucx/internal.h"

#include "backend/ucx/serdes.h"
#include "base/fork.h"

#include <signal.h>
#include <stdlib.h>

/* UCX has no way to refuse a message. */
static void deliver(struct runtime *runtime, const char *sender, const void *message, size_t size)
{
    struct notification *queued = NULL;
    struct error error;
    if (size > PLAIT_MAX_NOTIFICATION)
        fail(&error, PLAIT_ERR_LIMIT, "it is longer than %u bytes", PLAIT_MAX_NOTIFICATION);
    else
        inbox_reserve(&runtime->inboxes[0], sender, (uint32_t)size, &queued, &error);
    if (!queued) {
        log_line(&runtime->logger, PLAIT_LOG_ERROR, "dropped a notification from \"%s\": %s",
                 sender, error.text);
        return;
    }
    memcpy(queued->message, message, size);
    inbox_deliver(&runtime->inboxes[0], queued);
    inbox_announce(&runtime->inboxes[0]);
}

static ucx_status take_notification(void *argument, const void *header, size_t header_size,
                                    void *data, size_t size, const struct ucx_arrival *arrival)
{
    (void)header, (void)header_size;
    struct ucx_worker *worker = argument;
    char sender[PLAIT_MAX_NAME + 1];
    struct reader message;
    worker->notified_ns = worker->now_ns;
    worker->streak = 0; /* callers will be waiting for notifications, which takes the thread */
    if (arrival->recv_attr & UCX_CAME_BY_RENDEZVOUS ||
        !notification_read(reader_of(data, size), sender, &message))
        log_line(&worker->base.runtime->logger, PLAIT_LOG_WARN,
                 "dropped %zu bytes from UCX that are not a notification", size);
    else
        deliver(worker->base.runtime, sender, message.at, message.left);
    return UCX_OK;
}

static plait_status copy_address(struct ucx_worker *worker, struct error *error)
{
    struct ucx_worker_attr about = {.field_mask = UCX_QUERY_ADDRESS};
    if (ucx_check(error, ucx.worker_query(worker->handle, &about), "tell its address"))
        return error->status;
    void *copy = malloc(about.address_length);
    if (copy)
        worker->address = (struct opaque){memcpy(copy, about.address, about.address_length),
                                          about.address_length};
    ucx.address_release(worker->handle, about.address);
    return copy ? PLAIT_OK : fail_no_memory(error);
}

static plait_status receive_with(struct ucx_worker *worker, unsigned id, ucx_handler_fn *take,
                                 struct error *error)
{
    struct ucx_handler_params handler = {.field_mask = UCX_HANDLER_ID | UCX_HANDLER_FLAGS |
                                                       UCX_HANDLER_CALLBACK | UCX_HANDLER_ARGUMENT,
                                         .id = id,
                                         .flags = UCX_WHOLE_MESSAGE,
                                         .cb = take,
                                         .arg = worker};
    return ucx_check(error, ucx.set_handler(worker->handle, &handler), "receive messages");
}

static plait_status open_ucx(struct ucx_worker *worker, bool loopback, struct error *error)
{
    struct ucx_worker_params params = {UCX_WORKER_THREAD_MODE, UCX_THREAD_SERIALIZED};
    if (ucx_context_open(&worker->base.runtime->settings, loopback, &worker->context, error) ||
        ucx_check(error, ucx.worker_create(worker->context, &params, &worker->handle),
                  "create a worker") ||
        receive_with(worker, NOTIFICATION_ID, take_notification, error) ||
        receive_with(worker, QUESTION_ID, identity_take_question, error) ||
        receive_with(worker, ANSWER_ID, identity_take_answer, error) ||
        ucx_check(error, ucx.worker_fd(worker->handle, &worker->event_fd), "wait for events"))
        return error->status;
    return copy_address(worker, error);
}

/* UCX starts a thread, which inherits this one's mask and must not get the application's signals.
 */
static plait_status open_ucx_without_signals(struct ucx_worker *worker, bool loopback,
                                             struct error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    worker_lock(worker);
    plait_status status = open_ucx(worker, loopback, error);
    worker_unlock(worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

plait_status ucx_worker_start(struct runtime *runtime, const struct address *address,
                              struct backend **backend, struct error *error)
{
    struct ucx_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return fail_no_memory(error);
    worker->base = (struct backend){&ucx_backend_ops, runtime};
    *backend = &worker->base;
    lock_init(&worker->lock, RANK_WORKER);
    lock_init(&worker->arrivals_lock, RANK_QUEUE);
    list_init(&worker->arrivals);
    list_init(&worker->mapped);
    list_init(&worker->endpoints);
    list_init(&worker->busy);
    list_init(&worker->due);
    if (wakeup_open(&worker->wake_fd, error) ||
        open_ucx_without_signals(worker, address_is_loopback(address), error) ||
        thread_start(&worker->thread, "plait-ucx", worker_thread, worker, error))
        return error->status;
    worker->started = true;
    return PLAIT_OK;
}

void ucx_worker_stop(struct backend *backend)
{
    struct ucx_worker *worker = worker_of(backend);
    worker_lock(worker);
    worker->stopping = true;
    worker_unlock(worker);
    worker_tell(worker, NEWS_TO_REVIEW);
    if (worker->started)
        pthread_join(worker->thread, NULL);
    worker_lock(worker);
    if (worker->handle)
        ucx.worker_destroy(worker->handle);
    list_for_each (region, &worker->mapped, plait_region, backend_member)
        worker_unmap(worker, region);
    if (worker->context)
        ucx_context_close(worker->context);
    worker->handle = worker->context = NULL;
    worker_unlock(worker);
}

void ucx_worker_free(struct backend *backend)
{
    struct ucx_worker *worker = worker_of(backend);
    descriptor_close(&worker->wake_fd);
    free((void *)worker->address.bytes);
    free(worker);
}
