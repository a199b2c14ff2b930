/* Where an unpack device left a receive: fragments of a bounce buffer on the GPU, listed in host
 * memory. Only the public device handle is used, never the plugin's requests. */
#ifndef PLAIT_CHANNEL_NCCLNET_UNPACK_H
#define PLAIT_CHANNEL_NCCLNET_UNPACK_H

#include "channel/ncclnet/plugin.h"
#include "memory/gpu.h"

enum {
    UNPACK_DEPTH = 16
};

struct unpack_lists {
    struct fragment fragments[UNPACK_DEPTH][MAX_FRAGMENTS];
    uint64_t counts[UNPACK_DEPTH];
};

struct unpack_queue {
    const struct unpack_lists *lists;
    uint64_t bounce, bounce_bytes;
};

/* In the GPU's context; it waits for a copy into `pinned`, which needs 24 bytes. */
plait_status unpack_queue_open(struct unpack_queue *queue,
                               const struct plugin_device_handle *handle, void *pinned,
                               struct error *error);
/* For the comm's receive `number`, counted from 0, once it is done. Copies its fragments and puts
 * them in order. They must lie in the buffer and cover `bytes` exactly once. */
plait_status unpack_queue_read(const struct unpack_queue *queue, uint64_t number, uint32_t bytes,
                               struct fragment *fragments, uint32_t *count, struct error *error);

#endif
