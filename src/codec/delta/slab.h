/* One slab in host memory. Any thread. `bytes`, `base` and `scratch` have SLAB_BYTES. */
#ifndef PLAIT_CODEC_DELTA_SLAB_H
#define PLAIT_CODEC_DELTA_SLAB_H

#include "codec/delta/format.h"

/* The part of a span's piece that is in one slab. */
struct slab_piece {
    uint64_t address;
    uint32_t at, length; /* in the slab */
    bool casts;
};

/* Start with a zeroed `piece`. It uses up `slab`. */
bool slab_next_piece(struct slab *slab, struct slab_piece *piece);

/* The slab as the snapshot would have it: where it lies, or else gathered into `scratch`. The
 * spans' addresses count from `origin`. */
const uint8_t *slab_read(struct slab slab, uintptr_t origin, uint8_t *scratch);
void slab_write(struct slab slab, const uint8_t *bytes);
plait_digest slab_digest(const uint8_t *bytes);

/* `changes` has room for SLAB_VALUES. Returns how many there are. */
uint32_t slab_find_changes(const uint8_t *bytes, const uint8_t *base, uint32_t *changes);
void slab_apply(const struct slab *slab, const uint32_t *changes, size_t count);
/* Turns the digest of `base` into that of the slab with the changes. False unless they ascend. */
bool slab_predict_digest(const uint8_t *base, const uint32_t *changes, size_t count,
                         plait_digest *digest);
/* Applies to `bytes`, which the slab's spans gathered from a snapshot, that snapshot's delta. */
void slab_apply_cut(struct slab slab, const plait_delta *delta, uint8_t *bytes);

#endif
