/* An agent's streams by key, and the links that they share. Any thread. */
#ifndef PLAIT_STREAM_TABLE_H
#define PLAIT_STREAM_TABLE_H

#include "base/error.h"
#include "base/list.h"

#include "base/lock.h"

enum {
    STREAM_BUCKETS = 256
};

struct stream_table {
    struct link_backend *backend;
    struct lock lock;
    struct list buckets[STREAM_BUCKETS];
    struct list links;
};

struct initiator;
struct contact;

/* The backend then hands it the WRITEs that name a stream. */
void stream_table_init(struct stream_table *table, struct link_backend *backend);
void stream_table_add(struct stream_table *table, plait_stream *stream);
void stream_table_remove(struct stream_table *table, plait_stream *stream);
/* A reference, or NULL. */
plait_stream *stream_table_find(struct stream_table *table, uint64_t key);

/* A reference to the link to that agent. stream_link_leave() must follow, after which the
 * reference is still to be released. */
plait_status stream_link_join(struct stream_table *table, const struct contact *far,
                              struct initiator **initiator, struct error *error);
void stream_link_leave(struct stream_table *table, struct initiator *initiator);

#endif
