#include "discovery/etcd/watcher.h"

#include "base/fork.h"
#include "base/thread.h"
#include "control/retry.h"

#include <sys/eventfd.h>

/* An expiry deletes the marker and then the metadata, in one revision. */
static void note_deletion(struct follower *follower, const char *key, int64_t revision)
{
    struct origin *origin = &follower->origin;
    size_t length = strlen(origin->name);
    if (revision <= origin->read_at || strncmp(key, origin->name, length) != 0)
        return;
    if (strcmp(key + length, "/" ETCD_MARKER) == 0) {
        origin->marker_deleted_at = revision;
    } else if (strcmp(key + length, "/" ETCD_METADATA) == 0) {
        origin->check_ns = 0;
        origin->explained = true;
        if (!origin->lease || origin->marker_deleted_at != revision)
            follower_tell(follower);
    }
}

static void note_event(struct etcd_watcher *watcher, const struct etcd_event *event)
{
    watcher->was_refused = false;
    size_t skipped = strnlen(event->key, strlen(watcher->store->prefix));
    lock_acquire(&watcher->followers->lock);
    list_for_each (follower, &watcher->followers->all, struct follower, member) {
        if (follower->origin.source != SOURCE_ETCD)
            continue;
        if (event->started)
            follower->origin.check_ns = 0;
        else
            note_deletion(follower, event->key + skipped, event->deleted_at);
    }
    lock_release(&watcher->followers->lock);
}

static void note_entry(struct etcd_watcher *watcher, struct follower *follower,
                       const struct etcd_entry *entry)
{
    struct origin *origin = &follower->origin;
    uint64_t now_ns = clock_now_ns();
    if (entry->exists && entry->lease == origin->lease &&
        (origin->lease || entry->created == origin->created)) {
        origin->missing_since_ns = 0;
        origin->explained = false;
        origin->check_ns = NEVER;
        origin->read_at = entry->read_at;
        return;
    }
    if (!origin->missing_since_ns)
        origin->missing_since_ns = now_ns;
    origin->check_ns = origin->missing_since_ns + watcher->store->config->settings->etcd_lease_ns;
    if (entry->exists || !origin->lease || now_ns >= origin->check_ns) {
        follower_tell(follower);
    } else if (!origin->explained) {
        /* It went before we listened for it. A new watch goes back, and shows if it withdrew. */
        origin->explained = true;
        watcher->watching.module->end_watch(watcher->watching.client);
    }
}

/* When the next check is due, and of whom; and the revision up to which all is known. */
static uint64_t next_check(struct etcd_watcher *watcher, char *name, int64_t *known_to)
{
    uint64_t due_ns = NEVER;
    lock_acquire(&watcher->followers->lock);
    list_for_each (follower, &watcher->followers->all, struct follower, member) {
        if (follower->origin.source != SOURCE_ETCD)
            continue;
        if (!*known_to || follower->origin.read_at < *known_to)
            *known_to = follower->origin.read_at;
        if (follower->origin.check_ns < due_ns) {
            due_ns = follower->origin.check_ns;
            memcpy(name, follower->origin.name, sizeof follower->origin.name);
        }
    }
    lock_release(&watcher->followers->lock);
    return due_ns;
}

static plait_status check(struct etcd_watcher *watcher, const char *name, struct error *error)
{
    const struct etcd_session *session = &watcher->checking;
    struct etcd_key key = etcd_key_of(watcher->store, name, ETCD_METADATA);
    struct etcd_entry entry;
    uint64_t began_ns = clock_now_ns();
    if (session->module->get(session->client, key.text, false, &entry, NEVER, error))
        return error->status;
    lock_acquire(&watcher->followers->lock);
    list_for_each (follower, &watcher->followers->all, struct follower, member) {
        struct origin *origin = &follower->origin;
        if (origin->source != SOURCE_ETCD || strcmp(origin->name, name) != 0 ||
            origin->check_ns > began_ns)
            continue;
        /* It was fetched while we asked, or etcd has lost its data; the second answer decides. */
        if (entry.read_at < origin->read_at)
            origin->read_at = entry.read_at;
        else
            note_entry(watcher, follower, &entry);
    }
    lock_release(&watcher->followers->lock);
    return PLAIT_OK;
}

