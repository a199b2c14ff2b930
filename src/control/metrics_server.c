/* One request on each connection, from anyone: so few at once, each short and on a timer. */
#include "control/metrics_server.h"

#include "base/fork.h"
#include "base/loop.h"
#include "channel/tcp/socket.h"
#include "stats/metrics_table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SCRAPERS = 16,
    MAX_REQUEST_BYTES = 8 * KIB
};

#define SCRAPE_NS (10 * SECOND)
#define RETRY_NS (200 * MILLISECOND)

struct scraper {
    struct actor actor;
    struct metrics_server *server;
    int fd;
    uint64_t deadline_ns; /* 0 without a connection */
    char request[MAX_REQUEST_BYTES + 1];
    size_t request_size;
    char *reply;
    size_t reply_size, reply_sent;
};

struct metrics_server {
    struct lock lock; /* guards the next two */
    struct list sources;
    size_t source_count;

    /* The loop's, between the start and the stop. */
    struct loop loop;
    bool has_loop;
    struct tcp_port port;
    struct actor acceptor;
    struct scraper scrapers[MAX_SCRAPERS];
};

static void hang_up(struct scraper *scraper)
{
    actor_watch(&scraper->actor, -1, NULL);
    actor_alarm(&scraper->actor, NEVER);
    descriptor_close(&scraper->fd);
    free(scraper->reply);
    scraper->reply = NULL;
    scraper->deadline_ns = scraper->request_size = scraper->reply_sent = 0;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_whole(const char *request)
{
    return strstr(request, "\n\r\n") || strstr(request, "\n\n");
}

struct page {
    const char *path, *type;
    bool (*print)(FILE *out, const struct agent_metrics *agents, size_t count);
};

static const struct page pages[] = {
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", metrics_print},
    {"/metrics.json", "application/json", metrics_print_json},
};

/* NULL if it asks for a page, and then `*page` is set. */
static const char *refusal_of(const char *request, const struct page **page)
{
    if (!is_whole(request))
        return "431 Request Header Fields Too Large";
    if (!starts_with(request, "GET ") && !starts_with(request, "HEAD "))
        return "405 Method Not Allowed";
    const char *path = strchr(request, ' ') + 1;
    size_t length = strcspn(path, " ?");
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (length == strlen(pages[i].path) && starts_with(path, pages[i].path)) {
            *page = &pages[i];
            return NULL;
        }
    }
    return "404 Not Found";
}

static bool read_source(const struct metrics_source *source, struct agent_metrics *agent)
{
    snprintf(agent->name, sizeof agent->name, "%s", source->name);
    snprintf(agent->host, sizeof agent->host, "%s", source->host);
    make_printable(agent->name);
    make_printable(agent->host);
    agent->id = counters_id(source->incarnation);
    struct error error;
    return !counters_read(source->counters, &agent->rows, &agent->row_count, &error);
}

/* From copies, so that no agent's end waits for the printing. */
static bool print_page(struct metrics_server *server, const struct page *page, FILE *out)
{
    lock_acquire(&server->lock);
    struct agent_metrics *agents = calloc(server->source_count + 1, sizeof *agents);
    bool ok = agents != NULL;
    size_t count = 0;
    list_for_each (source, &server->sources, struct metrics_source, member)
        ok = ok && read_source(source, &agents[count++]);
    lock_release(&server->lock);
    ok = ok && page->print(out, agents, count);
    for (size_t i = 0; i < count; i++)
        free(agents[i].rows);
    free(agents);
    return ok;
}

static bool make_reply(struct scraper *scraper)
{
    const struct page *page = &pages[0];
    const char *refusal = refusal_of(scraper->request, &page);
    char *body = NULL;
    size_t body_size = 0;
    FILE *out = open_memstream(&body, &body_size);
    if (!out)
        return false;
    bool ok = refusal ? fprintf(out, "%s; try GET /metrics\n", refusal) > 0
                      : print_page(scraper->server, page, out);
    ok = fclose(out) == 0 && ok && body;
    int size = ok ? asprintf(&scraper->reply,
                             "HTTP/1.1 %s\r\nAllow: GET, HEAD\r\n"
                             "Content-Type: %s\r\n"
                             "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                             refusal ? refusal : "200 OK", page->type, body_size,
                             starts_with(scraper->request, "HEAD ") ? "" : body)
                  : -1;
    free(body);
    scraper->reply = size < 0 ? NULL : scraper->reply;
    scraper->reply_size = (size_t)size;
    return size >= 0;
}

