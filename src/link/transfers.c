/* A transfer from its post to its end, and the chunks that it is cut into. */
#include "link/internal.h"

#include <stdlib.h>

enum {
    MAX_EXPRESS_BYTES = 32 * KIB,
    /* A flood of small transfers is bulk too, and should have every rail. Tiny ones still overtake.
     */
    MAX_EXPRESS_BACKLOG = 512 * KIB,
    TINY_BYTES = 1 * KIB,
    MAX_SHORT_BYTES = 4 * MIB,
    /* A path that takes connections and loses every chunk must not be tried for ever. */
    MAX_ATTEMPTS = 16,
};

/* How long a stopped transfer waits for a peer that is heard but does not answer. */
#define DRAIN_AFTER_DEADLINE_NS SECOND
#define DRAIN_NS (5 * SECOND)

static void count_unsent(struct link *link, struct transfer *transfer, int64_t change)
{
    transfer->unsent += (uint64_t)change;
    if (transfer->size_class != CLASS_EXPRESS)
        link->unsent_bulk += (uint64_t)change;
}

static bool is_complete(const struct transfer *transfer)
{
    return transfer->placed == transfer->bytes && transfer->notified == transfer->notifies &&
           !transfer->held;
}

static void end(struct link *link, struct transfer *transfer)
{
    if (is_complete(transfer))
        transfer->error.status = PLAIT_OK;
    else if ((transfer->in_doubt || transfer->lost) &&
             transfer->error.status != PLAIT_ERR_UNCONFIRMED)
        fail(&transfer->error, PLAIT_ERR_UNCONFIRMED,
             "%s; the peer did not confirm, so what was sent may still take effect",
             transfer->error.text);
    transfer->ended = true;
    if (transfer->size_class == CLASS_EXPRESS)
        link->express_bytes -= transfer->bytes;
    list_remove(&transfer->queued);
    list_remove(&transfer->member);
    list_append(&link->ended, &transfer->member);
}

/* Call after any change to a transfer that has not been forgotten. */
static void review(struct link *link, struct transfer *transfer)
{
    bool drained =
        transfer->stopped && !transfer->touching && (!transfer->sent || transfer->gave_up);
    if (!transfer->ended && (drained || is_complete(transfer)))
        end(link, transfer);
    if (transfer->ended && !transfer->chunks && !list_linked(&transfer->queued)) {
        list_append(&link->forgotten, &transfer->queued);
        link->transfer_count--;
    }
}

static void dispose(struct link *link, struct chunk *chunk)
{
    list_remove(&chunk->queued);
    list_append(&link->spent, &chunk->queued);
    chunk->transfer->chunks--;
}

static void drop_ready_chunks(struct link *link, struct transfer *transfer)
{
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        list_for_each (chunk, &link->ready[size_class], struct chunk, queued) {
            if (transfer->chunks == transfer->sent)
                return;
            if (chunk->transfer == transfer)
                dispose(link, chunk);
        }
    }
}

static void wake_channels_touching(struct link *link, const struct transfer *transfer)
{
    list_for_each (channel, &link->channels, struct channel, member) {
        if ((channel->sending && channel->sending->transfer == transfer) ||
            (channel->receiving && channel->receiving->transfer == transfer)) {
            channel->must_let_go = true;
            channel_wake(link, channel);
        }
    }
}

static void stop(struct link *link, struct transfer *transfer, const struct error *error,
                 uint64_t now_ns)
{
    if (transfer->ended || transfer->stopped)
        return;
    transfer->error = *error;
    transfer->stopped = true;
    transfer->give_up_ns = min_u64(
        now_ns + DRAIN_NS,
        transfer->deadline_ns == NEVER ? NEVER : transfer->deadline_ns + DRAIN_AFTER_DEADLINE_NS);
    count_unsent(link, transfer, -(int64_t)transfer->unsent);
    list_remove(&transfer->queued);
    list_append(&link->draining, &transfer->queued);
    drop_ready_chunks(link, transfer);
    if (transfer->touching)
        wake_channels_touching(link, transfer);
}

void link_stop(struct link *link, struct transfer *transfer, const struct error *error,
               uint64_t now_ns)
{
    if (transfer->ended)
        return;
    stop(link, transfer, error, now_ns);
    review(link, transfer);
    scheduler_wake(link, now_ns);
}

void transfer_abandon(struct link *link, struct transfer *transfer, const struct error *error,
                      uint64_t now_ns)
{
    transfer->gave_up = true;
    stop(link, transfer, error, now_ns);
    review(link, transfer);
}

