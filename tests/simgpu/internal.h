/* What the parts of the simulated GPU share. Any thread may call any of it. */
#ifndef PLAIT_TESTS_SIMGPU_INTERNAL_H
#define PLAIT_TESTS_SIMGPU_INTERNAL_H

#include "simgpu.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult try_result = (call);                                                              \
        if (try_result != CUDA_SUCCESS)                                                            \
            return try_result;                                                                     \
    } while (0)

/* ---- control.c ---- */

#define COUNT(counter, change) counter_add(offsetof(struct simgpu_counters, counter), change)

void counter_add(size_t offset, int64_t change);
uint64_t next_delay_ns(void);
/* Counts one piece of work towards simgpu_fail(). True if it is the one. */
bool work_fails(unsigned kind, enum simgpu_failure *when);
bool refusal_is_planned(unsigned kind);
bool module_loads_fail(void);
uint64_t number_from_environment(const char *name, uint64_t fallback);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* A heap copy. Running out of memory aborts. */
void *duplicate(const void *value, size_t size);

/* ---- codec_kernel.c ---- */

CUresult launch_codec_kernel(bool gather, CUcontext context, unsigned grid_x, unsigned grid_y,
                             unsigned block_x, CUstream stream, void **parameters);

/* ---- delta_kernel.c ---- */

CUresult launch_delta_kernel(CUcontext context, unsigned grid_x, unsigned block_x, CUstream stream,
                             const void *parameter);

/* ---- context.c ---- */

struct CUctx_st {
    CUdevice device;
    _Atomic int retains;
};

CUresult check_initialized(void);
/* Fails unless this thread has a current context that is open. `context` may be NULL. */
CUresult current_context(CUcontext *context);
/* The host's number for a device, which is the same in every process. */
int physical_device(CUdevice device);
/* Whether a device of this process may map memory of that one. */
CUresult check_reach(CUdevice device, int physical);
CUcontext context_of(CUdevice device);

/* ---- memory.c ---- */

/* Unused addresses after each allocation, so that an overrun never lands in the next. */
#define GUARD_BYTES 4096

enum block_kind {
    BLOCK_DEVICE,
    BLOCK_MAPPED, /* by cuMemMap() */
    BLOCK_OPENED, /* from an IPC handle */
    BLOCK_HOST_ALLOCATED,
    BLOCK_HOST_REGISTERED
};

struct block {
    uint64_t address;
    size_t size;
    enum block_kind kind;
    CUcontext context;
    bool portable;          /* pinned for every context */
    unsigned char *backing; /* where a device block's bytes really are */
    bool imported;
    int physical; /* of a mapped one */
    int fd;       /* of `backing` once an IPC handle names it, or 0 */
};

void *map_pages(size_t size, int protection);
void add_new_block(struct block block);
/* False unless a block of this kind starts at `address`. */
bool remove_block(uint64_t address, enum block_kind kind, struct block *removed);
/* A zeroed block if none holds `address`. */
struct block describe(uint64_t address);
/* Calls `change` while no work runs. Invalid unless a block of this kind holds `address`. */
CUresult change_block(uint64_t address, enum block_kind kind,
                      CUresult (*change)(struct block *block, void *argument), void *argument);

/* Between these, no allocation comes or goes, and the lookups below may be used. */
void memory_freeze(void);
void memory_thaw(void);
bool is_device_memory(CUdeviceptr address);
/* The bytes behind a device range. Aborts unless it lies in one allocation, and in one of `owner`
 * if that is given. */
void *device_bytes(CUdeviceptr address, size_t size, CUcontext owner);
/* Aborts unless the range lies in one block that is pinned for `context`. */
void require_pinned(const void *address, size_t size, CUcontext context);

/* ---- stream.c ---- */

enum work_kind {
    WORK_COPY = SIMGPU_COPY,
    WORK_LAUNCH = SIMGPU_LAUNCH,
    WORK_FILL = 1 << 2,
    WORK_EVENT = 1 << 3,
    WORK_HOST_FUNCTION = 1 << 4,
};

/* Runs on the stream's thread. `stream_error` is what no one has yet been told of; only an event
 * is given it. */
typedef void work_fn(const void *arguments, CUresult stream_error);

/* Queues `run` with a copy of `arguments`. */
CUresult stream_submit(CUstream stream, enum work_kind kind, work_fn *run, const void *arguments,
                       size_t size);
/* Waits for the work submitted so far: all of it, or what the default stream would wait for. */
void streams_drain(CUcontext context, bool non_blocking_too);
void default_stream_close(CUcontext context);

#endif
