/* An agent's start and end. */
#include "agent/agent.h"

#include "backend/link/target/channel.h"
#include "base/fork.h"
#include "base/nvtx.h"
#include "base/options.h"
#include "channel/tcp/tls.h"
#include "control/greeting.h"
#include "discovery/nixl/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

uint64_t next_serial(void)
{
    static _Atomic uint64_t last;
    return atomic_fetch_add(&last, 1) + 1;
}

static void free_agent(struct runtime *runtime)
{
    plait_agent *agent = container_of(runtime, plait_agent, runtime);
    backends_free(&agent->backends);
    for (unsigned i = 0; i < PLAIT_QUEUE_COUNT; i++)
        inbox_destroy(&agent->runtime.inboxes[i]);
    counters_destroy(&agent->runtime.counters);
    free(agent->runtime.loops);
    tls_context_free(agent->runtime.tls);
    explicit_bzero(agent, sizeof *agent);
    free(agent);
}

static plait_status take_name(plait_agent *agent, const char *name, struct error *error)
{
    if (name && strlen(name) > PLAIT_MAX_NAME)
        return fail(error, PLAIT_ERR_LIMIT, "an agent's name is at most %d bytes", PLAIT_MAX_NAME);
    gethostname(agent->runtime.host_name, sizeof agent->runtime.host_name);
    if (!name || !*name)
        name = agent->runtime.host_name;
    memcpy(agent->runtime.name, name, strlen(name));
    return PLAIT_OK;
}

static plait_status start_loops(plait_agent *agent, struct error *error)
{
    uint64_t workers = placement_worker_count(&agent->runtime.settings);
    agent->runtime.loops = calloc(1 + workers, sizeof *agent->runtime.loops);
    if (!agent->runtime.loops)
        return fail_no_memory(error);
    while (agent->runtime.loop_count <= workers) {
        char name[16] = "plait-control";
        if (agent->runtime.loop_count)
            snprintf(name, sizeof name, "plait-bulk%u", (uint8_t)agent->runtime.loop_count);
        if (loop_start(&agent->runtime.loops[agent->runtime.loop_count++], name, error))
            return error->status;
    }
    placement_pin_workers(&agent->runtime);
    return PLAIT_OK;
}

static void admit_channel(void *context, struct tcp_connection *connection,
                          const struct hello *hello)
{
    target_channel_start(((plait_agent *)context)->link, connection, hello);
}

static void admit_nixl(void *context, struct tcp_connection *connection)
{
    nixl_service_accept(&((plait_agent *)context)->discovery.nixl, connection);
}

/* It never shows a value, which may be the secret. */
static void warn_of_mistyped_variables(struct logger *logger)
{
    struct mistyped_variable found;
    for (size_t position = 0; settings_next_mistyped(&position, &found);)
        log_line(logger, PLAIT_LOG_WARN, "%s is not a setting, and is ignored; did you mean %s?",
                 found.typed.text, found.meant.text);
}

