/* Each decoder rewrites a list of tokens, which is one string here with a byte between them that UTF-8 never
 * has. */
#include <ctype.h>
#include <stdio.h>

#include "text/component.h"

#define SEPARATOR "\xff"

typedef struct token_list {
    char *bytes;
    size_t size;
    bool has_failed;
} token_list;

/* What one pass over the tokens works with. */
typedef struct pass {
    const cJSON *json;
    nd_string from, to;
    FILE *out;
    nd_string rest; /* the tokens after this one; NULL bytes after the last */
    bool is_first;
} pass;

static void put(pass *self, nd_string text)
{
    fwrite(text.bytes, 1, text.size, self->out);
}

static nd_string take_token(nd_string *rest)
{
    const char *end = memchr(rest->bytes, *SEPARATOR, rest->size);
    nd_string token = {rest->bytes, end ? (size_t)(end - rest->bytes) : rest->size};
    *rest = end ? bd_text_after(*rest, token.size + 1) : (nd_string){0};
    return token;
}

static void finish(token_list *list, FILE *out, token_list *next)
{
    list->has_failed |= !out || ferror(out);
    if (out && (fclose(out) != 0 || !next->bytes))
        list->has_failed = true;
    free(list->bytes);
    list->bytes = next->bytes;
    list->size = next->size;
}

/* Rewrites each token, or with `is_whole` the list at once. */
static void rewrite(token_list *list, pass self, bool is_whole, void (*write)(pass *self, nd_string token))
{
    if (list->has_failed)
        return;
    token_list next = {0};
    self.out = open_memstream(&next.bytes, &next.size);
    self.rest = (nd_string){list->bytes, list->size};
    if (self.out && is_whole)
        write(&self, self.rest);
    for (self.is_first = true; self.out && !is_whole && self.rest.bytes; self.is_first = false) {
        fputs(self.is_first ? "" : SEPARATOR, self.out);
        write(&self, take_token(&self.rest));
    }
    finish(list, self.out, &next);
}

static void write_replaced(pass *self, nd_string text)
{
    for (const char *found;
         self->from.size && (found = memmem(text.bytes, text.size, self->from.bytes, self->from.size));) {
        size_t before = (size_t)(found - text.bytes);
        put(self, (nd_string){text.bytes, before});
        put(self, self->to);
        text = bd_text_after(text, before + self->from.size);
    }
    put(self, text);
}

static void replace(token_list *list, const char *from, const char *to)
{
    rewrite(list, (pass){.from = bd_string(from), .to = bd_string(to)}, true, write_replaced);
}

static void write_word_piece(pass *self, nd_string token)
{
    const char *prefix = bd_json_text(self->json, "prefix");
    bool continues = !self->is_first && bd_has_prefix(token, prefix);
    fputs(self->is_first || continues ? "" : " ", self->out);
    put(self, bd_text_after(token, continues ? strlen(prefix) : 0));
}

static void decode_word_pieces(token_list *list, const cJSON *json)
{
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    rewrite(list, (pass){json}, false, write_word_piece);
    for (size_t i = 0; i < BD_COUNT(cleanups) && bd_json_flag(json, "cleanup", true); i++)
        replace(list, cleanups[i][0], cleanups[i][1]);
}

static void write_metaspace(pass *self, nd_string token)
{
    bool has_prefix = strcmp(bd_json_text(self->json, "prepend_scheme"), "never") != 0;
    self->from = bd_string(bd_json_text(self->json, "replacement"));
    self->to = bd_string(self->is_first && has_prefix ? "" : " ");
    write_replaced(self, token);
}

static void write_suffixed(pass *self, nd_string token)
{
    self->from = bd_string(bd_json_text(self->json, "suffix"));
    self->to = bd_string(self->rest.bytes ? " " : "");
    write_replaced(self, token);
}

static void write_stripped(pass *self, nd_string token)
{
    int32_t code = bd_first_character(bd_string(bd_json_text(self->json, "content"))).code;
    const cJSON *start = bd_json_member(self->json, "start"), *stop = bd_json_member(self->json, "stop");
    for (int i = 0; start && i < start->valueint && token.size && bd_first_character(token).code == code; i++)
        token = bd_text_after(token, bd_first_character(token).size);
    for (int i = 0; stop && i < stop->valueint && token.size && bd_last_character(token).code == code; i++)
        token.size -= bd_last_character(token).size;
    put(self, token);
}

/* A token with a character that stands for no byte stays as it is. */
static void put_bytes(pass *self, nd_string token)
{
    bool are_bytes = true;
    bd_character next;
    for (nd_string rest = token; (next = bd_first_character(rest)).size;
         rest = bd_text_after(rest, next.size))
        are_bytes &= bd_character_to_byte(next.code) >= 0;
    for (; are_bytes && (next = bd_first_character(token)).size; token = bd_text_after(token, next.size))
        fputc(bd_character_to_byte(next.code), self->out);
    put(self, token);
}

