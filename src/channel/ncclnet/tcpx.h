/* What Google's GPUDirect-TCPX plugin needs beyond the ABI. */
#ifndef PLAIT_CHANNEL_NCCLNET_TCPX_H
#define PLAIT_CHANNEL_NCCLNET_TCPX_H

#include "channel/ncclnet/plugin.h"

bool plugin_is_tcpx(const struct plugin *plugin);
/* Refuses variables with which it would hang or lose data. */
plait_status tcpx_check_environment(struct error *error);
/* Refuses a peer's handle that would make it follow a pointer. */
plait_status tcpx_check_handle(const struct plugin *plugin, const struct plugin_handle *handle,
                               struct error *error);
/* Around listen, connect and accept. Two of TCPX's at once could each import the bounce buffer, and
 * the second would unmap the first. They do not block, so taking turns costs nothing. */
void tcpx_begin_turn(const struct plugin *plugin);
void tcpx_end_turn(const struct plugin *plugin);
/* How long it sleeps on purpose while it connects; 0 for any other plugin. */
uint64_t tcpx_sleep_ns(const struct plugin *plugin);

#endif
