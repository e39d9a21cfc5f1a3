#include "fetch/environment.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/util.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    USUAL_TIMEOUT_S = 30,
    LONGEST_TIMEOUT_S = 86400,
};

/* The value of the first of these variables that has one, or NULL. */
static const char *first_set(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

static bool is_true(const char *value)
{
    nd_string word = bd_string_trim(bd_string(value ? value : ""));
    return bd_string_is(word, "1") || bd_string_is_word(word, "on") || bd_string_is_word(word, "yes") ||
           bd_string_is_word(word, "true");
}

bool bd_hf_switch(const char *name)
{
    return is_true(getenv(name));
}

bool bd_hf_is_offline(void)
{
    return is_true(first_set(BD_NAMES("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")));
}

/* Joins the two, with the home folder for a leading ~. */
static bd_status expand(const char *path, const char *rest, char out[BD_HF_SETTING_SIZE], bd_error *err)
{
    const char *home = "";
    char strings[4096];
    struct passwd entry, *user = NULL;
    if (path[0] == '~' && (path[1] == '/' || !path[1])) {
        path++;
        home = first_set(BD_NAMES("HOME"));
        if (!home && getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) == 0 && user)
            home = user->pw_dir;
    }
    if (!home)
        return bd_fail(err, BD_INVALID, "this user has no home folder; set HF_HOME to a folder for models");
    if (snprintf(out, BD_HF_SETTING_SIZE, "%s%s%s", home, path, rest) >= BD_HF_SETTING_SIZE)
        return bd_fail(err, BD_INVALID,
                       "the path of the hub's cache is too long; set HF_HOME to a shorter one");
    return BD_OK;
}

/* The path that one of `names` gives, or else `usual` in HF_HOME. */
static bd_status find_path(const char *const *names, const char *usual, char out[BD_HF_SETTING_SIZE],
                           bd_error *err)
{
    const char *own = first_set(names), *home = first_set(BD_NAMES("HF_HOME"));
    const char *caches = first_set(BD_NAMES("XDG_CACHE_HOME"));
    if (own)
        return expand(own, "", out, err);
    char rest[32];
    snprintf(rest, sizeof rest, "%s/%s", home ? "" : "/huggingface", usual);
    return expand(home ? home : caches ? caches : "~/.cache", rest, out, err);
}

bd_status bd_hf_cache_folder(char out[BD_HF_SETTING_SIZE], bd_error *err)
{
    return find_path(BD_NAMES("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", out, err);
}

static nd_string strip(nd_string text)
{
    while (text.size && isspace((unsigned char)text.bytes[text.size - 1]))
        text.size--;
    while (text.size && isspace((unsigned char)*text.bytes))
        text = (nd_string){text.bytes + 1, text.size - 1};
    return text;
}

static bool is_one_word(nd_string text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isgraph((unsigned char)text.bytes[i]))
            return false;
    return text.size < BD_HF_SETTING_SIZE;
}

static bd_status take_token(nd_string text, const char *origin, bd_hf_hub *out, bd_error *err)
{
    if (bd_has_prefix(text, BYTE_ORDER_MARK))
        text = (nd_string){text.bytes + strlen(BYTE_ORDER_MARK), text.size - strlen(BYTE_ORDER_MARK)};
    text = strip(text);
    if (!is_one_word(text))
        return bd_fail(err, BD_INVALID, "%s: expected a token, which is one word of ASCII", origin);
    snprintf(out->token, sizeof out->token, "%.*s", (int)text.size, text.bytes);
    return BD_OK;
}

static bd_status read_token(bd_hf_hub *out, bd_error *err)
{
    if (bd_hf_switch("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return BD_OK;
    const char *given = first_set(BD_NAMES("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"));
    BD_TRY(take_token(bd_string(given ? given : ""), "HF_TOKEN", out, err));
    char path[BD_HF_SETTING_SIZE], text[2 * BD_HF_SETTING_SIZE];
    if (*out->token || find_path(BD_NAMES("HF_TOKEN_PATH"), "token", path, &(bd_error){0}) != BD_OK)
        return BD_OK;
    FILE *file = fopen(path, "re");
    if (!file) {
        if (errno != ENOENT && errno != ENOTDIR)
            bd_log(BD_LOG_WARNING, "%s: %s; going on without a token", path, strerror(errno));
        return BD_OK;
    }
    size_t size = fread(text, 1, sizeof text, file);
    (void)fclose(file);
    return take_token((nd_string){text, size}, path, out, err);
}

static bd_status read_endpoint(bd_hf_hub *out, bd_error *err)
{
    const char *given = first_set(BD_NAMES("HF_ENDPOINT"));
    nd_string url = strip(bd_string(given ? given : "https://huggingface.co"));
    while (url.size && url.bytes[url.size - 1] == '/')
        url.size--;
    snprintf(out->endpoint, sizeof out->endpoint, "%.*s", (int)url.size, url.bytes);
    if (!is_one_word(url) || strpbrk(out->endpoint, "?#") ||
        (strncasecmp(out->endpoint, "https://", 8) != 0 && strncasecmp(out->endpoint, "http://", 7) != 0))
        return bd_fail(err, BD_INVALID, "HF_ENDPOINT: expected a URL such as https://huggingface.co");
    const char *at = strrchr(out->endpoint, '@'), *host = at ? at + 1 : strchr(out->endpoint, '/') + 2;
    snprintf(out->host, sizeof out->host, "%.*s", (int)strcspn(host, "/"), host);
    return BD_OK;
}

static bd_status read_timeout(const char *name, uint64_t *ns, bd_error *err)
{
    const char *given = first_set(BD_NAMES(name));
    char *rest = "";
    double seconds = given ? strtod(given, &rest) : USUAL_TIMEOUT_S;
    if (strip(bd_string(rest)).size || !(seconds > 0))
        return bd_fail(err, BD_INVALID, "%s: expected a number of seconds", name);
    *ns = (uint64_t)(BD_MIN(seconds, LONGEST_TIMEOUT_S) * (double)BD_NS_PER_S);
    return BD_OK;
}

bd_status bd_hf_hub_read(bd_hf_hub *out, bd_error *err)
{
    *out =
        (bd_hf_hub){.ca_file = first_set(BD_NAMES("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")),
                    .ca_folder = first_set(BD_NAMES("SSL_CERT_DIR"))};
    BD_TRY(read_endpoint(out, err));
    BD_TRY(read_timeout("HF_HUB_ETAG_TIMEOUT", &out->head_ns, err));
    BD_TRY(read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &out->body_ns, err));
    return read_token(out, err);
}
