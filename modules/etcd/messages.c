#include "messages.h"

#include <inttypes.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

static json_t *message_bytes(const void *bytes, size_t size)
{
    unsigned char *text = size < INT_MAX / 2 ? malloc(size / 3 * 4 + 5) : NULL;
    if (!text)
        return NULL;
    json_t *string = json_stringn_nocheck((char *)text, EVP_EncodeBlock(text, bytes, (int)size));
    free(text);
    return string;
}

json_t *message_key(const char *key)
{
    return message_bytes(key, strlen(key));
}

json_t *message_number(int64_t number)
{
    return json_sprintf("%" PRId64, number);
}

static json_t *message_change(const struct etcd_change *change, int64_t lease)
{
    if (change->erase)
        return json_pack("{s:{s:o}}", "request_delete_range", "key", message_key(change->key));
    return json_pack("{s:{s:o,s:o,s:o}}", "request_put", "key", message_key(change->key), "value",
                     message_bytes(change->value, change->size), "lease", message_number(lease));
}

static json_t *message_conditions(const struct etcd_transaction *transaction)
{
    if (transaction->condition == ETCD_ALWAYS)
        return json_array();
    json_t *key = message_key(transaction->changes[0].key);
    if (transaction->condition == ETCD_IF_OURS)
        return json_pack("[{s:o,s:s,s:s,s:o}]", "key", key, "result", "EQUAL", "target", "LEASE",
                         "lease", message_number(transaction->lease));
    return json_pack("[{s:o,s:s,s:s,s:o}]", "key", key, "result", "EQUAL", "target", "CREATE",
                     "create_revision", message_number(0));
}

json_t *message_transaction(const struct etcd_transaction *transaction)
{
    const struct etcd_change *changes = transaction->changes;
    json_t *first = message_change(&changes[0], transaction->lease);
    json_t *all = NULL;
    if (changes[1].key)
        all = json_pack("[o,o]", first, message_change(&changes[1], transaction->lease));
    else
        all = json_pack("[o]", first);
    return json_pack("{s:o,s:o}", "compare", message_conditions(transaction), "success", all);
}

/* The first key past all that start with `prefix`, which holds a slash. */
static json_t *message_end_of(const char *prefix)
{
    unsigned char end[ETCD_KEY_SIZE];
    size_t size = strnlen(prefix, sizeof end);
    memcpy(end, prefix, size);
    while (end[size - 1] == UCHAR_MAX)
        size--;
    end[size - 1]++;
    return message_bytes(end, size);
}

json_t *message_watch(const char *prefix, int64_t first_revision)
{
    return json_pack("{s:{s:o,s:o,s:[s],s:o}}", "create_request", "key", message_key(prefix),
                     "range_end", message_end_of(prefix), "filters", "NOPUT", "start_revision",
                     message_number(first_revision));
}

static plait_status status_of_grpc(json_int_t code)
{
    switch (code) {
    case 3:  /* invalid argument, which is what a request gets that is too large or has no user */
    case 11: /* out of range */
        return PLAIT_ERR_INVALID;
    case 5:
        return PLAIT_ERR_NOT_FOUND;
    case 7:  /* permission denied */
    case 16: /* unauthenticated */
        return PLAIT_ERR_AUTH;
    case 8: /* resource exhausted */
        return PLAIT_ERR_LIMIT;
    default:
        return PLAIT_ERR_UNREACHABLE;
    }
}

/* A lone reply has the code and the message at its top, and a stream under "error". */
static plait_status read_refusal(const json_t *message, struct error *error)
{
    const json_t *inner = json_object_get(message, "error");
    const json_t *refusal = json_is_object(inner) ? inner : message;
    const json_t *code = json_object_get(refusal, "grpc_code");
    if (!code)
        code = json_object_get(refusal, "code");
    const char *words = json_string_value(json_object_get(refusal, "message"));
    if (!words || !*words)
        return fail(error, PLAIT_ERR_PROTOCOL,
                    "it does not answer as etcd 3.4 or later does with --enable-grpc-gateway");
    return fail(error, status_of_grpc(json_integer_value(code)), "%.200s", words);
}

