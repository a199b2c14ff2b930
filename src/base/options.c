#include "base/options.h"

#include "base/util.h"

#include <string.h>

enum {
    MAX_STRUCT_SIZE = 4096
};

static plait_status read_size(const void *given, size_t *size, struct error *error)
{
    memcpy(size, given, sizeof *size);
    if (*size < sizeof *size || *size > MAX_STRUCT_SIZE)
        return fail(error, PLAIT_ERR_INVALID, "struct_size is not set; use PLAIT_INIT");
    return PLAIT_OK;
}

plait_status options_read(void *ours, size_t our_size, const void *given, struct error *error)
{
    size_t size = 0;
    memset(ours, 0, our_size);
    if (!given)
        return PLAIT_OK;
    if (read_size(given, &size, error))
        return error->status;
    for (size_t i = our_size; i < size; i++)
        if (((const uint8_t *)given)[i])
            return fail(error, PLAIT_ERR_INVALID,
                        "an option is set that Plait " PLAIT_VERSION " does not have");
    memcpy(ours, given, min_u64(size, our_size));
    return PLAIT_OK;
}

plait_status info_write(void *given, const void *ours, size_t our_size, struct error *error)
{
    size_t size = 0;
    if (read_size(given, &size, error))
        return error->status;
    memset(given, 0, size);
    memcpy(given, ours, min_u64(size, our_size));
    memcpy(given, &size, sizeof size);
    return PLAIT_OK;
}
