/* The link's life, its actions, and the events of an open channel. */
#include "link/internal.h"

void link_init(struct link *link, const struct link_config *config, struct rail *rails,
               unsigned rail_count, uint64_t now_ns)
{
    *link = (struct link){.config = *config,
                          .rails = rails,
                          .rail_count = rail_count,
                          .generation = 1,
                          .warming = true,
                          .awaits_wide = config->expects_wide,
                          .busy_since_ns = now_ns,
                          .cut_off_since_ns = now_ns,
                          .next_deadline_ns = NEVER,
                          .ticked_ns = now_ns,
                          .tick_due_ns = now_ns};
    struct list *lists[] = {&link->channels, &link->fences, &link->transfers, &link->draining,
                            &link->spent,    &link->ended,  &link->forgotten, &link->flagged};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        list_init(&link->unsplit[size_class]);
        list_init(&link->unstaged[size_class][OP_WRITE]);
        list_init(&link->unstaged[size_class][OP_READ]);
        list_init(&link->ready[size_class]);
    }
    lookahead_init(link);
}

bool link_is_empty(const struct link *link)
{
    return !link->transfer_count && list_empty(&link->channels) && list_empty(&link->fences);
}

void channel_wake(struct link *link, struct channel *channel)
{
    channel->idle = false;
    if (!list_linked(&channel->flagged))
        list_append(&link->flagged, &channel->flagged);
}

void tick_soon(struct link *link, uint64_t now_ns)
{
    if (link->tick_due_ns <= now_ns + 2 * TICK_NS)
        return;
    link->tick_due_ns = now_ns + TICK_NS;
    link->ticked_ns = now_ns;
    link->tick_moved = true;
}

static bool next_report(struct link *link, struct action *action)
{
    for (unsigned i = 0; link->rails_changed && i < link->rail_count; i++) {
        if (link->rails[i].changed) {
            link->rails[i].changed = false;
            action->rail = i;
            return true;
        }
    }
    link->rails_changed = false;
    return false;
}

bool link_next_action(struct link *link, struct action *action)
{
    *action = (struct action){0};
    if ((action->chunk = list_pop(&link->spent, struct chunk, queued))) {
        action->type = ACTION_DISPOSE;
    } else if ((action->transfer = list_pop(&link->ended, struct transfer, member))) {
        action->type = ACTION_END;
    } else if ((action->transfer = list_pop(&link->forgotten, struct transfer, queued))) {
        action->type = ACTION_FORGET;
    } else if ((action->channel = list_pop(&link->flagged, struct channel, flagged))) {
        action->type = action->channel->connection ? ACTION_WAKE : ACTION_OPEN;
    } else if (next_report(link, action)) {
        action->type = ACTION_REPORT;
    } else if (link->tick_moved) {
        link->tick_moved = false;
        action->type = ACTION_RETIME;
    } else {
        return false;
    }
    return true;
}

static uint64_t next_tick_ns(const struct link *link, uint64_t now_ns)
{
    if (link->warming || now_ns < link->busy_until_ns)
        return now_ns + TICK_NS;
    uint64_t due_ns = NEVER;
    list_for_each (channel, &link->channels, struct channel, member) {
        if (channel->state == CHANNEL_OPENING)
            return now_ns + TICK_NS;
        if (!channel->express && link->config.idle_timeout_ns)
            due_ns = min_u64(due_ns, channel->used_ns + link->config.idle_timeout_ns);
    }
    return max_u64(due_ns, now_ns + TICK_NS);
}

void link_tick(struct link *link, uint64_t now_ns)
{
    if (link->transfer_count)
        link->busy_until_ns = now_ns + LINGER_NS;
    liveness_tick(link, now_ns);
    lookahead_tick(link, now_ns);
    fences_tick(link);
    rails_plan(link, now_ns);
    rails_give_up_on_bulk(link, now_ns);
    scheduler_wake(link, now_ns);
    link->ticked_ns = now_ns;
    link->tick_due_ns = next_tick_ns(link, now_ns);
}

void link_abort(struct link *link, const struct error *error, uint64_t now_ns)
{
    link->generation++;
    link->warming = false;
    list_for_each (channel, &link->channels, struct channel, member)
        channel_close(link, channel);
    list_for_each (transfer, &link->transfers, struct transfer, member)
        link_abandon(link, transfer, error, now_ns);
    fences_abandon(link, now_ns);
    rails_start_over(link, now_ns);
}

