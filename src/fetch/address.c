#include "fetch/address.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

enum {
    LONGEST_PART = 96
};

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* A name in the cache has "--" for the slash, so the hub allows none elsewhere. */
static bool is_part(const char *text, size_t size)
{
    if (!size || size > LONGEST_PART || !is_word_character(text[0]) || !is_word_character(text[size - 1]))
        return false;
    for (size_t i = 1; i < size; i++)
        if (!is_word_character(text[i]) && ((text[i] != '-' && text[i] != '.') || text[i] == text[i - 1]))
            return false;
    return true;
}

bool bd_hf_is_id(nd_string text)
{
    const char *slash = memchr(text.bytes, '/', text.size);
    size_t size = slash ? (size_t)(slash - text.bytes) : 0;
    return slash && is_part(text.bytes, size) && is_part(slash + 1, text.size - size - 1);
}

static bool is_hash_in(const char *text, const char *digits)
{
    size_t size = strspn(text, digits);
    return !text[size] && (size == 40 || size == 64);
}

bool bd_hf_is_hash(const char *text)
{
    return is_hash_in(text, "0123456789abcdef");
}

static bool append_parts(const char *path, char out[BD_HF_NAME_SIZE])
{
    if (*path == '/')
        return false;
    for (size_t used = strlen(out); *path; path += strspn(path, "/")) {
        nd_string part = {path, strcspn(path, "/")};
        path += part.size;
        if (bd_string_is(part, "."))
            continue;
        if (bd_string_is(part, "..") || part.size > NAME_MAX || used + 1 + part.size >= BD_HF_NAME_SIZE)
            return false;
        for (size_t i = 0; i < part.size; i++)
            if (iscntrl((unsigned char)part.bytes[i]) || part.bytes[i] == '\\')
                return false;
        used += (size_t)sprintf(out + used, "%s%.*s", used ? "/" : "", (int)part.size, part.bytes);
    }
    return true;
}

bool bd_hf_join(const char *folder, const char *name, char out[BD_HF_NAME_SIZE])
{
    *out = '\0';
    return append_parts(folder, out) && append_parts(name, out);
}

/* huggingface_hub writes the slashes of refs/pr/1 as they are, or as %2F. */
static bool read_revision(nd_string text, char out[BD_HF_REVISION_SIZE])
{
    if (text.size >= BD_HF_REVISION_SIZE)
        return false;
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        bool is_slash = text.size - i >= 3 && strncasecmp(text.bytes + i, "%2F", 3) == 0;
        out[size++] = *(is_slash ? "/" : text.bytes + i);
        i += is_slash ? 2 : 0;
    }
    out[size] = '\0';
    bool is_commit = is_hash_in(out, "0123456789abcdefABCDEF");
    for (size_t i = 0; is_commit && i < size; i++)
        out[i] = (char)tolower((unsigned char)out[i]);
    char joined[BD_HF_NAME_SIZE];
    return size && !strchr(out, ' ') && bd_hf_join("", out, joined) && strcmp(joined, out) == 0;
}

static nd_string without_last_slashes(nd_string text)
{
    while (text.size && text.bytes[text.size - 1] == '/')
        text.size--;
    return text;
}

bd_status bd_hf_address_parse(const char *text, bd_hf_address *out, bd_error *err)
{
    bd_quotation quoted = bd_quote(bd_string(text));
    if (!bd_hf_is_address(text))
        return bd_fail(err, BD_INVALID, "%s: expected hf://ORG/NAME or hf://ORG/NAME@REVISION", quoted.text);
    nd_string rest = without_last_slashes(bd_string_trim(bd_string(text + strlen("hf://"))));
    const char *at = memchr(rest.bytes, '@', rest.size);
    nd_string id = {rest.bytes, at ? (size_t)(at - rest.bytes) : rest.size};
    nd_string revision = at ? (nd_string){at + 1, rest.size - id.size - 1} : bd_string("main");
    if (bd_has_prefix(id, "models/") && !bd_hf_is_id(id))
        id = (nd_string){id.bytes + strlen("models/"), id.size - strlen("models/")};
    if (!bd_hf_is_id(id))
        return bd_fail(
            err, BD_INVALID,
            "%s: expected hf://ORG/NAME or hf://ORG/NAME@REVISION, with the publisher and the name "
            "that the model's page shows, as in hf://sentence-transformers/all-MiniLM-L6-v2",
            quoted.text);
    if (!read_revision(revision, out->revision))
        return bd_fail(err, BD_INVALID, "%s: expected a branch, a tag or a commit after the @", quoted.text);
    bool is_main = strcmp(out->revision, "main") == 0;
    snprintf(out->id, sizeof out->id, "%.*s", (int)id.size, id.bytes);
    char *end = stpcpy(stpcpy(out->text, "hf://"), out->id);
    if (!is_main)
        stpcpy(stpcpy(end, "@"), out->revision);
    return BD_OK;
}
