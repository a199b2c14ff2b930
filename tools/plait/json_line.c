#include "json_line.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 64

static void advance(struct json_reader *reader)
{
    reader->next = getc_unlocked(reader->file);
}

static bool take(struct json_reader *reader, int character)
{
    if (reader->next != character)
        return false;
    advance(reader);
    return true;
}

static int peek(struct json_reader *reader)
{
    while (reader->next == ' ' || reader->next == '\t')
        advance(reader);
    return reader->next;
}

static bool take_token(struct json_reader *reader, int character)
{
    return peek(reader) == character && take(reader, character);
}

static bool at_line_end(const struct json_reader *reader)
{
    return reader->next == '\n' || reader->next == '\r' || reader->next == EOF;
}

static bool expected(const struct json_reader *reader, const char *what)
{
    if (at_line_end(reader))
        return fail("expected %s, but the line ends", what);
    if (isprint(reader->next))
        return fail("expected %s, not '%c'", what, reader->next);
    return fail("expected %s, not the byte 0x%02x", what, (unsigned)reader->next);
}

bool json_start(struct json_reader *reader, FILE *file)
{
    *reader = (struct json_reader){.file = file, .line = 1};
    advance(reader);
    if (reader->next == 0xff || reader->next == 0xfe)
        return fail("this looks like UTF-16; save it as UTF-8");
    if (reader->next == 0x1f)
        return fail("this looks compressed; unpack it first");
    return true;
}

bool json_find_line(struct json_reader *reader)
{
    /* Files joined with cat have a byte order mark in the middle too. */
    for (;; reader->line++) {
        if (take(reader, 0xef) && take(reader, 0xbb))
            take(reader, 0xbf);
        bool carriage_return = take_token(reader, '\r');
        if (!take(reader, '\n') && !carriage_return)
            return reader->next != EOF;
    }
}

bool json_end_line(struct json_reader *reader)
{
    peek(reader);
    return at_line_end(reader) || expected(reader, "one object a line");
}

/* Escapes are stepped over, not decoded: no key of ours needs one. */
static bool read_string(struct json_reader *reader, char text[JSON_WORD_SIZE])
{
    if (!take_token(reader, '"'))
        return expected(reader, "a key in double quotes");
    size_t length = 0;
    for (bool escaped = false; escaped || reader->next != '"'; advance(reader)) {
        if (at_line_end(reader))
            return expected(reader, "a closing quote");
        escaped = !escaped && reader->next == '\\';
        if (length < JSON_WORD_SIZE - 1)
            text[length++] = (char)reader->next;
    }
    text[length] = '\0';
    return take(reader, '"');
}

/* A number or a literal. */
static bool read_word(struct json_reader *reader, char text[JSON_WORD_SIZE], const char *what)
{
    size_t length = 0;
    for (int next = peek(reader); isalnum(next) || (next > 0 && strchr("+-.", next));
         next = reader->next) {
        if (length == JSON_WORD_SIZE - 1)
            return fail("a value is longer than any number");
        text[length++] = (char)next;
        advance(reader);
    }
    text[length] = '\0';
    return length > 0 || expected(reader, what);
}

static bool is_number(const char *text)
{
    char *end;
    (void)strtod(text, &end);
    return !*end && !text[strspn(text, "0123456789+-.eE")];
}

bool json_number(struct json_reader *reader, char text[JSON_WORD_SIZE])
{
    return read_word(reader, text, "a number") &&
           (is_number(text) || fail("expected a number, not %s", text));
}

static bool read_members(struct json_reader *reader, bool keyed, json_value_fn *value,
                         void *context)
{
    int closing = keyed ? '}' : ']';
    if (take_token(reader, closing))
        return true;
    if (++reader->depth > MAX_DEPTH)
        return fail("values nest deeper than %d", MAX_DEPTH);
    do {
        char key[JSON_WORD_SIZE];
        if (keyed && !read_string(reader, key))
            return false;
        if (keyed && !take_token(reader, ':'))
            return expected(reader, "':'");
        if (!value(reader, keyed ? key : NULL, context))
            return false;
    } while (take_token(reader, ','));
    reader->depth--;
    return take_token(reader, closing) || expected(reader, keyed ? "',' or '}'" : "',' or ']'");
}

bool json_object(struct json_reader *reader, json_value_fn *member, void *context)
{
    return take_token(reader, '{') ? read_members(reader, true, member, context)
                                   : expected(reader, "one JSON object a line, starting with '{'");
}

bool json_array(struct json_reader *reader, json_value_fn *element, void *context)
{
    return take_token(reader, '[') ? read_members(reader, false, element, context)
                                   : expected(reader, "a list");
}

bool json_skip(struct json_reader *reader, const char *key, void *context)
{
    (void)key;
    char text[JSON_WORD_SIZE];
    switch (peek(reader)) {
    case '{':
        return json_object(reader, json_skip, context);
    case '[':
        return json_array(reader, json_skip, context);
    case '"':
        return read_string(reader, text);
    default:
        return read_word(reader, text, "a value");
    }
}