/* Time in which we cannot reach etcd is not held against an agent that cannot either. */
static void sit_out(struct etcd_watcher *watcher, const struct error *error)
{
    const struct discovery_config *config = watcher->store->config;
    uint64_t pause_ns = LONGEST_PAUSE_NS;
    plait_log_level level = PLAIT_LOG_DEBUG;
    /* That does not pass by itself, and each try costs etcd a check of the password. */
    if (error->status == PLAIT_ERR_AUTH) {
        pause_ns = config->settings->etcd_lease_ns / 3;
        if (!watcher->was_refused)
            level = PLAIT_LOG_WARN;
        watcher->was_refused = true;
    }
    log_line(config->logger, level, "cannot watch etcd for peers that leave: %s", error->text);
    lock_acquire(&watcher->followers->lock);
    list_for_each (follower, &watcher->followers->all, struct follower, member)
        follower->origin.missing_since_ns = 0;
    lock_release(&watcher->followers->lock);
    poll(&(struct pollfd){watcher->stop_fd, POLLIN, 0}, 1, (int)(pause_ns / MILLISECOND));
}

static void *run_watcher(void *argument)
{
    struct etcd_watcher *watcher = argument;
    const struct etcd_session *session = &watcher->watching;
    while (eventfd_read(watcher->wake_fd, &(eventfd_t){0}), !atomic_load(&watcher->closed)) {
        char name[PLAIT_MAX_NAME + 1];
        struct etcd_event event;
        struct error error;
        int64_t known_to = 0;
        uint64_t due_ns = next_check(watcher, name, &known_to);
        plait_status status = session->module->watch(session->client, watcher->store->prefix,
                                                     known_to, &event, due_ns, &error);
        if (status == PLAIT_OK)
            note_event(watcher, &event);
        else if (status != PLAIT_PENDING ||
                 (clock_now_ns() >= due_ns && check(watcher, name, &error)))
            sit_out(watcher, &error);
    }
    return NULL;
}

static void release(struct etcd_watcher *watcher)
{
    etcd_session_close(&watcher->watching);
    etcd_session_close(&watcher->checking);
    descriptor_close(&watcher->wake_fd);
    descriptor_close(&watcher->stop_fd);
}

static plait_status open_session(const struct etcd_watcher *watcher, struct etcd_session *session,
                                 int *fd, struct error *error)
{
    if (wakeup_open(fd, error))
        return error->status;
    return etcd_session_open(session, watcher->store, *fd, error);
}

static plait_status start(struct etcd_watcher *watcher, struct error *error)
{
    if (atomic_load(&watcher->closed))
        return fail(error, PLAIT_ERR_STALE, "the agent was destroyed");
    if (!watcher->started &&
        (open_session(watcher, &watcher->watching, &watcher->wake_fd, error) ||
         open_session(watcher, &watcher->checking, &watcher->stop_fd, error) ||
         thread_start(&watcher->thread, "plait-watch", run_watcher, watcher, error))) {
        release(watcher);
        return error->status;
    }
    watcher->started = true;
    return PLAIT_OK;
}

plait_status etcd_watcher_follow(struct etcd_watcher *watcher, struct follower *follower,
                                 const struct origin *origin, struct error *error)
{
    lock_acquire(&watcher->lock);
    plait_status status = start(watcher, error);
    if (!status) {
        /* It is checked at once, since it may have left after it was read. */
        followers_add(watcher->followers, follower, origin);
        eventfd_write(watcher->wake_fd, 1);
    }
    lock_release(&watcher->lock);
    return status;
}

void etcd_watcher_init(struct etcd_watcher *watcher, struct etcd_store *store,
                       struct followers *followers)
{
    *watcher = (struct etcd_watcher){store, followers, .wake_fd = -1, .stop_fd = -1};
    lock_init(&watcher->lock, RANK_DISCOVERY);
}

void etcd_watcher_close(struct etcd_watcher *watcher)
{
    lock_acquire(&watcher->lock);
    atomic_store(&watcher->closed, true);
    lock_release(&watcher->lock);
    if (!watcher->started)
        return;
    eventfd_write(watcher->wake_fd, 1);
    eventfd_write(watcher->stop_fd, 1);
    pthread_join(watcher->thread, NULL);
    release(watcher);
}
