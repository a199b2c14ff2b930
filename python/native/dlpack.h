/* The layout of DLPack's structs, before and since its version 1. */
#ifndef PLAIT_PYTHON_DLPACK_H
#define PLAIT_PYTHON_DLPACK_H

#include <stdint.h>

enum {
    DLPACK_MAJOR_VERSION = 1,

    DLPACK_DEVICE_CPU = 1,
    DLPACK_DEVICE_CUDA = 2,
    DLPACK_DEVICE_CUDA_HOST = 3,
    DLPACK_DEVICE_CUDA_MANAGED = 13,

    DLPACK_TYPE_INT = 0,
    DLPACK_TYPE_UINT = 1,

    DLPACK_FLAG_READ_ONLY = 1 << 0,
    DLPACK_FLAG_COPIED = 1 << 1,
};

struct dlpack_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t dimensions;
    uint8_t type, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in items; NULL when contiguous */
    uint64_t byte_offset;
};

struct dlpack_legacy {
    struct dlpack_tensor tensor;
    void *context;
    void (*deleter)(struct dlpack_legacy *self);
};

struct dlpack_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dlpack_versioned *self);
    uint64_t flags;
    struct dlpack_tensor tensor;
};

#endif
