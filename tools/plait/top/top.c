/* `plait top`: what each rail of a process did between two readings of its metrics. */
#include "commands.h"
#include "common/text.h"
#include "top/scrape.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define HOME "\033[H"
#define ERASE_LINE "\033[K"
#define ERASE_BELOW "\033[J"
/* For names with characters of double width, which cut_to_width() does not know. */
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

#define RAIL_FORMAT "%-*s %-5s %10s %10s %4s  %.*s"
#define PEER_FORMAT "%-*s %-5s %10s %10s%s %4s  %s%s"
#define DETAILS_FORMAT " %3s %8s %8s"
#define BAR "##################################"

enum {
    FIGURES_WIDTH = 35, /* between a rail's name and its bar or peer */
    DETAILS_WIDTH = 22,
    LEAST_PEER_WIDTH = 10,
};

struct view {
    const struct scrape *before, *now;
    bool redraws;
    unsigned lines_left;
    int width, name_width;
};

/* The columns that a narrow terminal goes without. */
struct details {
    char text[3 * sizeof(struct label)];
};

/* One NIC's traffic with all peers. */
struct total {
    const char *rail;
    bool any_up, any_down;
    uint64_t sent_bytes, received_bytes, failures;
    uint64_t sent_wire_bytes, received_wire_bytes;
};

/* A terminal would put a long line's last character in its last column, and so garble a figure. */
static void cut_to_width(char *line, int width)
{
    for (char *at = line, *last = line; *at; at++) {
        if (((unsigned char)*at & 0xc0) == 0x80) /* continues a character */
            continue;
        if (width-- == 0) {
            memcpy(last, ">", sizeof ">");
            return;
        }
        last = at;
    }
}

PRINTF_LIKE(2) static void show(struct view *view, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!view->lines_left)
        return;
    for (size_t end = strlen(line); end && line[end - 1] == ' ';)
        line[--end] = '\0';
    cut_to_width(line, view->width);
    if (view->redraws)
        fputs(ERASE_LINE, stdout);
    view->lines_left--;
    print_line(stdout, "%s", view->lines_left ? line : "...");
}

static uint64_t growth(uint64_t before, uint64_t now)
{
    return now >= before ? now - before : now;
}

static uint64_t recent(const struct view *view, const struct series *series, enum figure figure)
{
    const struct series *before = scrape_find(view->before, series);
    return growth(before ? before->figures[figure] : 0, series->figures[figure]);
}

static struct label rate_label(const struct view *view, uint64_t bytes)
{
    double seconds = (double)(view->now->taken_ns - view->before->taken_ns) / (double)NS_PER_S;
    struct label label;
    snprintf(label.text, sizeof label.text, "%.20s/s",
             traffic_label((uint64_t)fmin((double)bytes / seconds, 1e18)).text);
    return bytes ? label : (struct label){"-"};
}

static struct label count_label(uint64_t count)
{
    struct label label;
    snprintf(label.text, sizeof label.text, "%" PRIu64, count);
    return label;
}

static struct label latency_label(const struct view *view, const struct series *series,
                                  double fraction)
{
    const struct series *before = scrape_find(view->before, series);
    double counts[MAX_BOUNDS + 1] = {0};
    for (size_t i = 0; i < series->bucket_count; i++)
        counts[i + 1] =
            (double)growth(before ? before->buckets[i].count : 0, series->buckets[i].count);
    double rank = fraction * counts[series->bucket_count];
    for (size_t i = 0; i < series->bucket_count && rank > 0; i++) {
        if (counts[i + 1] < rank)
            continue;
        double low_s = i ? series->buckets[i - 1].bound_s : 0;
        double width_s = isinf(series->buckets[i].bound_s) ? 0 : series->buckets[i].bound_s - low_s;
        double seconds = low_s + width_s * (rank - counts[i]) / (counts[i + 1] - counts[i]);
        return duration_label((uint64_t)fmin(fmax(seconds * (double)NS_PER_S, 0), 1e18));
    }
    return (struct label){"-"};
}

static bool is_live(const struct view *view, const struct series *series)
{
    return *series->rail &&
           (series->state != PLAIT_RAIL_UNTRIED || recent(view, series, SENT_BYTES) ||
            recent(view, series, RECEIVED_BYTES));
}

/* A target is not told that a rail is down; it sees the channels there get fenced. */
static bool is_worth_a_line(const struct view *view, const struct series *series)
{
    if (is_live(view, series))
        return true;
    for (size_t i = 0; i < view->now->count && series->figures[FAILURES]; i++) {
        const struct series *other = &view->now->series[i];
        if (strcmp(other->peer_id, series->peer_id) == 0 && other->state == PLAIT_RAIL_UP)
            return true;
    }
    return false;
}

