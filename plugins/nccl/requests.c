#include "requests.h"

#include "comm.h"
#include "devices.h"
#include "log.h"

static const char *action_of(const struct comm *comm)
{
    return comm->sends ? "send" : "receive";
}

static nccl_result post_locked(struct comm *comm, void *data, size_t size, void *memory,
                               void **posted)
{
    if (!comm->stream)
        return refuse(NCCL_INVALID_USAGE, "cannot %s: memory was deregistered while in use",
                      action_of(comm));
    struct request *request = comm->requests;
    while (request->transfer)
        if (++request == comm->requests + NCCL_MAX_REQUESTS)
            return NCCL_SUCCESS;

    plait_status status = comm->sends ? plait_send(comm->stream, data, size, &request->transfer)
                                      : plait_receive(comm->stream, data, size, &request->transfer);
    if (status)
        return report(status, action_of(comm));
    request->comm = comm;
    request->memory = memory;
    *posted = request;
    return NCCL_SUCCESS;
}

static nccl_result post(struct comm *comm, void *data, size_t size, void *memory, void **request)
{
    *request = NULL; /* NCCL may have put a flag here */
    pthread_mutex_lock(&comm->lock);
    nccl_result result = post_locked(comm, data, size, memory, request);
    pthread_mutex_unlock(&comm->lock);
    return result;
}

nccl_result request_send(void *sender, void *data, size_t size, void *memory, void **request)
{
    if (size > MAX_MESSAGE_BYTES)
        return refuse(NCCL_INVALID_ARGUMENT, "cannot send %zu bytes at once; the limit is %zu",
                      size, MAX_MESSAGE_BYTES);
    return post(sender, data, size, memory, request);
}

nccl_result request_receive(void *receiver, void *data, size_t room, void *memory, void **request)
{
    return post(receiver, data, room, memory, request);
}

nccl_result request_test(void *object, int *done, int *size)
{
    struct request *request = object;
    plait_transfer *transfer = request->transfer;
    plait_status status = plait_transfer_wait(transfer, 0);
    *done = status == PLAIT_OK;
    if (status == PLAIT_PENDING)
        return NCCL_SUCCESS;
    if (status)
        return report(status, action_of(request->comm));

    if (size) {
        plait_transfer_info info = PLAIT_INIT(plait_transfer_info);
        plait_transfer_describe(transfer, &info);
        *size = (int)info.bytes;
    }
    pthread_mutex_lock(&request->comm->lock);
    request->transfer = NULL;
    pthread_mutex_unlock(&request->comm->lock);
    plait_transfer_release(transfer);
    return NCCL_SUCCESS;
}

nccl_result memory_register(void *object, void *data, size_t size, int kind, void **memory)
{
    (void)data;
    (void)size;
    struct comm *comm = object;
    if (kind != NCCL_POINTER_HOST)
        return refuse(NCCL_INVALID_ARGUMENT, "only host memory can be registered, not kind %d",
                      kind);
    /* Streams need no registration. The number only tells which requests use which memory. */
    pthread_mutex_lock(&comm->lock);
    *memory = (void *)++comm->registrations;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}

static bool is_in_use(const struct comm *comm, const void *memory)
{
    for (const struct request *at = comm->requests; at < comm->requests + NCCL_MAX_REQUESTS; at++)
        if (at->transfer && at->memory == memory &&
            plait_transfer_wait(at->transfer, 0) == PLAIT_PENDING)
            return true;
    return false;
}

/* An aborted communicator deregisters its buffers, frees them, and only then closes the comm. */
nccl_result memory_deregister(void *object, void *memory)
{
    struct comm *comm = object;
    pthread_mutex_lock(&comm->lock);
    if (is_in_use(comm, memory)) {
        plait_stream_close(comm->stream);
        comm->stream = NULL;
    }
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}
