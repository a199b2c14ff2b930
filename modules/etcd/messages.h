/* etcd's messages as its gateway writes them: bytes in base64, 64-bit numbers as strings, and
 * fields that are zero left out. */
#ifndef PLAIT_MODULES_ETCD_MESSAGES_H
#define PLAIT_MODULES_ETCD_MESSAGES_H

#include "discovery/etcd/module.h"

#include <jansson.h>

/* These return NULL for want of memory. */
json_t *message_key(const char *key);
json_t *message_number(int64_t number);
json_t *message_transaction(const struct etcd_transaction *transaction);
/* The keys after `last`, which is as etcd sent it, or NULL at the start. */
json_t *message_page(const char *prefix, const json_t *last, unsigned limit);
json_t *message_watch(const char *prefix, int64_t first_revision);

/* A reply, without a stream's wrapping, or the error that it reports. The caller releases it. */
plait_status message_parse(const char *text, size_t size, json_t **reply, struct error *error);
/* 0 if the field is missing or no number. */
int64_t message_read_number(const json_t *object, const char *field);
plait_status message_read_entry(const json_t *reply, struct etcd_entry *entry, struct error *error);
plait_status message_read_token(const json_t *reply, struct etcd_token *token, struct error *error);
/* False for a key that cannot be an agent's. */
bool message_read_key(const json_t *pair, char key[ETCD_KEY_SIZE]);
/* False for anything but the deletion of a key that could be an agent's. */
bool message_read_deletion(const json_t *change, struct etcd_event *event);

#endif
