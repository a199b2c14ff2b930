/* A thread that takes an agent's notifications and acts on them at once, as an application would.
 * A test that polled from another process would come too late to see one overtake its data. */
#ifndef PLAIT_TESTS_PROGRAMS_WATCHER_H
#define PLAIT_TESTS_PROGRAMS_WATCHER_H

#include "buffer.h"

#include <inttypes.h>
#include <plait/plait.h>
#include <pthread.h>

enum {
    MAX_REACTIONS = 64
};

/* When `message` comes, check the buffer against the pattern, or else fill it with that. */
struct reaction {
    const struct buffer *buffer;
    uint64_t size, seed;
    bool fills;
    char message[32];
};

static struct {
    pthread_mutex_t lock;
    struct reaction reactions[MAX_REACTIONS];
    uint64_t empty_count; /* empty notifications are only counted, so that they take no memory */
    FILE *seen;           /* JSON: ["message", wrong bytes], each followed by a comma */
    char *seen_text;
    size_t seen_size;
} watcher = {.lock = PTHREAD_MUTEX_INITIALIZER};

static inline void watcher_react(const char *message, size_t size)
{
    uint64_t wrong = 0;
    for (struct reaction *at = watcher.reactions; at < watcher.reactions + MAX_REACTIONS; at++) {
        if (strlen(at->message) != size || memcmp(at->message, message, size) != 0)
            continue;
        if (at->fills)
            buffer_fill(at->buffer, at->size, at->seed);
        else
            wrong = buffer_count_wrong(at->buffer, at->size, at->seed);
    }
    fprintf(watcher.seen, "[\"%.*s\", %" PRIu64 "], ", (int)size, message, wrong);
}

static inline void *watcher_run(void *agent)
{
    plait_notification *notification = NULL;
    while (plait_notification_take(agent, PLAIT_FOREVER, &notification) == PLAIT_OK) {
        pthread_mutex_lock(&watcher.lock);
        if (notification->size)
            watcher_react(notification->message, notification->size);
        else
            watcher.empty_count++;
        pthread_mutex_unlock(&watcher.lock);
        plait_notification_free(notification);
    }
    return NULL;
}

static inline void watcher_start(plait_agent *agent)
{
    pthread_t thread;
    watcher.seen = open_memstream(&watcher.seen_text, &watcher.seen_size);
    require(watcher.seen && !pthread_create(&thread, NULL, watcher_run, agent), "start a thread");
}

/* Replaces the buffer's earlier reaction. */
static inline void watcher_expect(const struct reaction *reaction)
{
    pthread_mutex_lock(&watcher.lock);
    struct reaction *at = watcher.reactions;
    while (at->buffer && at->buffer != reaction->buffer)
        require(++at < watcher.reactions + MAX_REACTIONS, "watch so many buffers");
    *at = *reaction;
    pthread_mutex_unlock(&watcher.lock);
}

/* Prints a JSON list: what came since the last call, then the count of empty notifications. */
static inline void watcher_report(void)
{
    pthread_mutex_lock(&watcher.lock);
    fflush(watcher.seen);
    printf("[%.*s%" PRIu64 "]", (int)watcher.seen_size, watcher.seen_text, watcher.empty_count);
    rewind(watcher.seen);
    pthread_mutex_unlock(&watcher.lock);
}

#endif
