/* Structs that start with `struct_size`, as a caller built against any release passes them. */
#ifndef PLAIT_BASE_OPTIONS_H
#define PLAIT_BASE_OPTIONS_H

#include "base/error.h"

/* Fields that the caller lacks become zero, and `given` may be NULL. Fields that we lack must be
 * zero, since ignoring a request is worse than refusing it. */
plait_status options_read(void *ours, size_t our_size, const void *given, struct error *error);
/* Fills in as much as the caller has room for. */
plait_status info_write(void *given, const void *ours, size_t our_size, struct error *error);

/* The start of most public functions: returns if an argument is missing. */
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return fail(last_error(), PLAIT_ERR_INVALID, "%s needs %s", __func__, #argument);      \
    } while (0)

#endif
