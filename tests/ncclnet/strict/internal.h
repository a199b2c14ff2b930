/* The ABI is declared apart from Plait's, so that a mistake there is not repeated here. */
#ifndef PLAIT_TESTS_NCCLNET_STRICT_INTERNAL_H
#define PLAIT_TESTS_NCCLNET_STRICT_INTERNAL_H

#include "simgpu/cuda_api.h"
#include "strict.h"

#include <netinet/in.h>
#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))
#define REQUIRE(condition, misuse) ((condition) ? (void)0 : die(misuse))
#define WARN(...) logger(2, 0x10, __FILE__, __LINE__, __VA_ARGS__)

enum {
    SUCCESS = 0,
    SYSTEM_ERROR = 2,
    INTERNAL_ERROR = 3,
    HOST = 1,
    CUDA = 2,
    POOL = 16,
    MOST_FRAGMENTS = 2048,
    CHUNK = 512 << 10,
    MOST_DEVICES = 8,
};

typedef void logger_fn(int level, unsigned long flags, const char *file, int line,
                       const char *format, ...);

struct device {
    char name[16];
    struct in_addr address;
};

struct device_handle {
    int type, version;
    CUdeviceptr queue;
    size_t size;
    int needs_proxy_progress;
};

struct registration {
    struct comm *comm;
    char *start;
    size_t size;
    int kind;
};

struct request {
    struct comm *comm;
    char *data;
    struct registration *registration;
    uint32_t size, header;
    size_t moved; /* the header included */
};

/* Request n is pool[n % POOL], and freed <= done <= moved <= posted. */
struct comm {
    int fd, registrations;
    bool sends, broken;
    atomic_bool in_use;
    unsigned calls;
    struct request pool[POOL];
    uint64_t posted, moved, done, freed;
    struct gpu_side *gpu;
};

/* What this build is. */
extern const bool unpacks, needs_consuming, reports_sizes;
extern EXPORTED struct strict_state strict_state;
extern logger_fn *logger;
extern struct device devices[MOST_DEVICES];

_Noreturn void die(const char *misuse);
/* True once. */
bool fault_strikes(enum strict_fault fault);

/* connect.c */
int strict_init(logger_fn *log);
int strict_devices(int *count);
int strict_listen(int device, void *opaque, void **made);
int strict_connect(int device, void *opaque, void **comm);
int strict_accept(void *opaque, void **comm, struct device_handle **handle);
int strict_close(void *opaque);
int strict_close_listener(void *opaque);

/* move.c */
int strict_register(void *opaque, void *data, size_t size, int kind, void **made);
int strict_deregister(void *opaque, void *registration);
int strict_post(void *opaque, bool send, void *data, size_t size, void *handle, void **request);
int strict_test(void *opaque, int *done, int *sizes);
int strict_consumed(void *opaque, int count, void *request);

/* gpu.c. NULL if the calling thread has no GPU. */
struct gpu_side *gpu_open(struct device_handle *handle);
void gpu_close(struct gpu_side *gpu);
void gpu_require_current(const struct gpu_side *gpu);
/* Host memory for the message that is on the socket. */
char *gpu_staging(struct gpu_side *gpu);
void gpu_fetch(struct gpu_side *gpu, const void *data, size_t size);
void gpu_deliver(struct gpu_side *gpu, uint64_t number, uint32_t size);
void gpu_publish(struct gpu_side *gpu, uint64_t number);
void gpu_poison(struct gpu_side *gpu, uint64_t number);

#endif
