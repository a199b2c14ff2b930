/* The two processes: as much of an agent as a link needs, with rails that are given. */
#include "sim.h"

#include "channel/ncclnet/path.h"
#include "channel/shared/path.h"
#include "channel/tcp/path.h"

FAKE(pair_search_start);
FAKE(pair_search_run);

plait_status fake_pair_search_start(struct initiator *initiator, const struct endpoints *peer,
                                    const struct address *dialled, struct error *error)
{
    (void)peer, (void)dialled, (void)error;
    initiator->routes.count = world.rail_count;
    for (unsigned i = 0; i < world.rail_count; i++) {
        initiator->rails[i] = (struct rail){0};
        strcpy(initiator->routes.at[i].device, "rail0");
        initiator->routes.at[i].device[4] += i;
        initiator->routes.at[i].same_host = world.shares;
    }
    return PLAIT_OK;
}

void fake_pair_search_run(struct initiator *initiator, uint64_t now_ns)
{
    (void)now_ns;
    initiator->search.due_ns = NEVER;
}

static void print_line(void *context, plait_log_level level, const char *line)
{
    (void)context, (void)level;
    trace("%s", line);
}

static void apply_settings(struct settings *settings, const struct link_config *config)
{
    settings->channels = config->channels;
    settings->window_bytes = config->window_bytes;
    settings->round_robin = config->round_robin;
    settings->connect_timeout_ns = config->connect_timeout_ns;
    settings->peer_timeout_ns = config->peer_timeout_ns;
    settings->idle_timeout_ns = config->idle_timeout_ns;
    settings->lend = true;
    settings->same_host = world.maps_sources ? SAME_HOST_DIRECT : SAME_HOST_AUTO;
    settings->encrypt = world.encrypts;
    settings->compress = COMPRESS_OFF; /* the jobs' memory has no bytes to compress */
    settings->plugin_lend = world.sends_in_place;
    if (world.payload_kind != BY_SOCKET)
        settings->link_backend = BACKEND_NCCL_NET;
}

static void add_path(struct host_model *host, const struct path_ops *kind)
{
    struct runtime *runtime = &host->runtime;
    struct paths *paths = &host->backend.paths;
    struct error error;
    kind->start(&runtime->settings, &runtime->gpus, &runtime->logger, &paths->at[paths->count++],
                &error);
}

static void host_begin(enum side side, const struct link_config *config)
{
    struct host_model *host = &world.hosts[side];
    struct runtime *runtime = &host->runtime;
    runtime->references = 1;
    runtime->loops = host->loops;
    runtime->loop_count = 1 + config->workers;
    runtime->logger.sink = print_line;
    runtime->logger.name = side == INITIATOR ? "initiator" : "target";
    runtime->logger.level = tracing ? PLAIT_LOG_DEBUG : 0;
    apply_settings(&runtime->settings, config);
    pthread_rwlock_init(&runtime->host_lock, NULL);
    registry_init(&runtime->registry);
    inbox_init(&runtime->inboxes[0]);
    counters_init(&runtime->counters);
    gpu_begin(side, world.payload_kind == BY_GPU_DIRECT_PLUGIN);
    host->backend.base = (struct backend){&link_backend_ops, runtime};
    targets_init(&host->backend.targets);
    if (world.payload_kind != BY_SOCKET)
        add_path(host, &ncclnet_path);
    if (world.shares) {
        sharing_begin(side);
        add_path(host, &shared_path);
    }
    add_path(host, &socket_path);
}

void hosts_begin(const struct link_config *config, unsigned rail_count)
{
    for (enum side side = 0; side < SIDES; side++)
        host_begin(side, config);
    static const struct metadata peer = {.name = "target"};
    struct error error;
    world.rail_count = rail_count;
    initiator_start(&world.hosts[INITIATOR].backend, &peer, NULL, &world.initiator, &error);
    world.link = &world.initiator->link;
    world.rails = world.initiator->rails;
}

void hosts_close_link(void *unused)
{
    (void)unused;
    trace("the link is closed");
    initiator_shut(world.initiator, PLAIT_ERR_CANCELLED, "closed");
}

/* Its code runs on, to clean up, but nothing that it does reaches anybody. */
void target_kill(uint64_t restarts_ns)
{
    world.target_dead = true;
    world.restarts_ns = restarts_ns;
    list_for_each (connection, &world.connections, struct connection, member)
        if (connection->accepted)
            connection_reset(connection, TARGET, 0);
}

static void host_end(enum side side)
{
    struct host_model *host = &world.hosts[side];
    link_backend_ops.stop(&host->backend.base);
    registry_close(&host->runtime.registry);
    require(!host->runtime.inboxes[0].cost, "room for a notification was never given back");
    require(host->runtime.references == 1, "the link is never freed");
    counters_destroy(&host->runtime.counters);
    gpu_end(side);
}

void hosts_end(void)
{
    require(!world.live_jobs, "%u transfers were never forgotten", world.live_jobs);
    require(link_is_empty(world.link), "the closed link is not empty");
    require(!world.hosts[TARGET].backend.targets.connections, "the target still has connections");
    for (enum side side = 0; side < SIDES; side++)
        for (unsigned i = 0; i < COUNT_OF(world.hosts[side].loops); i++)
            require(!world.hosts[side].loops[i].load, "an actor never ends");
    list_for_each (connection, &world.connections, struct connection, member)
        violate("channel %" PRIu64 " is never closed", connection->hello.channel_id);
    jobs_end();
    sharing_end();
    if (is_violated())
        return;
    world.rails = world_copy(world.rails, MAX_RAILS * sizeof *world.rails);
    initiator_release(world.initiator);
    for (enum side side = 0; side < SIDES; side++)
        host_end(side);
}
