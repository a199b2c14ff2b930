#include "plugged.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

struct strict_state *strict;

static void check_all_closed(void *thing)
{
    struct strict_state *state = thing;
    assert_eventually(!state->comms && !state->listeners && !state->registrations);
}

static const char *use_file(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        fail_msg("%s", dlerror());
    strict = own(dlsym(library, "strict_state"), check_all_closed);
    strict->host_bytes_sent = strict->gpu_bytes_sent = strict->devices_used = 0;
    return text("plugin=%s", path);
}

static const char *path_of(const char *variant)
{
    return text("%s/libnccl-net-strict-%s.so", PLUGINS, variant);
}

const char *use_plugin(const char *variant)
{
    return use_file(path_of(variant));
}

static void remove_file(void *path)
{
    unlink(path);
}

const char *use_fresh_plugin(const char *variant)
{
    char *copy = text("%s/copy-XXXXXX", PLUGINS);
    int from = open(path_of(variant), O_RDONLY | O_CLOEXEC);
    int to = mkstemp(copy);
    assert_true(sendfile(to, from, NULL, 64 * MIB) > 0);
    close(from);
    close(to);
    own(copy, remove_file);
    return use_file(copy);
}

static void heal(void *state)
{
    ((struct strict_state *)state)->fault = NO_FAULT;
}

void inflict(enum strict_fault fault)
{
    strict->fault = fault;
    own(strict, heal);
}

uint64_t failures_of(plait_peer *peer)
{
    return rail_of(peer, 0).failures;
}
