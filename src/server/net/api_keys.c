#include "server/net/api_keys.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <strings.h>

enum {
    MOST_KEYS = 1024, /* a request is compared with every one */
    MOST_FILE_BYTES = 1 << 20,
};

/* Digests are all of one length, so comparing them tells nothing of a key's. */
struct bd_api_keys {
    EVP_MD *sha256;
    size_t count;
    uint8_t digests[MOST_KEYS][BD_DIGEST_SIZE];
};

static bool is_blank(char character)
{
    return character == ' ' || character == '\t' || character == '\r';
}

static nd_string after(nd_string text, size_t skipped)
{
    while (skipped < text.size && is_blank(text.bytes[skipped]))
        skipped++;
    return (nd_string){text.bytes + skipped, text.size - skipped};
}

static bool is_empty_or_comment(nd_string text)
{
    return text.size == 0 || text.bytes[0] == '#' || text.bytes[0] == ';';
}

static bool take_digest(const bd_api_keys *keys, nd_string key, uint8_t *out)
{
    if (EVP_Digest(key.bytes, key.size, out, NULL, keys ? keys->sha256 : EVP_sha256(), NULL))
        return true;
    ERR_clear_error();
    return false;
}

static bd_status read_line(bd_api_keys *keys, nd_string line, bd_error *err)
{
    line = after(line, bd_has_prefix(line, "\xEF\xBB\xBF") ? 3 : 0);
    if (is_empty_or_comment(line))
        return BD_OK;
    nd_string key = {line.bytes, 0};
    for (; key.size < line.size && !is_blank(key.bytes[key.size]); key.size++) {
        unsigned char character = (unsigned char)key.bytes[key.size];
        if (character <= ' ' || character > '~')
            return bd_fail(
                err, BD_INVALID,
                "a key may have only printable ASCII, but byte %zu is not; is the file plain UTF-8 text?",
                key.size + 1);
    }
    if (!is_empty_or_comment(after(line, key.size)))
        return bd_fail(err, BD_INVALID, "expected one key, with no spaces in it; a comment begins with #");
    if (key.bytes[0] == '"' || key.bytes[0] == '\'')
        return bd_fail(err, BD_INVALID, "expected a key without quotes");
    if (keys->count == MOST_KEYS)
        return bd_fail(err, BD_TOO_LARGE, "there may be at most %d keys", MOST_KEYS);
    return take_digest(keys, key, keys->digests[keys->count++]) ? BD_OK : bd_no_memory(err);
}

static bd_status read_lines(bd_api_keys *keys, const char *path, nd_string text, bd_error *err)
{
    size_t number = 1;
    for (size_t start = 0, end = 0; start < text.size; start = ++end) {
        while (end < text.size && text.bytes[end] != '\n' && text.bytes[end] != '\r')
            end++;
        if (read_line(keys, (nd_string){text.bytes + start, end - start}, err) != BD_OK)
            return bd_error_prefix(err, "%s:%zu", path, number);
        number += !bd_has_prefix((nd_string){text.bytes + end, text.size - end}, "\r\n");
    }
    if (keys->count == 0)
        return bd_fail(err, BD_INVALID, "%s holds no key; add one, or unset api_key_file to let everyone in",
                       path);
    return BD_OK;
}

bd_status bd_api_keys_read(const char *path, bd_api_keys **out, bd_error *err)
{
    BD_AUTO(bd_api_keys) keys = calloc(1, sizeof *keys);
    BD_AUTO_FREE char *text = malloc(MOST_FILE_BYTES + 1);
    if (!keys || !text || !(keys->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL)))
        return bd_no_memory(err);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", path, strerror(errno));
    size_t size = fread(text, 1, MOST_FILE_BYTES + 1, file);
    bd_status status = ferror(file)             ? bd_fail(err, BD_INVALID, "%s: %s", path, strerror(errno))
                       : size > MOST_FILE_BYTES ? bd_fail(err, BD_TOO_LARGE, "%s is larger than 1 MiB", path)
                                                : read_lines(keys, path, (nd_string){text, size}, err);
    fclose(file);
    OPENSSL_cleanse(text, size);
    if (status == BD_OK)
        *out = BD_TAKE(keys);
    return status;
}

void bd_api_keys_free(bd_api_keys *keys)
{
    if (keys)
        EVP_MD_free(keys->sha256);
    free(keys);
}

bd_credential bd_api_keys_credential(const bd_api_keys *keys, nd_string authorization)
{
    static const char scheme[] = "Bearer ";
    bd_credential credential = {.is_given = authorization.size > strlen(scheme) &&
                                            strncasecmp(authorization.bytes, scheme, strlen(scheme)) == 0};
    if (credential.is_given)
        credential.has_failed = !take_digest(keys, after(authorization, strlen(scheme)), credential.digest);
    return credential;
}

bd_status bd_api_keys_check(const bd_api_keys *keys, const bd_credential *credential, bd_error *err)
{
    if (!credential->is_given)
        return bd_fail(err, BD_UNAUTHENTICATED,
                       "this server needs a key, sent as the header Authorization: Bearer KEY");
    if (credential->has_failed)
        return bd_no_memory(err);
    unsigned matches = 0;
    for (size_t i = 0; i < keys->count; i++)
        matches |= CRYPTO_memcmp(keys->digests[i], credential->digest, BD_DIGEST_SIZE) == 0;
    return matches ? BD_OK : bd_fail(err, BD_UNAUTHENTICATED, "the key is not valid");
}
