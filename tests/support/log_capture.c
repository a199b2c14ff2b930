#include "log_capture.h"

#include <pthread.h>

struct log_capture {
    pthread_mutex_t lock;
    size_t count;
    char lines[1024][256];
};

struct log_capture *open_log_capture(void)
{
    struct log_capture *capture = scratch(sizeof *capture);
    pthread_mutex_init(&capture->lock, NULL);
    return capture;
}

void capture_line(void *context, plait_log_level level, const char *line)
{
    struct log_capture *capture = context;
    if (getenv("PLAIT_LOG"))
        fprintf(stderr, "%s\n", line);
    pthread_mutex_lock(&capture->lock);
    if (capture->count < COUNT_OF(capture->lines))
        snprintf(capture->lines[capture->count++], sizeof *capture->lines, "%s", line);
    pthread_mutex_unlock(&capture->lock);
}

size_t count_lines_with(struct log_capture *capture, const char *words)
{
    size_t count = 0;
    pthread_mutex_lock(&capture->lock);
    for (size_t i = 0; i < capture->count; i++)
        count += strstr(capture->lines[i], words) != NULL;
    pthread_mutex_unlock(&capture->lock);
    return count;
}
