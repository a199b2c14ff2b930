/* What nixl_demo_server.c and nixl_demo_client.c share: their flags, and an agent with a buffer. */
#ifndef NIXL_DEMO_H
#define NIXL_DEMO_H

#include <plait/plait.h>

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DONE_MESSAGE "nixl-demo-complete"

enum {
    TIMEOUT_MS = 5000,
    EXIT_USAGE = 2
};

struct demo {
    const char *role, *usage; /* "server" or "client" */
    const char *name, *ip, *peer, *backend, *etcd;
    const char *label; /* the backend, in capitals */
    uint64_t size;
    long port;

    plait_agent *agent;
    uint8_t *buffer;
    plait_region *region;
};

/* Ends the program. Destroying the agent withdraws its metadata. */
__attribute__((noreturn, format(printf, 3, 4))) static void quit(struct demo *demo, int code,
                                                                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "[%s] Error: ", demo->role);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n%s", code == EXIT_USAGE ? demo->usage : "");
    va_end(arguments);
    plait_region_close(demo->region);
    plait_agent_destroy(demo->agent);
    exit(code); /* NOLINT(concurrency-mt-unsafe): no other thread is left */
}

static void check(struct demo *demo, plait_status status)
{
    if (status != PLAIT_OK)
        quit(demo, EXIT_FAILURE, "%s", plait_last_error());
}

/* Names and messages come from others, so only printable ASCII reaches the terminal. */
static void print_text(const void *bytes, size_t size)
{
    for (const unsigned char *at = bytes; size--; at++)
        putchar(*at >= ' ' && *at <= '~' ? *at : '?');
}

static void read_flags(struct demo *demo, int argc, char **argv)
{
    static const struct option flags[] = {
        {"ip", 1, NULL, 'i'},      {"peer", 1, NULL, 'r'}, /* the client's alone */
        {"size", 1, NULL, 's'},    {"port", 1, NULL, 'p'}, {"agent", 1, NULL, 'a'},
        {"backend", 1, NULL, 'b'}, {"etcd", 1, NULL, 'e'}, {"help", 0, NULL, 'h'},
        {NULL, 0, NULL, 0}};
    const struct option *own = strcmp(demo->role, "client") == 0 ? flags : flags + 2;
    const char *size = "1MiB";
    const char *port = "8888";
    for (int flag; (flag = getopt_long(argc, argv, ":h", own, NULL)) != -1;) {
        if (flag == 'h')
            exit(fputs(demo->usage, stdout) < 0);
        if (flag == ':' || flag == '?')
            quit(demo, EXIT_USAGE, flag == ':' ? "%s needs a value" : "there is no flag %s",
                 argv[optind - 1]);
        const char **values[] = {&demo->ip,   &demo->peer,    &size,      &port,
                                 &demo->name, &demo->backend, &demo->etcd};
        for (size_t i = 0; i < sizeof values / sizeof *values; i++)
            if (flags[i].val == flag) {
                if (!*optarg)
                    quit(demo, EXIT_USAGE, "--%s needs a value", flags[i].name);
                *values[i] = optarg;
            }
    }
    char *rest = NULL;
    demo->port = strtol(port, &rest, 10);
    if (optind < argc)
        quit(demo, EXIT_USAGE, "unexpected argument \"%s\"", argv[optind]);
    if (rest == port || *rest || demo->port < 0 || demo->port > UINT16_MAX)
        quit(demo, EXIT_USAGE, "--port must be from 0 to 65535, not \"%s\"", port);
    if (plait_parse_size(size, &demo->size) != PLAIT_OK || !demo->size)
        quit(demo, EXIT_USAGE, "--size must be above 0, such as 4096 or 64MiB, not \"%s\"", size);
    if (demo->backend && strcmp(demo->backend, "ucx") != 0 && strcmp(demo->backend, "tcp") != 0)
        quit(demo, EXIT_USAGE, "--backend must be ucx or tcp, not \"%s\"", demo->backend);
}

/* Offers our TCP engine beside UCX, so that a peer without UCX works too. */
static void start_agent(struct demo *demo, const char *listen)
{
    bool ucx = !demo->backend || strcmp(demo->backend, "ucx") == 0;
    plait_backend_info info = PLAIT_INIT(plait_backend_info);
    if (!demo->backend && plait_backend_describe("ucx", NULL, &info) != PLAIT_OK) {
        fprintf(stderr, "[%s] Using Plait's TCP engine instead of UCX: %s\n", demo->role,
                plait_last_error());
        ucx = false;
    }
    demo->label = ucx ? "UCX" : "TCP";
    char etcd[2048];
    snprintf(etcd, sizeof etcd, "etcd=%s", demo->etcd ? demo->etcd : "");
    const char *settings[] = {ucx ? "backends=ucx,tcp" : "backends=tcp", "open=true", etcd, NULL};
    plait_agent_options options =
        PLAIT_INIT(plait_agent_options, .name = demo->name, .listen = listen, .settings = settings);
    check(demo, plait_agent_create(&options, &demo->agent));

    demo->buffer = calloc(1, demo->size);
    if (!demo->buffer)
        quit(demo, EXIT_FAILURE, "cannot allocate %llu bytes", (unsigned long long)demo->size);
    plait_region_options exposed = PLAIT_INIT(plait_region_options, .ucx = ucx);
    check(demo, plait_register(demo->agent, demo->buffer, demo->size, &exposed, &demo->region));
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("[%s] Agent: %s, %s buffer @ %p size %.2f MiB\n", demo->role,
           plait_agent_name(demo->agent), demo->label, (void *)demo->buffer,
           (double)demo->size / (1 << 20));
}

static void stop_agent(struct demo *demo)
{
    plait_region_close(demo->region);
    demo->region = NULL;
    check(demo, plait_agent_withdraw(demo->agent, TIMEOUT_MS));
    plait_agent_destroy(demo->agent);
    free(demo->buffer);
}

#endif
