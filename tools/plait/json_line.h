/* Reads JSON lines as a stream, so that no line, however long, takes memory. */
#ifndef PLAIT_TOOL_JSON_LINE_H
#define PLAIT_TOOL_JSON_LINE_H

#include "support.h"

#include <stdio.h>

/* Longer keys are cut to this size, and longer numbers refused. */
#define JSON_WORD_SIZE 64

struct json_reader {
    FILE *file;
    int next; /* the character after those read, or EOF */
    size_t line;
    unsigned depth;
};

/* Reads one value. `key` is NULL in an array. */
typedef bool json_value_fn(struct json_reader *reader, const char *key, void *context);

bool json_start(struct json_reader *reader, FILE *file);
/* Skips blank lines. False at the end of the file. */
bool json_find_line(struct json_reader *reader);
bool json_end_line(struct json_reader *reader);

bool json_object(struct json_reader *reader, json_value_fn *member, void *context);
bool json_array(struct json_reader *reader, json_value_fn *element, void *context);
/* The number's text, which strtod accepts whole. */
bool json_number(struct json_reader *reader, char text[JSON_WORD_SIZE]);
json_value_fn json_skip;

#endif