static void start(struct link *link, struct transfer *transfer, uint64_t now_ns)
{
    enum size_class size_class = transfer->size_class;
    /* On an idle link smaller chunks spread a short transfer over more channels. */
    uint64_t spread = link->unsent_bulk ? MAX_CHUNK_BYTES : transfer->bytes / 8 / 4096 * 4096;
    transfer->chunk_bytes = (uint32_t)min_u64(max_u64(spread, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES);
    count_unsent(link, transfer, (int64_t)transfer->bytes);
    list_append(transfer->staged && transfer->bytes ? &link->unstaged[size_class][transfer->op]
                                                    : &link->uncarved[size_class],
                &transfer->queued);
    review(link, transfer);
    if (!link->express || size_class != CLASS_EXPRESS)
        rails_plan(link, now_ns);
    scheduler_wake(link, now_ns);
}

static enum size_class classify(const struct link *link, const struct transfer *transfer)
{
    uint64_t most = link->express_bytes < MAX_EXPRESS_BACKLOG ? MAX_EXPRESS_BYTES : TINY_BYTES;
    if (!transfer->bytes || transfer->bytes + transfer->message_size <= most)
        return CLASS_EXPRESS;
    return transfer->bytes <= MAX_SHORT_BYTES ? CLASS_SHORT : CLASS_LONG;
}

void link_post(struct link *link, struct transfer *transfer, uint64_t now_ns)
{
    if (!link->transfer_count++) {
        link->stalled = false;
        link->busy_since_ns = now_ns;
        if (!rails_any_open(link))
            rails_start_over(link, now_ns);
    }
    transfer->size_class = classify(link, transfer);
    if (transfer->size_class == CLASS_EXPRESS)
        link->express_bytes += transfer->bytes;
    transfer->serial = ++link->last_serial;
    list_init(&transfer->queued);
    list_append(&link->transfers, &transfer->member);
    link->next_deadline_ns = min_u64(link->next_deadline_ns, transfer->deadline_ns);
    link->busy_until_ns = now_ns + LINGER_NS;
    tick_soon(link, now_ns);
    if (!transfer->held)
        start(link, transfer, now_ns);
}

void link_release_hold(struct link *link, struct transfer *transfer, uint64_t now_ns)
{
    if (transfer->stopped)
        return;
    transfer->held = false;
    start(link, transfer, now_ns);
}

static void expire_deadlines(struct link *link, uint64_t now_ns)
{
    struct error error;
    fail(&error, PLAIT_ERR_TIMEOUT, "the deadline passed");
    link->next_deadline_ns = NEVER;
    list_for_each (transfer, &link->transfers, struct transfer, member) {
        if (transfer->deadline_ns > now_ns) {
            link->next_deadline_ns = min_u64(link->next_deadline_ns, transfer->deadline_ns);
        } else {
            stop(link, transfer, &error, now_ns);
            review(link, transfer);
        }
    }
}

void transfers_tick(struct link *link, bool peer_stalled, uint64_t now_ns)
{
    if (now_ns >= link->next_deadline_ns)
        expire_deadlines(link, now_ns);
    list_for_each (transfer, &link->draining, struct transfer, queued) {
        transfer->gave_up |= peer_stalled || now_ns >= transfer->give_up_ns;
        review(link, transfer);
    }
}

uint32_t transfer_next_bytes(const struct transfer *transfer)
{
    uint64_t bytes = min_u64(transfer->bytes - transfer->carved, transfer->chunk_bytes);
    if (bytes <= MAX_CHUNK_ENTRIES || !transfer->local)
        return (uint32_t)bytes;
    bytes = min_u64(bytes, pieces_reach(transfer->local, transfer->carved, MAX_CHUNK_ENTRIES));
    return (uint32_t)min_u64(bytes,
                             pieces_reach(transfer->remote, transfer->carved, MAX_CHUNK_ENTRIES));
}

static struct chunk *new_chunk(struct link *link, struct transfer *transfer, uint64_t now_ns)
{
    struct chunk *chunk = malloc(sizeof *chunk);
    if (!chunk) {
        struct error error;
        fail_no_memory(&error);
        stop(link, transfer, &error, now_ns);
        return NULL;
    }
    *chunk = (struct chunk){.transfer = transfer, .position = transfer->carved};
    list_init(&chunk->queued);
    transfer->chunks++;
    return chunk;
}

struct chunk *chunk_carve(struct link *link, struct transfer *transfer, uint64_t now_ns)
{
    struct chunk *chunk = new_chunk(link, transfer, now_ns);
    if (!chunk) {
        review(link, transfer);
        return NULL;
    }
    chunk->bytes = transfer_next_bytes(transfer);
    /* Any other notification waits until the last byte is placed. A READ's, if sent with its
     * request, would let the peer reuse memory that a retry reads again. */
    chunk->notifies = transfer->notifies && chunk->bytes == transfer->bytes &&
                      (transfer->op == OP_WRITE || !chunk->bytes);
    transfer->carved += chunk->bytes;
    if (transfer->carved == transfer->bytes)
        list_remove(&transfer->queued);
    return chunk;
}

void chunk_set_touching(struct link *link, struct chunk *chunk, bool touching)
{
    chunk->transfer->touching += (unsigned)touching - chunk->touching;
    chunk->touching = touching;
    if (!touching)
        review(link, chunk->transfer);
}

void chunk_mark_sent(struct link *link, struct chunk *chunk)
{
    struct transfer *transfer = chunk->transfer;
    count_unsent(link, transfer, -(int64_t)chunk->bytes);
    transfer->sent++;
    transfer->in_doubt += chunk_changes_peer(chunk);
    chunk->attempts++;
}

void chunk_unsend(struct chunk *chunk)
{
    list_remove(&chunk->queued);
    chunk->transfer->sent--;
    chunk->transfer->in_doubt -= chunk_changes_peer(chunk);
}

static void count_placed(struct link *link, const struct chunk *chunk, uint64_t now_ns)
{
    struct transfer *transfer = chunk->transfer;
    transfer->placed += chunk->bytes;
    transfer->notified |= chunk->notifies;
    transfer->rails |= chunk->bytes || !transfer->bytes ? 1U << chunk->rail : 0;
    if (transfer->placed < transfer->bytes || transfer->notified == transfer->notifies ||
        transfer->stopped)
        return;
    struct chunk *notification = new_chunk(link, transfer, now_ns);
    if (notification) {
        notification->notifies = true;
        list_append(&link->ready[CLASS_EXPRESS], &notification->queued);
    }
}

void chunk_finish(struct link *link, struct chunk *chunk, const struct error *outcome,
                  uint64_t now_ns)
{
    struct transfer *transfer = chunk->transfer;
    dispose(link, chunk);
    if (outcome->status) {
        stop(link, transfer, outcome, now_ns);
    } else {
        link->rails[chunk->rail].bytes += chunk->bytes;
        if (!transfer->ended)
            count_placed(link, chunk, now_ns);
    }
    review(link, transfer);
}

static struct list *ready_queue(struct link *link, const struct chunk *chunk)
{
    return &link->ready[chunk->bytes ? chunk->transfer->size_class : CLASS_EXPRESS];
}

void chunk_requeue(struct link *link, struct chunk *chunk, uint64_t now_ns)
{
    struct transfer *transfer = chunk->transfer;
    if (transfer->stopped || chunk->attempts == MAX_ATTEMPTS) {
        struct error error;
        fail(&error, PLAIT_ERR_UNREACHABLE, "a chunk was lost %d times, the last because %s",
             MAX_ATTEMPTS, link->rails[chunk->rail].error.text);
        chunk_finish(link, chunk, &error, now_ns);
        return;
    }
    link->rails[chunk->rail].resent_bytes += chunk->bytes;
    count_unsent(link, transfer, chunk->bytes);
    list_prepend(ready_queue(link, chunk), &chunk->queued);
}

void chunk_abandon(struct link *link, struct chunk *chunk, uint64_t now_ns)
{
    struct error error;
    fail(&error, PLAIT_ERR_UNCONFIRMED,
         "a connection was lost, and the peer no longer knows what arrived on it");
    chunk->abandoned = true;
    chunk->transfer->lost |= chunk_changes_peer(chunk);
    chunk_finish(link, chunk, &error, now_ns);
}

struct transfer *link_next_to_stage(struct link *link, enum operation op, bool express)
{
    struct list *queue = &link->unstaged[express ? CLASS_EXPRESS : CLASS_SHORT][op];
    struct list *long_queue = &link->unstaged[CLASS_LONG][op];
    if (!express && (list_empty(queue) || (link->long_stages_next[op] && !list_empty(long_queue))))
        queue = long_queue;
    return link->stalled ? NULL : list_first(queue, struct transfer, queued);
}

void transfers_unstage(struct link *link)
{
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        struct list *ready = &link->ready[size_class];
        for (struct list *node = ready->previous; node != ready;) {
            struct chunk *chunk = container_of(node, struct chunk, queued);
            struct transfer *transfer = chunk->transfer;
            node = node->previous;
            if (!chunk->staging || chunk->attempts ||
                chunk->position + chunk->bytes != transfer->carved)
                continue;
            transfer->carved = chunk->position;
            if (!list_linked(&transfer->queued))
                list_prepend(&link->unstaged[size_class][transfer->op], &transfer->queued);
            dispose(link, chunk);
        }
    }
}

