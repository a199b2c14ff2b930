/* What plugins say. They have one logger for the process, so its lines go to the oldest listener.
 * NCCL_DEBUG chooses which, and only so many pass each second. Any thread. */
#ifndef PLAIT_CHANNEL_NCCLNET_PLUGIN_LOG_H
#define PLAIT_CHANNEL_NCCLNET_PLUGIN_LOG_H

#include "base/list.h"
#include "base/log.h"

struct plugin_listener {
    struct logger logger;
    struct list member;
};

/* Lines go where `like` sends its own. */
void plugin_log_join(struct plugin_listener *listener, const struct logger *like);
void plugin_log_leave(struct plugin_listener *listener);

void plugin_log(int level, unsigned long subsystems, const char *file, int line, const char *format,
                ...) __attribute__((format(printf, 5, 6)));

/* A result code says little, so errors quote the plugin's warning of the last few seconds, whatever
 * NCCL_DEBUG says. Empty, or ready to be appended. */
struct plugin_warning {
    char text[160];
};
struct plugin_warning plugin_recent_warning(void);

#endif