static void write_bytes(pass *self, nd_string list)
{
    while (list.bytes)
        put_bytes(self, take_token(&list));
}

/* How many bytes of an invalid sequence could have begun a character; at least 1. */
static size_t invalid_size(nd_string text)
{
    size_t size = BD_MIN(text.size, 3);
    for (; size > 1; size--) {
        char completed[4] = {'\x80', '\x80', '\x80', '\x80'};
        if (bd_utf8_length(memcpy(completed, text.bytes, size), sizeof completed) > size)
            break;
    }
    return size;
}

static void write_valid(pass *self, nd_string text)
{
    while (text.size) {
        size_t size = bd_utf8_length(text.bytes, text.size);
        put(self, size ? (nd_string){text.bytes, size} : bd_string("\uFFFD"));
        text = bd_text_after(text, size ? size : invalid_size(text));
    }
}

/* The byte of a token such as <0x0A>, or -1. */
static int byte_of(nd_string token)
{
    bool is_byte = token.size == 6 && bd_has_prefix(token, "<0x") && isxdigit((uint8_t)token.bytes[3]) &&
                   isxdigit((uint8_t)token.bytes[4]) && token.bytes[5] == '>';
    return is_byte ? (int)strtol(token.bytes + 3, NULL, 16) : -1;
}

/* A run of bytes becomes one token, or a U+FFFD for each if it is not UTF-8. It is gathered in its own place.
 */
static void write_byte_run(pass *self, nd_string token)
{
    if (byte_of(token) < 0) {
        put(self, token);
        return;
    }
    char *run = (char *)token.bytes;
    size_t size = 0, valid = 0;
    run[size++] = (char)byte_of(token);
    for (nd_string rest = self->rest; rest.bytes && byte_of(token = take_token(&rest)) >= 0;
         self->rest = rest)
        run[size++] = (char)byte_of(token);
    for (size_t more = 1; valid < size && more; valid += more)
        more = bd_utf8_length(run + valid, size - valid);
    if (valid == size)
        put(self, (nd_string){run, size});
    for (size_t i = 0; valid < size && i < size; i++)
        fputs(i ? SEPARATOR "\uFFFD" : "\uFFFD", self->out);
}

/* NOLINTNEXTLINE(misc-no-recursion): BD_JSON_MAX_DEPTH bounds it */
static bd_status decode(token_list *list, const cJSON *json, bd_error *err)
{
    const char *type = bd_json_text(json, "type"),
               *literal = bd_json_text(bd_json_member(json, "pattern"), "String");
    if (strcmp(type, "Sequence") == 0) {
        BD_JSON_EACH (part, bd_json_member(json, "decoders"))
            BD_TRY(decode(list, part, err));
    } else if (!json || strcmp(type, "Fuse") == 0) {
        replace(list, SEPARATOR, json ? "" : " ");
    } else if (strcmp(type, "WordPiece") == 0) {
        decode_word_pieces(list, json);
    } else if (strcmp(type, "ByteLevel") == 0) {
        rewrite(list, (pass){0}, true, write_bytes);
        rewrite(list, (pass){0}, true, write_valid);
    } else if (strcmp(type, "Metaspace") == 0) {
        rewrite(list, (pass){json}, false, write_metaspace);
    } else if (strcmp(type, "BPEDecoder") == 0) {
        rewrite(list, (pass){json}, false, write_suffixed);
    } else if (strcmp(type, "Strip") == 0) {
        rewrite(list, (pass){json}, false, write_stripped);
    } else if (strcmp(type, "ByteFallback") == 0) {
        rewrite(list, (pass){0}, false, write_byte_run);
    } else if (strcmp(type, "Replace") == 0 && *literal) {
        replace(list, literal, bd_json_text(json, "content"));
    } else {
        return bd_fail(err, BD_UNSUPPORTED, "batchd cannot follow the tokenizer's decoder \"%s\"",
                       bd_quote(bd_string(type)).text);
    }
    return BD_OK;
}

bd_status bd_decode(const bd_tokenizer *tokenizer, const nd_string *tokens, size_t count, char **out,
                    size_t *size, bd_error *err)
{
    token_list list = {0}, joined = {0};
    pass self = {.out = open_memstream(&joined.bytes, &joined.size)};
    for (size_t i = 0; self.out && i < count; i++) {
        fputs(i ? SEPARATOR : "", self.out);
        put(&self, tokens[i]);
    }
    finish(&list, self.out, &joined);
    bd_status status = decode(&list, bd_json_member(tokenizer->root, "decoder"), err);
    replace(&list, SEPARATOR, "");
    if (status != BD_OK || list.has_failed) {
        free(list.bytes);
        return status != BD_OK ? status : bd_no_memory(err);
    }
    *out = list.bytes;
    *size = list.size;
    return BD_OK;
}