/* False when the connection should close. */
static bool converse(struct scraper *scraper)
{
    while (!scraper->reply) {
        ssize_t size = recv(scraper->fd, scraper->request + scraper->request_size,
                            MAX_REQUEST_BYTES - scraper->request_size, 0);
        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        scraper->request_size += (size_t)size;
        scraper->request[scraper->request_size] = '\0';
        if ((is_whole(scraper->request) || scraper->request_size == MAX_REQUEST_BYTES) &&
            !make_reply(scraper))
            return false;
    }
    while (scraper->reply_sent < scraper->reply_size) {
        ssize_t size = send(scraper->fd, scraper->reply + scraper->reply_sent,
                            scraper->reply_size - scraper->reply_sent, MSG_NOSIGNAL);
        if (size < 0)
            return errno == EAGAIN;
        scraper->reply_sent += (size_t)size;
    }
    return false;
}

static void run_scraper(struct actor *actor)
{
    struct scraper *scraper = container_of(actor, struct scraper, actor);
    bool stopping = actor_must_stop(actor);
    if (stopping || clock_now_ns() >= scraper->deadline_ns || !converse(scraper))
        hang_up(scraper);
    if (stopping)
        actor_remove(actor);
}

/* The oldest connection makes way, so that silent ones cannot keep a real scraper out. */
static void admit(struct metrics_server *server, int fd)
{
    struct scraper *scraper = &server->scrapers[0];
    for (unsigned i = 1; i < MAX_SCRAPERS; i++)
        if (server->scrapers[i].deadline_ns < scraper->deadline_ns)
            scraper = &server->scrapers[i];
    hang_up(scraper);
    scraper->fd = fd;
    scraper->deadline_ns = clock_now_ns() + SCRAPE_NS;
    actor_alarm(&scraper->actor, scraper->deadline_ns);
    struct error error;
    if (actor_watch(&scraper->actor, fd, &error))
        hang_up(scraper);
}

/* One connection a turn, which gives each the time to be answered before another evicts it. */
static void run_acceptor(struct actor *actor)
{
    struct metrics_server *server = container_of(actor, struct metrics_server, acceptor);
    if (actor_must_stop(actor)) {
        actor_remove(actor);
        return;
    }
    int fd = tcp_accept(server->port.fds[0]);
    if (fd >= 0) {
        admit(server, fd);
        actor_wake(actor);
    } else if (errno != EAGAIN) {
        actor_alarm(actor, clock_now_ns() + RETRY_NS);
    }
}

/* The first free port of the range, so that processes can share the setting. */
static plait_status open_port(struct tcp_port *port, struct address address,
                              unsigned long last_port, struct error *error)
{
    plait_status status = PLAIT_OK;
    while ((status = tcp_port_open(port, &address, error)) == PLAIT_ERR_SYSTEM &&
           address.port++ < last_port)
        tcp_port_close(port);
    return status;
}

static plait_status start_loop(struct metrics_server *server, struct error *error)
{
    server->has_loop = true;
    if (loop_start(&server->loop, "plait-metrics", error))
        return error->status;
    for (unsigned i = 0; i < MAX_SCRAPERS; i++) {
        server->scrapers[i].server = server;
        server->scrapers[i].fd = -1;
        if (loop_add(&server->loop, &server->scrapers[i].actor, run_scraper, -1, error))
            return error->status;
    }
    return loop_add(&server->loop, &server->acceptor, run_acceptor, server->port.fds[0], error);
}

plait_status metrics_server_start(struct address address, unsigned long last_port,
                                  struct metrics_source *source, struct metrics_server **server,
                                  struct error *error)
{
    struct metrics_server *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory(error);
    lock_init(&made->lock, RANK_METRICS);
    list_init(&made->sources);
    metrics_server_add(made, source);
    if (open_port(&made->port, address, last_port, error) || start_loop(made, error)) {
        metrics_server_stop(made);
        return error->status;
    }
    *server = made;
    return PLAIT_OK;
}

void metrics_server_stop(struct metrics_server *server)
{
    if (server->has_loop)
        loop_stop(&server->loop);
    tcp_port_close(&server->port);
    free(server);
}

const struct address *metrics_server_address(const struct metrics_server *server)
{
    return &server->port.address;
}

void metrics_server_add(struct metrics_server *server, struct metrics_source *source)
{
    lock_acquire(&server->lock);
    list_append(&server->sources, &source->member);
    server->source_count++;
    lock_release(&server->lock);
}

bool metrics_server_remove(struct metrics_server *server, struct metrics_source *source)
{
    lock_acquire(&server->lock);
    list_remove(&source->member);
    size_t remaining = --server->source_count;
    lock_release(&server->lock);
    return remaining > 0;
}
