/* All parsing and encoding goes through this bounded reader and writer. Integers are little-endian.
 * Past the end they yield zeros or drop bytes and set `overrun`, so callers check once. */
#ifndef PLAIT_BASE_BYTES_H
#define PLAIT_BASE_BYTES_H

#include "base/util.h"

#include <endian.h>
#include <string.h>

struct reader {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

struct writer {
    uint8_t *start; /* NULL only counts, to size a buffer */
    size_t size, capacity;
    bool overrun;
};

static inline struct reader reader_of(const void *bytes, size_t size)
{
    return (struct reader){.at = bytes, .left = size};
}

/* NULL past the end. */
static inline const uint8_t *read_view(struct reader *in, size_t size)
{
    if (size > in->left) {
        *in = (struct reader){.at = in->at, .overrun = true};
        return NULL;
    }
    const uint8_t *view = in->at;
    in->at += size;
    in->left -= size;
    return view;
}

static inline void read_bytes(struct reader *in, void *bytes, size_t size)
{
    const uint8_t *view = read_view(in, size);
    if (view)
        memcpy(bytes, view, size);
    else
        memset(bytes, 0, size);
}

static inline uint64_t read_integer(struct reader *in, size_t size)
{
    uint64_t value = 0;
    read_bytes(in, &value, size);
    return le64toh(value);
}

#define read_u8(in) ((uint8_t)read_integer(in, 1))
#define read_u16(in) ((uint16_t)read_integer(in, 2))
#define read_u32(in) ((uint32_t)read_integer(in, 4))
#define read_u64(in) read_integer(in, 8)

/* Seven bits a byte, lowest first; the top bit says that more follow. */
static inline uint64_t read_varint(struct reader *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = read_u8(in);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    in->overrun = true;
    return 0;
}

/* A length byte and that many bytes. `text` has room for 256. */
static inline void read_text(struct reader *in, char *text)
{
    uint8_t length = read_u8(in);
    read_bytes(in, text, length);
    text[length] = '\0';
}

static inline struct writer writer_of(void *bytes, size_t capacity)
{
    return (struct writer){.start = bytes, .capacity = capacity};
}

static inline void write_bytes(struct writer *out, const void *bytes, size_t size)
{
    if (size > out->capacity - out->size) {
        out->overrun = true;
        return;
    }
    if (out->start && size)
        memcpy(out->start + out->size, bytes, size);
    out->size += size;
}

static inline void write_integer(struct writer *out, uint64_t value, size_t size)
{
    value = htole64(value);
    write_bytes(out, &value, size);
}

#define write_u8(out, value) write_integer(out, value, 1)
#define write_u16(out, value) write_integer(out, value, 2)
#define write_u32(out, value) write_integer(out, value, 4)
#define write_u64(out, value) write_integer(out, value, 8)

static inline void write_varint(struct writer *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        write_u8(out, value | 0x80);
    write_u8(out, value);
}

static inline void write_text(struct writer *out, const char *text)
{
    size_t length = strnlen(text, UINT8_MAX);
    write_u8(out, length);
    write_bytes(out, text, length);
}

/* Leaves a gap, and returns a writer for filling it once its contents are known. */
static inline struct writer write_later(struct writer *out, size_t size)
{
    if (size > out->capacity - out->size) {
        out->overrun = true;
        return writer_of(NULL, 0);
    }
    out->size += size;
    return writer_of(out->start ? out->start + out->size - size : NULL, size);
}

#endif
