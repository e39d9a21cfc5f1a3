#include "fetch/reply.h"

#include <ctype.h>
#include <stdio.h>

enum {
    MOST_DIGITS = 15
};

static void begin_head(bd_hf_reply *reply, int status)
{
    reply->status = status;
    reply->length = reply->range_start = reply->range_total = reply->retry_after_s = BD_HF_UNKNOWN;
    *reply->etag = *reply->error_code = *reply->error_message = '\0';
}

void bd_hf_reply_init(bd_hf_reply *reply)
{
    *reply = (bd_hf_reply){.linked_size = BD_HF_UNKNOWN};
    begin_head(reply, 0);
}

static int64_t read_number(nd_string text)
{
    if (!text.size || text.size > MOST_DIGITS)
        return BD_HF_UNKNOWN;
    int64_t number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((unsigned char)text.bytes[i]))
            return BD_HF_UNKNOWN;
        number = 10 * number + (text.bytes[i] - '0');
    }
    return number;
}

/* It may be quoted, and marked as weak by a proxy that compresses. Keeps a value that is there already. */
static void read_hash(nd_string text, char out[BD_HF_HASH_SIZE])
{
    if (bd_has_prefix(text, "W/"))
        text = (nd_string){text.bytes + 2, text.size - 2};
    if (text.size >= 2 && text.bytes[0] == '"' && text.bytes[text.size - 1] == '"')
        text = (nd_string){text.bytes + 1, text.size - 2};
    if (*out || text.size >= BD_HF_HASH_SIZE)
        return;
    for (size_t i = 0; i < text.size; i++)
        out[i] = (char)tolower((unsigned char)text.bytes[i]);
    out[text.size] = '\0';
    if (strlen(out) != text.size || !bd_hf_is_hash(out))
        *out = '\0';
}

/* bytes FIRST-LAST/TOTAL */
static void read_range(bd_hf_reply *reply, nd_string text)
{
    if (!bd_string_is_word(bd_string_cut(&text, ' '), "bytes"))
        return;
    reply->range_start = read_number(bd_string_cut(&text, '-'));
    bd_string_cut(&text, '/');
    reply->range_total = read_number(text);
}

/* Text that does not fit is left out whole: a cut could keep a part of a secret that it repeats. */
static void read_text(nd_string text, char *out, size_t size)
{
    snprintf(out, size, "%.*s", text.size < size ? (int)text.size : 0, text.size ? text.bytes : "");
}

static void read_header(bd_hf_reply *reply, nd_string name, nd_string value)
{
    if (bd_string_is_word(name, "content-length"))
        reply->length = read_number(value);
    else if (bd_string_is_word(name, "content-range"))
        read_range(reply, value);
    else if (bd_string_is_word(name, "retry-after"))
        reply->retry_after_s = read_number(value);
    else if (bd_string_is_word(name, "etag"))
        read_hash(value, reply->etag);
    else if (bd_string_is_word(name, "x-linked-etag"))
        read_hash(value, reply->linked_etag);
    else if (bd_string_is_word(name, "x-repo-commit"))
        read_hash(value, reply->commit);
    else if (bd_string_is_word(name, "x-linked-size") && reply->linked_size == BD_HF_UNKNOWN)
        reply->linked_size = read_number(value);
    else if (bd_string_is_word(name, "x-error-code"))
        read_text(value, reply->error_code, sizeof reply->error_code);
    else if (bd_string_is_word(name, "x-error-message"))
        read_text(value, reply->error_message, sizeof reply->error_message);
}

bool bd_hf_reply_read(bd_hf_reply *reply, nd_string line)
{
    while (line.size && (line.bytes[line.size - 1] == '\n' || line.bytes[line.size - 1] == '\r'))
        line.size--;
    if (!line.size)
        return true;
    if (bd_has_prefix(line, "HTTP/")) {
        bd_string_cut(&line, ' ');
        int64_t status = read_number(bd_string_cut(&line, ' '));
        begin_head(reply, status >= 100 && status <= 999 ? (int)status : 0);
    } else {
        nd_string name = bd_string_cut(&line, ':');
        read_header(reply, name, bd_string_trim(line));
    }
    return false;
}

void bd_hf_reply_describe(const bd_hf_reply *reply, bd_hf_file *file)
{
    memcpy(file->checksum, *reply->linked_etag ? reply->linked_etag : reply->etag, sizeof file->checksum);
    file->size = reply->linked_size;
    if (file->size == BD_HF_UNKNOWN && reply->status == 200)
        file->size = reply->length;
}
