#include "stream/frames.h"
#include "stream/stream.h"

#include <stdio.h>
#include <stdlib.h>

struct shared_link {
    struct initiator *initiator;
    unsigned users;
    struct list member;
};

void stream_table_init(struct stream_table *table, struct link_backend *backend)
{
    table->backend = backend;
    backend->streams = (struct stream_receiver){table, stream_chunk_begins, stream_chunk_ends};
    lock_init(&table->lock, RANK_STREAM_TABLE);
    for (unsigned i = 0; i < STREAM_BUCKETS; i++)
        list_init(&table->buckets[i]);
    list_init(&table->links);
}

void stream_table_add(struct stream_table *table, plait_stream *stream)
{
    lock_acquire(&table->lock);
    list_append(&table->buckets[stream->key % STREAM_BUCKETS], &stream->member);
    lock_release(&table->lock);
}

void stream_table_remove(struct stream_table *table, plait_stream *stream)
{
    lock_acquire(&table->lock);
    list_remove(&stream->member);
    lock_release(&table->lock);
}

plait_stream *stream_table_find(struct stream_table *table, uint64_t key)
{
    plait_stream *found = NULL;
    lock_acquire(&table->lock);
    list_for_each (stream, &table->buckets[key % STREAM_BUCKETS], plait_stream, member)
        if (stream->key == key)
            found = stream;
    if (found)
        ref_take(&found->references);
    lock_release(&table->lock);
    return found;
}

static struct shared_link *start_link(struct stream_table *table, const struct contact *far,
                                      struct error *error)
{
    struct shared_link *link = calloc(1, sizeof *link);
    if (!link) {
        fail_no_memory(error);
        return NULL;
    }
    /* An address has no room for a name. The first endpoint is often loopback. */
    unsigned named = far->endpoints.count > 1 && far->endpoints.at[0].kind == ENDPOINT_LOOPBACK;
    struct metadata peer = {.identity = far->identity, .endpoints = far->endpoints};
    snprintf(peer.name, sizeof peer.name, "%s",
             address_format(&far->endpoints.at[named].address).text);
    if (initiator_start(table->backend, &peer, NULL, &link->initiator, error)) {
        free(link);
        return NULL;
    }
    list_append(&table->links, &link->member);
    return link;
}

plait_status stream_link_join(struct stream_table *table, const struct contact *far,
                              struct initiator **initiator, struct error *error)
{
    struct shared_link *found = NULL;
    lock_acquire(&table->lock);
    list_for_each (link, &table->links, struct shared_link, member)
        if (memcmp(&link->initiator->peer, &far->identity, sizeof far->identity) == 0)
            found = link;
    if (found)
        pair_search_update(found->initiator, &far->endpoints, NULL);
    else
        found = start_link(table, far, error);
    if (found) {
        found->users++;
        *initiator = found->initiator;
        ref_take(&found->initiator->base.references);
    }
    lock_release(&table->lock);
    return found ? PLAIT_OK : error->status;
}

void stream_link_leave(struct stream_table *table, struct initiator *initiator)
{
    struct shared_link *unused = NULL;
    lock_acquire(&table->lock);
    list_for_each (link, &table->links, struct shared_link, member) {
        if (link->initiator != initiator)
            continue;
        link->users--;
        if (!link->users) {
            list_remove(&link->member);
            unused = link;
        }
    }
    lock_release(&table->lock);
    if (!unused)
        return;
    initiator_shut(initiator, PLAIT_ERR_CANCELLED, "the stream was closed");
    initiator_release(initiator);
    free(unused);
}
