/* Writes a pattern into the first buffer of a Plait or NIXL agent, and notifies it. */
#include "nixl_demo.h"

static const char usage[] =
    "usage: nixl_demo_client --ip ADDRESS [--size 1MiB] [--port 8888] [--agent nixl-demo-client]\n"
    "                        [--backend ucx|tcp]\n"
    "       nixl_demo_client --etcd URL [--peer nixl-demo-server] ...\n";

/* Fetches the server's metadata, and gives it ours. */
static plait_peer *meet_server(struct demo *demo)
{
    char address[512];
    if (demo->etcd) {
        snprintf(address, sizeof address, "name://%s", demo->peer);
        printf("[client] Requesting metadata from etcd at %s\n", demo->etcd);
    } else {
        const char *colon = strchr(demo->ip, ':');
        bool ipv6 = colon != strrchr(demo->ip, ':') && *demo->ip != '[';
        if (*demo->ip == '[' ? strstr(demo->ip, "]:") != NULL : colon && !ipv6)
            snprintf(address, sizeof address, "nixl://%s", demo->ip); /* it has its own port */
        else
            snprintf(address, sizeof address, ipv6 ? "nixl://[%s]:%ld" : "nixl://%s:%ld", demo->ip,
                     demo->port);
        printf("[client] Requesting metadata from %s\n", address + strlen("nixl://"));
    }
    plait_peer *server = NULL;
    check(demo, plait_connect(demo->agent, address, TIMEOUT_MS, &server));
    check(demo, plait_agent_publish(demo->agent, demo->etcd ? "etcd" : address, TIMEOUT_MS));
    return server;
}

/* A server that is starting may answer before it has registered anything. */
static plait_region *find_buffer(struct demo *demo, plait_peer *server)
{
    plait_region *target = NULL;
    for (int ms = 0; plait_peer_region_at(server, 0, &target) != PLAIT_OK; ms += 100) {
        if (ms >= TIMEOUT_MS)
            quit(demo, EXIT_FAILURE, "the server offers no buffer: %s", plait_last_error());
        usleep(100000);
        check(demo, plait_peer_refresh(server, TIMEOUT_MS));
    }
    plait_region_info info = PLAIT_INIT(plait_region_info);
    check(demo, plait_region_describe(target, &info));
    if (demo->size > info.size)
        quit(demo, EXIT_FAILURE, "--size is %llu bytes, but the server's buffer has only %llu",
             (unsigned long long)demo->size, (unsigned long long)info.size);
    return target;
}

static void write_buffer(struct demo *demo, plait_peer *server, plait_region *target)
{
    plait_pieces *local = NULL;
    plait_pieces *remote = NULL;
    check(demo, plait_pieces_ranges(&(plait_range){demo->region, 0, demo->size}, 1, &local));
    check(demo, plait_pieces_ranges(&(plait_range){target, 0, demo->size}, 1, &remote));
    printf("[client] Prepared 1 descriptors for transfer to agent '");
    print_text(plait_peer_name(server), strlen(plait_peer_name(server)));
    printf("'\n");

    plait_transfer_options options =
        PLAIT_INIT(plait_transfer_options, .notification = DONE_MESSAGE,
                   .notification_size = strlen(DONE_MESSAGE), .backend = demo->backend);
    plait_transfer *transfer = NULL;
    plait_transfer_info info = PLAIT_INIT(plait_transfer_info);
    check(demo, plait_write(server, local, remote, &options, &transfer));
    check(demo, plait_transfer_wait(transfer, PLAIT_FOREVER));
    check(demo, plait_transfer_describe(transfer, &info));
    if (strcmp(demo->label, "UCX") == 0 && strcmp(info.backend, "ucx") != 0)
        fprintf(stderr, "[client] Used Plait's TCP engine, since the server has no UCX\n");
    printf("[client] Transfer completed\n");
    plait_transfer_release(transfer);
    plait_pieces_release(local);
    plait_pieces_release(remote);
}

int main(int argc, char **argv)
{
    struct demo demo = {
        .role = "client", .usage = usage, .name = "nixl-demo-client", .peer = "nixl-demo-server"};
    read_flags(&demo, argc, argv);
    if (!demo.ip && !demo.etcd)
        quit(&demo, EXIT_USAGE, "--ip is required: the address of the server");

    start_agent(&demo, NULL);
    plait_peer *server = meet_server(&demo);
    plait_region *target = find_buffer(&demo, server);
    for (uint64_t i = 0; i < demo.size; i++)
        demo.buffer[i] = (uint8_t)('A' + i % 26);
    write_buffer(&demo, server, target);

    plait_region_close(target);
    plait_peer_close(server);
    stop_agent(&demo);
    return 0;
}
