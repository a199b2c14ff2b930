/* Tells users about a link's rails: when asked, in the counters, and in the log. */
#include "backend/link/initiator/initiator.h"

#include <stdio.h>
#include <stdlib.h>

static const char *rail_name(const struct route *route, const struct address_text *remote)
{
    if (*route->device)
        return route->device;
    return route->same_host ? "lo" : remote->text;
}

static void read_rail(const struct initiator *initiator, size_t index, plait_rail_info *info)
{
    const struct rail *rail = &initiator->rails[index];
    info->state = rail->state;
    info->spare = rail->spare;
    info->verified = rail->verified;
    info->bytes = rail->bytes;
    info->failures = rail->failures;
    info->resent_bytes = rail->resent_bytes;
    list_for_each (channel, &initiator->link.channels, struct channel, member)
        if (channel->rail == index && channel->state == CHANNEL_OPEN)
            info->channels++;
}

void initiator_update_meters(struct initiator *initiator)
{
    ASSERT_HELD(&initiator->lock);
    for (unsigned i = 0; i < initiator->routes.count; i++) {
        plait_rail_info info = {0};
        read_rail(initiator, i, &info);
        if (initiator->link.shut || initiator->rails[i].retired)
            info.state = PLAIT_RAIL_UNTRIED;
        meter_update(&initiator->meters[i], &info);
    }
}

void initiator_open_meter(struct initiator *initiator, unsigned rail)
{
    struct meter *meter = &initiator->meters[rail];
    meter_close(meter, &initiator->runtime->counters);
    memset(meter, 0, sizeof *meter);
    const struct route *route = &initiator->routes.at[rail];
    struct address_text remote = address_format(&route->remote);
    struct peer_labels labels = {initiator->peer_name, initiator->peer_host,
                                 &initiator->peer.incarnation};
    meter_open(meter, &initiator->runtime->counters, AS_INITIATOR, labels,
               rail_name(route, &remote));
}

void initiator_close_meters(struct initiator *initiator)
{
    for (unsigned i = 0; i < initiator->routes.count; i++)
        meter_close(&initiator->meters[i], &initiator->runtime->counters);
}

plait_status initiator_describe_rail(struct initiator *initiator, size_t index,
                                     plait_rail_info *info, struct error *error)
{
    lock_acquire(&initiator->lock);
    unsigned count = initiator->routes.count;
    if (index < count) {
        const struct route *route = &initiator->routes.at[index];
        struct address_text remote = address_format(&route->remote);
        snprintf(info->name, sizeof info->name, "%s", rail_name(route, &remote));
        snprintf(info->remote_address, sizeof info->remote_address, "%s", remote.text);
        read_rail(initiator, index, info);
    }
    lock_release(&initiator->lock);
    if (index >= count)
        return fail(error, PLAIT_ERR_NOT_FOUND, "the peer has %u rails", count);
    return PLAIT_OK;
}

/* The user's log function may block, so it is not called under the lock. */
struct warning {
    struct list queued;
    plait_log_level level;
    char text[2 * ERROR_TEXT_SIZE];
};

void initiator_note_rail(const struct initiator *initiator, unsigned index, struct list *warnings)
{
    const struct route *route = &initiator->routes.at[index];
    const struct rail *rail = &initiator->rails[index];
    struct address_text remote = address_format(&route->remote);
    bool down = rail->state == PLAIT_RAIL_DOWN;
    struct warning *warning = malloc(sizeof *warning);
    if (!warning)
        return;
    const char *news = "up again";
    if (down)
        news = "down: ";
    else if (rail->health.small_segments)
        news = "slow, since it must keep to small packets: ";
    snprintf(warning->text, sizeof warning->text, "rail %s to peer \"%s\" at %s is %s%s",
             rail_name(route, &remote), initiator->peer_name, remote.text, news,
             down || rail->health.small_segments ? rail->error.text : "");
    warning->level = PLAIT_LOG_WARN;
    list_append(warnings, &warning->queued);
}

void initiator_note_slow_path(const struct initiator *initiator, plait_log_level level,
                              const char *reason, struct list *warnings)
{
    struct warning *warning = malloc(sizeof *warning);
    if (!warning)
        return;
    snprintf(warning->text, sizeof warning->text, "a transfer with peer \"%s\" was slow: %s",
             initiator->peer_name, reason);
    warning->level = level;
    list_append(warnings, &warning->queued);
}

void warnings_log(struct list *warnings, struct logger *logger)
{
    for (struct warning *warning; (warning = list_pop(warnings, struct warning, queued));
         free(warning))
        log_line(logger, warning->level, "%s", warning->text);
}
