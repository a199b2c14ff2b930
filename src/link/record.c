#include "link/record.h"

#include <stdlib.h>

static struct channel_record *find_place(struct link_record *record, uint8_t place)
{
    if (!record->places[place])
        record->places[place] = calloc(1, sizeof(struct channel_record));
    return record->places[place];
}

static bool evict_older_generations(struct link_record *record)
{
    bool any = false;
    for (unsigned i = 0; i < CHANNEL_PLACES; i++) {
        struct channel_record *channel = record->places[i];
        if (channel && channel->connection && channel->generation < record->generation) {
            record->evict(channel->connection);
            any = true;
        }
    }
    return any;
}

plait_status record_admit(struct link_record *record, const struct hello *hello, void *connection,
                          struct channel_record **channel)
{
    struct channel_record *place = find_place(record, hello->place);
    if (!place)
        return PLAIT_ERR_NO_MEMORY;
    if (hello->generation < record->generation || hello->channel_id <= place->id)
        return PLAIT_ERR_STALE;
    record->generation = hello->generation;
    if (place->connection)
        record->evict(place->connection);
    if (evict_older_generations(record) || place->connection)
        return PLAIT_PENDING;
    *place = (struct channel_record){
        .id = hello->channel_id, .generation = hello->generation, .connection = connection};
    *channel = place;
    return PLAIT_OK;
}

void record_leave(struct channel_record *channel)
{
    channel->connection = NULL;
}

void record_apply(struct channel_record *channel, uint64_t number, plait_status outcome)
{
    channel->report.outcomes[number % FRAME_WINDOW] = status_to_wire(outcome);
    channel->report.last_applied = max_u64(channel->report.last_applied, number);
}

plait_status record_fence(struct link_record *record, uint8_t place, uint64_t id,
                          struct fence_report *report)
{
    struct channel_record *channel = find_place(record, place);
    if (!channel)
        return PLAIT_PENDING;
    if (channel->id > id)
        return PLAIT_ERR_STALE;
    if (channel->connection) {
        record->evict(channel->connection);
        return PLAIT_PENDING;
    }
    if (channel->id < id)
        *channel = (struct channel_record){.id = id};
    *report = channel->report;
    return PLAIT_OK;
}

void record_destroy(struct link_record *record)
{
    for (unsigned i = 0; i < CHANNEL_PLACES; i++)
        free(record->places[i]);
}
