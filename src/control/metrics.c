#include "control/metrics.h"

#include "base/fork.h"
#include "base/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PORTS = 1024
};

struct shared_server {
    struct metrics_server *server;
    struct address asked; /* with port 0 if the kernel chose */
    unsigned fork_epoch;
    struct list member;
};

/* Held while a server starts or stops, so that no agent finds its port in use by this process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list servers = {&servers, &servers};

static void lock_servers(void)
{
    fork_hold();
    pthread_mutex_lock(&lock);
}

static void unlock_servers(void)
{
    pthread_mutex_unlock(&lock);
    fork_release();
}

static bool is_port(const char *text, size_t length)
{
    return length && length <= strlen("65535") && strspn(text, "0123456789") == length;
}

plait_status metrics_parse(const char *setting, struct address *address, unsigned long *last_port,
                           struct error *error)
{
    const char *colon = strrchr(setting, ':');
    const char *first = colon ? colon + 1 : setting;
    const char *dash = strchrnul(first, '-');
    const char *last = *dash ? dash + 1 : first;
    if (!is_port(first, (size_t)(dash - first)) || !is_port(last, strlen(last)))
        return fail(error, PLAIT_ERR_INVALID,
                    "\"%.64s\" is not like 9400, 10.0.0.1:9400 or :9400-9407", setting);
    char text[SETTING_TEXT_SIZE + 16];
    snprintf(text, sizeof text, "%s%.*s", colon ? "" : "127.0.0.1:", (int)(dash - setting),
             setting);
    if (address_resolve(text, 0, address, &(size_t){1}, error))
        return error->status;
    *last_port = strtoul(last, NULL, 10);
    if (*last_port > UINT16_MAX || *last_port - address->port >= MAX_PORTS)
        return fail(error, PLAIT_ERR_INVALID, "%s is not a range of 1 to %d ports", first,
                    MAX_PORTS);
    return PLAIT_OK;
}

static bool suits(const struct shared_server *shared, const struct address *address,
                  unsigned long last_port)
{
    /* One from before a fork has neither thread nor port here. */
    if (shared->fork_epoch != fork_epoch() || !address_same_ip(&shared->asked, address))
        return false;
    if (address->port == 0 && shared->asked.port == 0)
        return true;
    uint16_t port = metrics_server_address(shared->server)->port;
    return address->port <= port && port <= last_port;
}

static plait_status join_or_start(struct metrics *metrics, const struct address *address,
                                  unsigned long last_port, struct error *error)
{
    list_for_each (shared, &servers, struct shared_server, member) {
        if (suits(shared, address, last_port)) {
            metrics_server_add(shared->server, &metrics->source);
            metrics->shared = shared;
            return PLAIT_OK;
        }
    }
    struct shared_server *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    if (metrics_server_start(*address, last_port, &metrics->source, &made->server, error)) {
        free(made);
        return error->status;
    }
    made->asked = *address;
    made->fork_epoch = fork_epoch();
    list_append(&servers, &made->member);
    metrics->shared = made;
    return PLAIT_OK;
}

plait_status metrics_start(struct metrics *metrics, const char *setting, struct logger *logger,
                           struct error *error)
{
    if (!*setting)
        return PLAIT_OK;
    struct address address = {0};
    unsigned long last_port = 0;
    plait_status status = metrics_parse(setting, &address, &last_port, error);
    if (!status) {
        lock_servers();
        status = join_or_start(metrics, &address, last_port, error);
        unlock_servers();
    }
    if (status)
        return fail(error, status, "metrics: %s", error->text);
    log_line(logger, PLAIT_LOG_INFO, "metrics at http://%s/metrics",
             address_format(metrics_server_address(metrics->shared->server)).text);
    return PLAIT_OK;
}

void metrics_stop(struct metrics *metrics)
{
    struct shared_server *shared = metrics->shared;
    if (!shared)
        return;
    lock_servers();
    if (!metrics_server_remove(shared->server, &metrics->source)) {
        list_remove(&shared->member);
        metrics_server_stop(shared->server);
        free(shared);
    }
    unlock_servers();
    metrics->shared = NULL;
}
