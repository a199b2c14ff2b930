/* Offers a buffer, and waits until a Plait or NIXL agent has written to it and notified. */
#include "nixl_demo.h"

static const char usage[] =
    "usage: nixl_demo_server [--size 1MiB] [--port 8888] [--agent nixl-demo-server]\n"
    "                        [--backend ucx|tcp] [--etcd URL]\n";

/* The client learns of its success after we do, and our leaving first could make it a failure. So
 * we wait, for a while, until it has withdrawn. */
static void let_client_finish(struct demo *demo, const char *name)
{
    char address[sizeof "name://" + PLAIT_MAX_NAME];
    snprintf(address, sizeof address, "name://%s", name);
    plait_peer *client = NULL;
    if (plait_connect(demo->agent, address, 500, &client) != PLAIT_OK)
        return;
    plait_region *region = NULL;
    for (int ms = 0; ms < TIMEOUT_MS && plait_peer_region_at(client, 0, &region) == PLAIT_OK;
         ms += 10) {
        plait_region_close(region);
        usleep(10000);
    }
    plait_peer_close(client);
}

static void report(const struct demo *demo, const plait_notification *notification)
{
    printf("[server] Notification from ");
    print_text(notification->sender, strlen(notification->sender));
    printf(": ");
    print_text(notification->message, notification->size);
    unsigned long long count = 0;
    for (uint64_t i = 0; i < demo->size; i++)
        count += demo->buffer[i] != 0;
    int shown = demo->size < 16 ? (int)demo->size : 16;
    printf("\n[server] Received %llu non-zero bytes. First %d bytes:", count, shown);
    for (int i = 0; i < shown; i++)
        printf(" %02x", demo->buffer[i]);
    printf("\n");
}

int main(int argc, char **argv)
{
    struct demo demo = {.role = "server", .usage = usage, .name = "nixl-demo-server"};
    read_flags(&demo, argc, argv);

    char listen[16];
    snprintf(listen, sizeof listen, ":%ld", demo.port);
    start_agent(&demo, demo.etcd ? NULL : listen);
    fprintf(stderr,
            "[server] Warning: open to the network. Anyone who can reach this host may read "
            "and write its buffer, and through UCX the whole process.\n");
    if (demo.etcd) {
        check(&demo, plait_agent_publish(demo.agent, "etcd", TIMEOUT_MS));
        printf("[server] Published metadata in etcd at %s\n", demo.etcd);
    } else {
        printf("[server] Listening for metadata on port %u\n", plait_agent_port(demo.agent));
    }

    printf("[server] Waiting for %s transfer...\n", demo.label);
    plait_notification *notification = NULL;
    check(&demo, plait_notification_take(demo.agent, PLAIT_FOREVER, &notification));
    report(&demo, notification);
    let_client_finish(&demo, notification->sender);
    plait_notification_free(notification);

    stop_agent(&demo);
    printf("[server] Cleanup complete.\n");
    return 0;
}
