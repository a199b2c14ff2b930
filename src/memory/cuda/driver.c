#include "memory/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#define LIBRARY "libcuda.so.1"

struct cuda_driver cuda;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool bound;

static plait_status bind_symbols(void *library, struct error *error)
{
#define CUDA_BIND(name, symbol, parameters) {#symbol, (void **)&cuda.name},
    const struct {
        const char *symbol;
        void **function;
    } wanted[] = {CUDA_FUNCTIONS(CUDA_BIND)};
#undef CUDA_BIND
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        *wanted[i].function = dlsym(library, wanted[i].symbol);
        if (!*wanted[i].function)
            return fail(error, PLAIT_ERR_DEVICE, "the CUDA driver is too old: it lacks %s",
                        wanted[i].symbol);
    }
    *(void **)&cuda.copy_many = dlsym(library, "cuMemcpyBatchAsync");
    atomic_store(&bound, true);
    return PLAIT_OK;
}

/* The driver is never unloaded, since it has threads of its own. */
static plait_status bind_library(int flags, struct error *error)
{
    if (atomic_load(&bound))
        return PLAIT_OK;
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | flags);
    if (!library) {
        const char *cause = dlerror();
        return fail(error, PLAIT_ERR_DEVICE, "this host has no CUDA driver: %s",
                    cause ? cause : LIBRARY);
    }
    pthread_mutex_lock(&lock);
    plait_status status = atomic_load(&bound) ? PLAIT_OK : bind_symbols(library, error);
    pthread_mutex_unlock(&lock);
    return status;
}

plait_status cuda_load(struct error *error)
{
    if (bind_library(0, error))
        return error->status;
    return cuda_check(error, cuda.init(0), "start the CUDA driver");
}

bool cuda_in_use(void)
{
    struct error ignored;
    return bind_library(RTLD_NOLOAD, &ignored) == PLAIT_OK;
}

plait_status cuda_check(struct error *error, cuda_result result, const char *action)
{
    if (result == CUDA_OK)
        return PLAIT_OK;
    const char *name = NULL;
    if (cuda.error_name(result, &name) != CUDA_OK || !name)
        return fail(error, PLAIT_ERR_DEVICE, "cannot %s: CUDA error %d", action, result);
    return fail(error, PLAIT_ERR_DEVICE, "cannot %s: %s", action, name);
}
