#include "serve/conversation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PULSE_PERIOD_NS (250 * NS_PER_MS)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "messages and patterns are not swapped");

static uint64_t timeval_ns(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_usec * 1000;
}

struct usage own_usage(void)
{
    struct rusage self = {0};
    getrusage(RUSAGE_SELF, &self);
    return (struct usage){.cpu_ns = timeval_ns(self.ru_utime) + timeval_ns(self.ru_stime),
                          .peak_rss_bytes = (uint64_t)self.ru_maxrss * KIB};
}

bool message_take(plait_agent *agent, int64_t timeout_ms, struct received *received)
{
    *received = (struct received){0};
    for (;; timeout_ms = 0) {
        plait_notification *taken;
        plait_status status = plait_notification_take(agent, timeout_ms, &taken);
        if (status != PLAIT_OK)
            return status == PLAIT_PENDING || succeeded(status, NULL);
        if (taken->size >= sizeof received->message &&
            memcmp(taken->message, PROTOCOL_NAME, sizeof PROTOCOL_NAME) == 0) {
            memcpy(&received->message, taken->message, sizeof received->message);
            received->tail = (const char *)taken->message + sizeof received->message;
            received->tail_size = taken->size - sizeof received->message;
            received->notification = taken;
            return true;
        }
        plait_notification_free(taken);
    }
}

void received_free(struct received *received)
{
    plait_notification_free(received->notification);
    received->notification = NULL;
}

/* Sends a pulse unless the one before is still on its way. */
static bool beat(struct conversation *conversation, plait_transfer **pulse)
{
    plait_status status = *pulse ? plait_transfer_wait(*pulse, 0) : PLAIT_OK;
    if (status == PLAIT_PENDING)
        return true;
    if (status != PLAIT_ERR_BUSY && !succeeded(status, NULL))
        return false;
    plait_transfer_release(*pulse);
    *pulse = NULL;
    return conversation_send(conversation, (struct message){.kind = MESSAGE_PULSE}, NULL, 0, pulse);
}

/* False if the conversation ended first. */
static bool rest(struct conversation *conversation)
{
    struct timespec until = timespec_of(now_ns() + PULSE_PERIOD_NS);
    pthread_mutex_lock(&conversation->lock);
    if (!conversation->ending)
        pthread_cond_timedwait(&conversation->ended, &conversation->lock, &until);
    bool ending = conversation->ending;
    pthread_mutex_unlock(&conversation->lock);
    return !ending;
}

static void *send_pulses(void *argument)
{
    struct conversation *conversation = argument;
    plait_transfer *pulse = NULL;
    while (!conversation->lost && rest(conversation)) {
        if (!beat(conversation, &pulse)) {
            snprintf(conversation->loss, sizeof conversation->loss, "%s", failure());
            conversation->lost = true;
        }
    }
    plait_transfer_release(pulse);
    return NULL;
}

bool conversation_start(struct conversation *conversation, plait_agent *agent, plait_peer *peer,
                        uint64_t id)
{
    *conversation = (struct conversation){
        .agent = agent, .peer = peer, .id = id, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&conversation->ended, &monotonic);
    pthread_condattr_destroy(&monotonic);
    int error = pthread_create(&conversation->pulse, NULL, send_pulses, conversation);
    conversation->pulsing = error == 0;
    if (error)
        return fail("cannot start a thread: %s", strerror(error));
    return true;
}

void conversation_end(struct conversation *conversation)
{
    if (conversation->pulsing) {
        pthread_mutex_lock(&conversation->lock);
        conversation->ending = true;
        pthread_cond_signal(&conversation->ended);
        pthread_mutex_unlock(&conversation->lock);
        pthread_join(conversation->pulse, NULL);
    }
    plait_peer_close(conversation->peer);
}

void conversation_address(const struct conversation *conversation, struct message *message)
{
    memcpy(message->protocol, PROTOCOL_NAME, sizeof PROTOCOL_NAME);
    message->conversation = conversation->id;
}

bool conversation_send(struct conversation *conversation, struct message message, const void *tail,
                       size_t tail_size, plait_transfer **transfer)
{
    conversation_address(conversation, &message);
    size_t size = sizeof message + tail_size;
    char *bytes = allocate_zeroed(size, 1);
    memcpy(bytes, &message, sizeof message);
    if (tail_size)
        memcpy(bytes + sizeof message, tail, tail_size);
    bool ok = succeeded(plait_notify(conversation->peer, bytes, size, transfer), NULL);
    free(bytes);
    return ok;
}

bool conversation_receive(struct conversation *conversation, int64_t timeout_ms,
                          struct received *received)
{
    for (;; timeout_ms = 0) {
        if (!message_take(conversation->agent, timeout_ms, received))
            return false;
        if (!received->notification)
            break;
        if (received->message.conversation == conversation->id) {
            conversation->heard_ns = now_ns();
            if (received->message.kind != MESSAGE_PULSE)
                return true;
        }
        received_free(received);
    }
    /* Judged with the queue empty, so that time spent away from it does not count as silence. */
    if (conversation->lost)
        return fail("%s", conversation->loss);
    if (conversation->heard_ns && now_ns() - conversation->heard_ns > SILENCE_LIMIT_S * NS_PER_S)
        return fail("silent for %d s", SILENCE_LIMIT_S);
    return true;
}