plait_status message_parse(const char *text, size_t size, json_t **reply, struct error *error)
{
    json_t *message = json_loadb(text, size, 0, NULL);
    json_t *result = json_object_get(message, "result");
    if (!result)
        result = message;
    plait_status status = PLAIT_OK;
    if (json_object_get(result, "header"))
        *reply = json_incref(result);
    else
        status = read_refusal(message, error);
    json_decref(message);
    return status;
}

int64_t message_read_number(const json_t *object, const char *field)
{
    const json_t *value = json_object_get(object, field);
    if (json_is_string(value))
        return strtoll(json_string_value(value), NULL, 10);
    return json_integer_value(value);
}

static size_t room_to_decode(const json_t *string)
{
    return json_string_length(string) / 4 * 3 + 1;
}

/* False unless `string` is base64, which it is not if it is empty. */
static bool decode(const json_t *string, unsigned char *bytes, size_t *size)
{
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    if (!length || length % 4 || length > INT_MAX)
        return false;
    int decoded = EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)length);
    int padding = (text[length - 1] == '=') + (text[length - 2] == '=');
    *size = (size_t)(decoded - padding);
    return decoded >= padding;
}

plait_status message_read_entry(const json_t *reply, struct etcd_entry *entry, struct error *error)
{
    const json_t *pair = json_array_get(json_object_get(reply, "kvs"), 0);
    const json_t *value = json_object_get(pair, "value");
    *entry = (struct etcd_entry){
        .exists = pair != NULL,
        .lease = message_read_number(pair, "lease"),
        .created = message_read_number(pair, "create_revision"),
        .read_at = message_read_number(json_object_get(reply, "header"), "revision")};
    if (!json_string_length(value))
        return PLAIT_OK;
    entry->value = malloc(room_to_decode(value));
    if (!entry->value)
        return fail_no_memory(error);
    if (decode(value, entry->value, &entry->size))
        return PLAIT_OK;
    free(entry->value);
    return fail(error, PLAIT_ERR_PROTOCOL, "etcd sent a value that is not base64");
}

plait_status message_read_token(const json_t *reply, struct etcd_token *token, struct error *error)
{
    const json_t *string = json_object_get(reply, "token");
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    if (length >= sizeof token->text)
        return fail(error, PLAIT_ERR_LIMIT, "its token is over %zu bytes", sizeof token->text - 1);
    /* It goes into a header as it is. */
    size_t visible = 0;
    while (visible < length && text[visible] > ' ' && text[visible] <= '~')
        visible++;
    if (!length || visible < length)
        return fail(error, PLAIT_ERR_PROTOCOL, "it answers a password with no valid token");
    memcpy(token->text, text, length + 1);
    return PLAIT_OK;
}

bool message_read_key(const json_t *pair, char key[ETCD_KEY_SIZE])
{
    const json_t *string = json_object_get(pair, "key");
    size_t size = 0;
    if (room_to_decode(string) > ETCD_KEY_SIZE || !decode(string, (unsigned char *)key, &size))
        return false;
    key[size] = '\0';
    return strlen(key) == size;
}

bool message_read_deletion(const json_t *change, struct etcd_event *event)
{
    const char *type = json_string_value(json_object_get(change, "type"));
    const json_t *pair = json_object_get(change, "kv");
    *event = (struct etcd_event){.deleted_at = message_read_number(pair, "mod_revision")};
    return type && strcmp(type, "DELETE") == 0 && message_read_key(pair, event->key);
}

/* The next possible key is the same with a zero byte more. */
static json_t *message_key_after(const json_t *last)
{
    unsigned char *bytes = malloc(room_to_decode(last));
    size_t size = 0;
    json_t *next = NULL;
    if (bytes && decode(last, bytes, &size)) {
        bytes[size] = 0;
        next = message_bytes(bytes, size + 1);
    }
    free(bytes);
    return next;
}

json_t *message_page(const char *prefix, const json_t *last, unsigned limit)
{
    json_t *first = last ? message_key_after(last) : message_key(prefix);
    return json_pack("{s:o,s:o,s:b,s:o}", "key", first, "range_end", message_end_of(prefix),
                     "keys_only", true, "limit", message_number(limit));
}
