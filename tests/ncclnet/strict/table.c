/* The table of one version, ABI, as NCCL declares it. */
#include "internal.h"

const bool unpacks = UNPACKS, needs_consuming = ABI >= 7, reports_sizes = ABI >= 9;

#if ABI >= 11
#define CONTEXT void *context,
#define CHECK_CONTEXT() REQUIRE(context == &strict_state, "a call without init's context")
#else
#define CONTEXT
#define CHECK_CONTEXT()
#endif

#if ABI >= 9
typedef size_t message_size;
#else
typedef int message_size;
#endif

struct properties {
    char *name, *pci_path;
    uint64_t guid;
    int kinds;
#if ABI >= 8
    int registration_is_global;
#endif
#if ABI >= 9
    int force_flush;
#endif
    int speed, port;
    float latency;
    int most_comms, most_receives;
#if ABI >= 7
    int device_type, device_version;
#endif
#if ABI >= 9
    int fused_count, fused[ABI >= 12 ? 8 : 4];
    size_t most_bytes, most_collective_bytes;
#endif
};

#if ABI >= 11
static int init(void **context, uint64_t id, const int *config, logger_fn *log, void *profiler)
{
    REQUIRE(*config == -1 && profiler, "init without its configuration");
    *context = &strict_state;
#elif ABI == 10
static int init(logger_fn *log, void *profiler)
{
#else
static int init(logger_fn *log)
{
#endif
    return strict_init(log);
}

static int describe(int device, struct properties *properties)
{
    *properties = (struct properties){.name = devices[device].name,
                                      .guid = (uint64_t)device,
                                      .kinds = unpacks ? HOST | CUDA : HOST,
                                      .speed = 100000,
                                      .most_comms = 65536,
                                      .most_receives = 1};
#if ABI >= 7
    properties->device_type = unpacks;
    properties->device_version = unpacks ? 7 : 0;
#endif
#if ABI >= 9
    properties->most_bytes = 1 << 30;
#endif
    return SUCCESS;
}

static int listen_on(CONTEXT int device, void *handle, void **listener)
{
    CHECK_CONTEXT();
    return strict_listen(device, handle, listener);
}

#if ABI == 6
static int connect_to(int device, void *handle, void **comm)
{
#elif ABI == 10
static int connect_to(int device, const int *config, void *handle, void **comm, void **ours)
{
    REQUIRE(*config == -1, "connect without its configuration");
#else
static int connect_to(CONTEXT int device, void *handle, void **comm, void **ours)
{
#endif
    CHECK_CONTEXT();
    return strict_connect(device, handle, comm);
}

#if ABI == 6
static int accept_on(void *listener, void **comm)
{
    return strict_accept(listener, comm, NULL);
}
#else
#define accept_on strict_accept
#endif

#if ABI >= 8
#define register_with strict_register
#else
static int register_with(void *comm, void *data, int size, int kind, void **registration)
{
    return strict_register(comm, data, (size_t)size, kind, registration);
}
#endif

#if ABI >= 10
#define PROFILE void *profile,
#else
#define PROFILE
#endif

static int post_send(void *comm, void *data, message_size size, int tag, void *registration,
                     PROFILE void **request)
{
    return strict_post(comm, true, data, (size_t)size, registration, request);
}

static int post_receive(void *comm, int count, void **data, const message_size *sizes, int *tags,
                        void **registrations, PROFILE void **request)
{
    REQUIRE(count == 1, "a grouped receive");
    REQUIRE(!*request, "irecv with a request word that is not zero");
    return strict_post(comm, false, *data, (size_t)*sizes, *registrations, request);
}

static int flush(void)
{
    die("iflush, which crashes TCPX");
}

#define SLOT(function) ((void (*)(void))(function))
#define PASTE(a, b) a##b
#define TABLE(version) PASTE(ncclNetPlugin_v, version)

EXPORTED const struct {
    const char *name;
    void (*slots[ABI == 6 ? 16 : 21])(void);
} TABLE(ABI) = {UNPACKS ? "GPUDirectTCPX_strict" : "strict",
                {SLOT(init), SLOT(strict_devices), SLOT(describe), SLOT(listen_on),
                 SLOT(connect_to), SLOT(accept_on), SLOT(register_with), NULL,
                 SLOT(strict_deregister), SLOT(post_send), SLOT(post_receive), SLOT(flush),
                 SLOT(strict_test), SLOT(strict_close), SLOT(strict_close),
                 SLOT(strict_close_listener),
#if ABI >= 7
                 NULL, SLOT(strict_consumed)
#endif
                }};
