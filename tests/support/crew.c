#include "crew.h"

#include <pthread.h>
#include <stdatomic.h>

struct crew {
    void (*work)(void *context, size_t number);
    void *context;
    atomic_size_t next_number;
    size_t count;
    pthread_t threads[];
};

void expectation_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: expected %s (last error: %s)\n", file, line, condition,
            plait_last_error());
    abort();
}

static void *run_member(void *argument)
{
    struct crew *crew = argument;
    crew->work(crew->context, crew->next_number++);
    return NULL;
}

static void join_crew(void *thing)
{
    struct crew *crew = thing;
    for (size_t i = 0; i < crew->count; i++)
        pthread_join(crew->threads[i], NULL);
}

void *start_crew(size_t count, void (*work)(void *context, size_t number), void *context)
{
    struct crew *crew = own(scratch(sizeof *crew + count * sizeof(pthread_t)), join_crew);
    crew->work = work;
    crew->context = context;
    for (; crew->count < count; crew->count++)
        assert_int_equal(pthread_create(&crew->threads[crew->count], NULL, run_member, crew), 0);
    return crew;
}