static plait_status start(plait_agent *agent, const plait_agent_options *options,
                          struct error *error)
{
    struct settings *settings = &agent->runtime.settings;
    if (take_name(agent, options->name, error) || settings_load(settings, options->settings, error))
        return error->status;
    agent->runtime.logger = (struct logger){.sink = options->log,
                                            .context = options->log_context,
                                            .name = agent->runtime.name,
                                            .level = (unsigned)settings->log_level};
    warn_of_mistyped_variables(&agent->runtime.logger);
    gpus_init(&agent->runtime.gpus, settings->staging_bytes, &agent->runtime.logger);
    struct tcp_port *port = &agent->listener.port;
    agent->metrics.source =
        (struct metrics_source){.name = agent->runtime.name,
                                .host = agent->runtime.host_name,
                                .incarnation = &agent->runtime.identity.incarnation,
                                .counters = &agent->runtime.counters};
    if (random_fill(&agent->runtime.identity, sizeof agent->runtime.identity, error) ||
        identity_for_replies(&agent->runtime.identity, &agent->runtime.reply_identity, error) ||
        tls_context_new(&agent->runtime.tls, error) || network_open(&agent->network, error) ||
        network_open_port(&agent->runtime, port, options->listen, error) ||
        start_loops(agent, error) ||
        backends_start(&agent->backends, &agent->runtime, &port->address, error) ||
        metrics_start(&agent->metrics, settings->metrics, &agent->runtime.logger, error))
        return error->status;
    agent->link =
        container_of(agent->backends.at[settings->link_backend], struct link_backend, base);
    stream_table_init(&agent->streams, agent->link);
    struct discovery_config discovery = {agent->runtime.name, settings, &agent->runtime.logger,
                                         agent, agent_describe_nixl};
    if (discovery_init(&agent->discovery, &discovery, error))
        return error->status;
    struct listener_config config = {.identity = &agent->runtime.identity,
                                     .tls = agent->runtime.tls,
                                     .serves_metadata = options->listen != NULL,
                                     .secret = settings->secret,
                                     .open = settings->open != 0,
                                     .timeout_ns = settings->connect_timeout_ns,
                                     .logger = &agent->runtime.logger,
                                     .context = agent,
                                     .describe = agent_describe,
                                     .admit = admit_channel,
                                     .is_nixl = nixl_frame_recognise,
                                     .admit_nixl = admit_nixl};
    if (listener_start(&agent->listener, &config, &agent->runtime.loops[0], error))
        return error->status;
    return network_follow(&agent->network, &agent->listener, &agent->discovery, error);
}

plait_status plait_agent_create(const plait_agent_options *given, plait_agent **agent)
{
    REQUIRE(agent);
    struct error *error = last_error();
    plait_agent_options options;
    if (options_read(&options, sizeof options, given, error))
        return error->status;
    plait_agent *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    made->runtime.references = 1;
    made->runtime.fork_epoch = fork_epoch();
    made->runtime.serial = next_serial();
    registry_init(&made->runtime.registry);
    network_init(&made->network, &made->runtime);
    for (unsigned i = 0; i < PLAIT_QUEUE_COUNT; i++)
        inbox_init(&made->runtime.inboxes[i]);
    made->runtime.destroy = free_agent;
    pthread_rwlock_init(&made->runtime.host_lock, NULL);
    counters_init(&made->runtime.counters);
    nvtx_init();
    if (start(made, &options, error)) {
        plait_agent_destroy(made);
        return error->status;
    }
    *agent = made;
    return PLAIT_OK;
}

void plait_agent_destroy(plait_agent *agent)
{
    if (!agent || agent->runtime.fork_epoch != fork_epoch())
        return;
    gate_close(&agent->runtime.running);
    discovery_close(&agent->discovery);
    metrics_stop(&agent->metrics);
    /* The first loop goes first: it opens the others' channels, and waits for its links to close
     * theirs. Each loop waits for its GPU work, so the GPUs go last. */
    for (unsigned i = 0; i < agent->runtime.loop_count; i++)
        loop_stop(&agent->runtime.loops[i]);
    tcp_port_close(&agent->listener.port);
    network_close(&agent->network);
    backends_stop(&agent->backends);
    registry_close(&agent->runtime.registry);
    gpus_close(&agent->runtime.gpus);
    for (unsigned i = 0; i < PLAIT_QUEUE_COUNT; i++)
        inbox_close(&agent->runtime.inboxes[i]);
    agent_release(agent);
}

const char *plait_agent_name(const plait_agent *agent)
{
    return agent ? agent->runtime.name : "";
}

uint16_t plait_agent_port(const plait_agent *agent)
{
    return agent ? agent->listener.port.address.port : 0;
}

plait_status plait_agent_counters(plait_agent *agent, plait_counters **first)
{
    REQUIRE(agent && first);
    struct error *error = last_error();
    struct counters_row *rows = NULL;
    size_t count = 0;
    if (agent_enter(agent, error))
        return error->status;
    plait_status status = counters_read(&agent->runtime.counters, &rows, &count, error);
    agent_leave(agent);
    if (!status)
        *first = rows ? &rows->counters : NULL;
    return status;
}