void link_shut(struct link *link, const struct error *error, uint64_t now_ns)
{
    if (link->shut)
        return;
    link->shut = true;
    link_abort(link, error, now_ns);
}

static void describe_chunk(const struct chunk *chunk, struct frame *frame)
{
    const struct transfer *transfer = chunk->transfer;
    *frame =
        (struct frame){.type = FRAME_WRITE, .number = chunk->number, .data_size = chunk->bytes};
    if (chunk->wide)
        frame->flags |= FRAME_WIDE;
    else if (chunk_has_followers(chunk))
        frame->flags |= FRAME_MORE_FOLLOWS;
    if (transfer->pings) {
        frame->flags |= FRAME_PINGS;
    } else if (chunk->notifies) {
        frame->flags |= FRAME_NOTIFIES;
        frame->queue = transfer->queue;
        frame->message_size = transfer->message_size;
    } else if (transfer->op == OP_READ) {
        frame->type = FRAME_READ;
    }
}

static void release(struct link *link, struct chunk **chunk)
{
    if (*chunk)
        chunk_set_touching(link, *chunk, false);
    *chunk = NULL;
}

void link_let_go(struct link *link, struct channel *channel)
{
    channel->must_let_go = false;
    if (channel->sending && channel->sending->transfer->stopped)
        release(link, &channel->sending);
    if (channel->receiving && channel->receiving->transfer->stopped)
        release(link, &channel->receiving);
}

bool link_next_frame(struct link *link, struct channel *channel, uint64_t now_ns,
                     struct frame *frame, struct chunk **chunk)
{
    *chunk = NULL;
    release(link, &channel->sending);
    if (channel->state != CHANNEL_OPEN)
        return false;
    if (channel->ping_due) {
        channel->ping_due = false;
        *frame = (struct frame){.type = FRAME_PING, .number = now_ns};
        return true;
    }
    if (channel->express && fences_next_frame(link, frame, now_ns))
        return true;
    *chunk = scheduler_take(link, channel, now_ns);
    if (!*chunk)
        return false;
    describe_chunk(*chunk, frame);
    if (frame->type == FRAME_WRITE && !(*chunk)->staging && (*chunk)->bytes) {
        channel->sending = *chunk;
        chunk_set_touching(link, *chunk, true);
    }
    return true;
}

void link_keep_touching(struct link *link, struct channel *channel, struct chunk *chunk, bool keep)
{
    if (channel->sending == chunk)
        channel->sending = NULL;
    chunk_set_touching(link, chunk, keep);
}

struct chunk *link_find_sent(struct channel *channel, uint64_t number)
{
    list_for_each (chunk, &channel->sent, struct chunk, queued)
        if (chunk->number == number)
            return chunk;
    return NULL;
}

struct chunk *link_answer_begins(struct link *link, struct channel *channel, uint64_t number)
{
    struct chunk *chunk = link_find_sent(channel, number);
    if (chunk && !chunk_changes_peer(chunk) && !chunk->staging && !chunk->transfer->stopped) {
        channel->receiving = chunk;
        chunk_set_touching(link, chunk, true);
    }
    channel->holds_slots |= chunk && chunk->staging;
    return chunk;
}

static void take_answer(struct link *link, struct channel *channel, struct chunk *chunk,
                        uint64_t now_ns)
{
    if (channel->sending == chunk)
        release(link, &channel->sending);
    release(link, &channel->receiving);
    link->proof_ns = max_u64(link->proof_ns, chunk->sent_ns);
    link->rails[channel->rail].backoff_ns = 0;
    health_note_answer(&link->rails[channel->rail], chunk);
    lookahead_note_answer(link, channel, now_ns);
    scheduler_return(link, channel, chunk, true, now_ns);
    chunk_unsend(chunk);
}

bool link_answered(struct link *link, struct channel *channel, struct chunk *chunk,
                   const struct error *outcome, uint64_t now_ns)
{
    take_answer(link, channel, chunk, now_ns);
    bool in_slot = !chunk_changes_peer(chunk) && chunk->staging && !outcome->status;
    bool to_copy = in_slot && !chunk->transfer->stopped;
    if (to_copy)
        chunk_set_touching(link, chunk, true);
    else
        chunk_conclude(link, chunk, in_slot ? &chunk->transfer->error : outcome, now_ns);
    scheduler_wake(link, now_ns);
    return to_copy;
}