/* An idle channel from a peer stays open on a cut rail; our own link to that peer knows better. */
static plait_rail_state state_of(const struct view *view, const struct series *series)
{
    struct series like = *series;
    snprintf(like.role, sizeof like.role, "initiator");
    const struct series *ours = scrape_find(view->now, &like);
    bool idle = !recent(view, series, SENT_BYTES) && !recent(view, series, RECEIVED_BYTES);
    if (idle && ours && ours->state == PLAIT_RAIL_DOWN)
        return PLAIT_RAIL_DOWN;
    return series->state;
}

static const char *state_name(bool up, bool down)
{
    if (down)
        return up ? "mixed" : "DOWN";
    return up ? "up" : "idle";
}

static int by_rail(const void *a, const void *b)
{
    return strverscmp(((const struct total *)a)->rail, ((const struct total *)b)->rail);
}

/* Returns how many. Rails stay listed once they have carried something. */
static size_t add_up(const struct view *view, struct total *totals)
{
    size_t count = 0;
    for (size_t i = 0; i < view->now->count; i++) {
        const struct series *series = &view->now->series[i];
        if (!is_worth_a_line(view, series) && !series->figures[SENT_BYTES] &&
            !series->figures[RECEIVED_BYTES])
            continue;
        struct total *total = totals;
        while (total < totals + count && strcmp(total->rail, series->rail) != 0)
            total++;
        if (total == totals + count)
            count++;
        total->rail = series->rail;
        total->any_up |= state_of(view, series) == PLAIT_RAIL_UP;
        total->any_down |= state_of(view, series) == PLAIT_RAIL_DOWN;
        total->failures += series->figures[FAILURES];
        total->sent_bytes += recent(view, series, SENT_BYTES);
        total->received_bytes += recent(view, series, RECEIVED_BYTES);
        total->sent_wire_bytes += recent(view, series, SENT_WIRE_BYTES);
        total->received_wire_bytes += recent(view, series, RECEIVED_WIRE_BYTES);
    }
    qsort(totals, count, sizeof *totals, by_rail);
    return count;
}

static int room_after_figures(const struct view *view)
{
    return view->width - view->name_width - FIGURES_WIDTH;
}

/* Sets the width of the names, for the peers' table too. */
static void show_rails(struct view *view)
{
    struct total *totals = allocate_zeroed(view->now->count, sizeof *totals);
    size_t count = add_up(view, totals);
    struct total all = {0};
    uint64_t busiest = 1;
    for (const struct total *at = totals; at < totals + count; at++) {
        all.sent_bytes += at->sent_bytes;
        all.received_bytes += at->received_bytes;
        all.sent_wire_bytes += at->sent_wire_bytes;
        all.received_wire_bytes += at->received_wire_bytes;
        busiest = max_u64(busiest, at->sent_bytes + at->received_bytes);
        view->name_width = (int)max_u64((uint64_t)view->name_width, strlen(at->rail));
    }
    double bar_width = fmax(0, fmin(room_after_figures(view), sizeof BAR - 1));
    show(view, RAIL_FORMAT, view->name_width, "RAIL", "STATE", "SENT", "RECEIVED", "LOST", 0, "");
    for (const struct total *at = totals; at < totals + count; at++) {
        double share = (double)(at->sent_bytes + at->received_bytes) / (double)busiest;
        show(view, RAIL_FORMAT, view->name_width, at->rail, state_name(at->any_up, at->any_down),
             rate_label(view, at->sent_bytes).text, rate_label(view, at->received_bytes).text,
             count_label(at->failures).text, (int)lround(share * bar_width), BAR);
    }
    show(view, RAIL_FORMAT, view->name_width, "all", "", rate_label(view, all.sent_bytes).text,
         rate_label(view, all.received_bytes).text, "", 0, "");
    show(view, RAIL_FORMAT, view->name_width, "wire", "",
         rate_label(view, all.sent_wire_bytes).text, rate_label(view, all.received_wire_bytes).text,
         "", 0, "");
    free(totals);
}

static struct details details_of(const struct view *view, const char *channels, const char *p50,
                                 const char *p99)
{
    struct details details = {""};
    if (room_after_figures(view) >= DETAILS_WIDTH + LEAST_PEER_WIDTH)
        snprintf(details.text, sizeof details.text, DETAILS_FORMAT, channels, p50, p99);
    return details;
}

struct peer_label {
    char text[PLAIT_MAX_HOST + PLAIT_MAX_NAME + 2];
};

/* The host comes first, since a name may be a long id, and lines are cut at their end. */
static struct peer_label peer_label(const struct view *view, const struct series *series)
{
    struct peer_label label;
    if (*series->peer_host && strcmp(series->peer_host, view->now->host) != 0 &&
        strcmp(series->peer_host, series->peer) != 0)
        snprintf(label.text, sizeof label.text, "%s/%s", series->peer_host, series->peer);
    else
        snprintf(label.text, sizeof label.text, "%s", series->peer);
    return label;
}

