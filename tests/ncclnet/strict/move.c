/* Registrations and requests. On the socket a message is its size and its bytes. */
#include "internal.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEADER = sizeof(uint32_t),
    REFUSE_EVERY = 7,
};

static struct comm *enter(struct comm *comm)
{
    REQUIRE(!atomic_exchange(&comm->in_use, true), "two threads use one comm");
    return comm;
}

static int leave(struct comm *comm, int result)
{
    comm->in_use = false;
    return result;
}

int strict_register(void *opaque, void *data, size_t size, int kind, void **made)
{
    struct comm *comm = enter(opaque);
    REQUIRE(size && size <= INT_MAX, "a registration of nothing, or of 2 GiB");
    REQUIRE(kind == HOST || (kind == CUDA && comm->gpu), "memory that this comm cannot use");
    if (kind == CUDA) {
        REQUIRE((uintptr_t)data % 4096 == 0, "GPU memory that is not aligned to a page");
        gpu_require_current(comm->gpu);
    }
    struct registration *registration = malloc(sizeof *registration);
    *registration = (struct registration){comm, data, size, kind};
    *made = registration;
    comm->registrations++;
    strict_state.registrations++;
    return leave(comm, SUCCESS);
}

int strict_deregister(void *opaque, void *registration)
{
    struct comm *comm = enter(opaque);
    REQUIRE(((struct registration *)registration)->comm == comm, "another comm's registration");
    for (uint64_t i = comm->done; i < comm->posted; i++)
        if (comm->pool[i % POOL].registration == registration)
            comm->pool[i % POOL].registration = NULL;
    free(registration);
    comm->registrations--;
    strict_state.registrations--;
    return leave(comm, SUCCESS);
}

int strict_post(void *opaque, bool send, void *data, size_t size, void *handle, void **request)
{
    struct comm *comm = enter(opaque);
    struct registration *registration = handle;
    REQUIRE(comm->sends == send, "a comm was used in the wrong direction");
    REQUIRE(comm->posted - comm->freed < POOL, "a 17th request");
    REQUIRE(size <= CHUNK, "a message of more than one chunk");
    REQUIRE(registration && registration->comm == comm && (char *)data >= registration->start &&
                (char *)data + size <= registration->start + registration->size,
            "a buffer outside its registration");
    REQUIRE(send || !comm->gpu || registration->kind == CUDA,
            "a host receive on a flow that is steered to a GPU");
    *request = NULL;
    if (++comm->calls % REFUSE_EVERY == 1)
        return leave(comm, SUCCESS);
    struct request *made = &comm->pool[comm->posted++ % POOL];
    *made = (struct request){comm, data, registration, (uint32_t)size, (uint32_t)size, 0};
    *request = made;
    strict_state.sends_open += send;
    atomic_long *most = send ? &strict_state.most_sends : &strict_state.most_receives;
    if ((long)(comm->posted - comm->freed) > *most)
        *most = (long)(comm->posted - comm->freed);
    return leave(comm, SUCCESS);
}

/* False if the socket has nothing more for now. */
static bool move_some(struct comm *comm, struct request *request)
{
    REQUIRE(request->registration, "memory was deregistered under a request");
    bool on_gpu = request->registration->kind == CUDA;
    char *data = on_gpu ? gpu_staging(comm->gpu) : request->data;
    if (comm->sends && on_gpu && !request->moved)
        gpu_fetch(comm->gpu, request->data, request->size);
    bool in_header = request->moved < HEADER;
    char *at =
        in_header ? (char *)&request->header + request->moved : data + request->moved - HEADER;
    size_t left = (in_header ? HEADER : HEADER + request->header) - request->moved;
    ssize_t moved = comm->sends
                        ? send(comm->fd, at, left, MSG_NOSIGNAL | (in_header ? MSG_MORE : 0))
                        : recv(comm->fd, at, left, 0);
    if (moved <= 0) {
        comm->broken = !moved || errno != EAGAIN;
        return false;
    }
    request->moved += (size_t)moved;
    REQUIRE(request->moved < HEADER || request->header <= request->size,
            "a send larger than its receive");
    if (!comm->sends && strict_state.fault == RECEIVES_WARN)
        WARN("requested receive on host mem buffer");
    return true;
}

static void finish_moving(struct comm *comm, struct request *request)
{
    bool on_gpu = request->registration->kind == CUDA;
    if (comm->sends)
        *(on_gpu ? &strict_state.gpu_bytes_sent : &strict_state.host_bytes_sent) += request->size;
    else if (on_gpu)
        gpu_deliver(comm->gpu, comm->moved, request->header);
    else if (fault_strikes(DELIVERS_MORE))
        memset(request->data + request->size, 0xee, 64);
    comm->moved++;
}

static void progress(struct comm *comm)
{
    while (comm->moved < comm->posted && !comm->broken && strict_state.fault != DATA_STALLS) {
        struct request *request = &comm->pool[comm->moved % POOL];
        if (comm->sends && !request->moved && request->size > 64 && fault_strikes(DELIVERS_LESS))
            request->header -= 64;
        if (!move_some(comm, request))
            return;
        if (request->moved < HEADER + (size_t)request->header)
            continue;
        finish_moving(comm, request);
        /* The caller hears of a message before the next one is read. */
        if (!comm->sends)
            return;
    }
}

int strict_test(void *opaque, int *done, int *sizes)
{
    struct request *request = opaque;
    struct comm *comm = enter(request->comm);
    REQUIRE(comm->done < comm->posted && request == &comm->pool[comm->done % POOL],
            "a test of a request that is done, or not the oldest");
    strict_state.tests++;
    *done = 0;
    if (fault_strikes(TEST_FAILS)) {
        WARN("the control socket was closed");
        return leave(comm, SYSTEM_ERROR);
    }
    progress(comm);
    if (comm->done == comm->moved)
        return leave(comm, SUCCESS);
    *done = 1;
    if (reports_sizes && sizes)
        *sizes = (int)request->header;
    if (!comm->sends && comm->gpu)
        gpu_publish(comm->gpu, comm->done);
    comm->done++;
    comm->freed += comm->sends || !needs_consuming;
    strict_state.sends_open -= comm->sends;
    return leave(comm, SUCCESS);
}

int strict_consumed(void *opaque, int count, void *request)
{
    struct comm *comm = enter(opaque);
    REQUIRE(!comm->sends && count == 1 && comm->freed < comm->done &&
                request == &comm->pool[comm->freed % POOL],
            "irecvConsumed of a request that is not done, or not the oldest");
    if (comm->gpu)
        gpu_poison(comm->gpu, comm->freed);
    comm->freed++;
    return leave(comm, SUCCESS);
}
