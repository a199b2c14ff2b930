#include "guard.h"

#include <pthread.h>

static sigset_t only_sigpipe(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

struct guard guard_enter(const struct etcd_options *options)
{
    struct guard guard = {.options = options};
    sigset_t sigpipe = only_sigpipe();
    sigset_t pending;
    pthread_sigmask(SIG_BLOCK, &sigpipe, &guard.mask);
    sigpending(&pending);
    guard.was_pending = sigismember(&pending, SIGPIPE);
    options->hold_forks();
    return guard;
}

void guard_leave(const struct guard *guard)
{
    guard->options->release_forks();
    sigset_t sigpipe = only_sigpipe();
    if (!guard->was_pending)
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &guard->mask, NULL);
}