static void show_peers(struct view *view)
{
    show(view, PEER_FORMAT, view->name_width, "RAIL", "STATE", "SENT", "RECEIVED",
         details_of(view, "CH", "P50", "P99").text, "LOST", "PEER", "");
    const char *agent_id = "";
    for (size_t i = 0; i < view->now->count && view->lines_left; i++) {
        const struct series *at = &view->now->series[i];
        if (!is_worth_a_line(view, at))
            continue;
        if (view->now->agent_count > 1 && strcmp(at->agent_id, agent_id) != 0)
            show(view, "%s:", at->agent);
        agent_id = at->agent_id;
        plait_rail_state state = state_of(view, at);
        struct details details =
            details_of(view, count_label(at->figures[CHANNELS]).text,
                       latency_label(view, at, 0.5).text, latency_label(view, at, 0.99).text);
        show(view, PEER_FORMAT, view->name_width, at->rail,
             state_name(state == PLAIT_RAIL_UP, state == PLAIT_RAIL_DOWN),
             rate_label(view, recent(view, at, SENT_BYTES)).text,
             rate_label(view, recent(view, at, RECEIVED_BYTES)).text, details.text,
             count_label(at->figures[FAILURES]).text,
             strcmp(at->role, "target") == 0 ? "from " : "to ", peer_label(view, at).text);
    }
}

/* A sound network has none, so they get no column. */
static void show_damage(struct view *view)
{
    for (size_t i = 0; i < view->now->count; i++) {
        const struct series *at = &view->now->series[i];
        if (at->figures[DAMAGED_FRAMES])
            show(view, "Damaged frames on %s: %" PRIu64 " from %s", at->rail,
                 at->figures[DAMAGED_FRAMES], peer_label(view, at).text);
    }
}

static void show_agent(struct view *view, const char *address)
{
    uint64_t sums[FIGURE_COUNT] = {0};
    for (size_t i = 0; i < view->now->count; i++)
        for (size_t figure = 0; figure < FIGURE_COUNT; figure++)
            sums[figure] += view->now->series[i].figures[figure];
    char others[48] = "";
    if (view->now->agent_count > 1)
        snprintf(others, sizeof others, " and %zu more", view->now->agent_count - 1);
    show(view, "%s%s at %s: %s sent, %s received", view->now->agent, others, address,
         traffic_label(sums[SENT_BYTES]).text, traffic_label(sums[RECEIVED_BYTES]).text);
    show(view,
         "%" PRIu64 " channels lost, %s resent, %" PRIu64 " transfers failed, %" PRIu64
         " staging waits",
         sums[FAILURES], traffic_label(sums[RESENT_BYTES]).text, sums[FAILED_TRANSFERS],
         sums[STAGING_WAITS]);
    if (sums[FAILED_NOTIFICATIONS])
        show(view, "%" PRIu64 " notifications failed", sums[FAILED_NOTIFICATIONS]);
    show_damage(view);
    show(view, "%s", "");
    show_rails(view);
    show(view, "%s", "");
    show_peers(view);
    show(view, "%s", "");
}

/* Without `now` it shows the failure. */
static void show_frame(const struct options *options, const char *address,
                       const struct scrape *before, const struct scrape *now)
{
    struct winsize size = {0};
    bool redraws =
        !options->once && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 2;
    struct view view = {before, now, redraws, UINT32_MAX, INT_MAX, sizeof "RAIL" - 1};
    if (redraws) {
        view.lines_left = size.ws_row - 1U;
        view.width = size.ws_col ? size.ws_col : INT_MAX;
        fputs(HOME WRAP_OFF, stdout);
    }
    if (now)
        show_agent(&view, address);
    else
        show(&view, "Waiting for %s: %s", address, failure());
    if (redraws)
        fputs(ERASE_BELOW WRAP_ON, stdout);
    fflush(stdout);
}

bool run_top(const struct options *options)
{
    const char *address = options->server ? options->server : "127.0.0.1:9400";
    if (!scrape_prepare())
        return false;
    struct scrape before;
    bool ok = scrape_take(&before, address);
    for (bool more = ok; more && !ferror(stdout); more = !options->once) {
        struct timespec pause =
            timespec_of((uint64_t)(options->interval_seconds * (double)NS_PER_S));
        nanosleep(&pause, NULL);
        struct scrape now;
        ok = scrape_take(&now, address);
        if (ok) {
            show_frame(options, address, &before, &now);
            scrape_free(&before);
            before = now;
            continue;
        }
        if (!options->once)
            show_frame(options, address, &before, NULL);
        scrape_free(&now);
    }
    scrape_free(&before);
    if (ok)
        return true;
    return fail("cannot read the metrics at %s: %s; the agent needs the setting metrics, as "
                "in PLAIT_METRICS=9400, whose port is not its data port",
                address, failure());
}
