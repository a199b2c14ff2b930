/* What the kernel and a NIC offer of devmem TCP, which receives into GPU memory. It only asks:
 * nothing is bound or changed, and it needs no privilege. */
#ifndef PLAIT_TOPOLOGY_DEVMEM_H
#define PLAIT_TOPOLOGY_DEVMEM_H

#include <stdbool.h>

struct devmem_support {
    bool receives, sends;
};

enum header_split {
    HEADER_SPLIT_UNKNOWN, /* the driver does not say, so it has none to offer */
    HEADER_SPLIT_OFF,
    HEADER_SPLIT_ON
};

struct devmem_support devmem_of_kernel(void);
/* Whether upstream Linux has devmem TCP in the driver of this name. */
bool devmem_driver_known(const char *driver);
enum header_split nic_header_split(const char *name);

#endif