struct chunk *link_stage(struct link *link, struct transfer *transfer, void *staging,
                         uint64_t now_ns)
{
    if (transfer->size_class != CLASS_EXPRESS)
        link->long_stages_next[transfer->op] = transfer->size_class == CLASS_SHORT;
    struct chunk *chunk = chunk_carve(link, transfer, now_ns);
    if (!chunk)
        return NULL;
    chunk->staging = staging;
    if (transfer->op == OP_WRITE) {
        chunk_set_touching(link, chunk, true);
    } else {
        list_append(ready_queue(link, chunk), &chunk->queued);
        scheduler_wake(link, now_ns);
    }
    return chunk;
}

void link_staged(struct link *link, struct chunk *chunk, const struct error *outcome,
                 uint64_t now_ns)
{
    struct transfer *transfer = chunk->transfer;
    /* No review yet: this chunk may be the one that completes a stopped transfer. */
    chunk->touching = false;
    transfer->touching--;
    if (outcome->status || transfer->op == OP_READ)
        chunk_finish(link, chunk, outcome, now_ns);
    else if (transfer->stopped)
        chunk_finish(link, chunk, &transfer->error, now_ns);
    else
        list_append(ready_queue(link, chunk), &chunk->queued);
    scheduler_wake(link, now_ns);
}
