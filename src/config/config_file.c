/* Reads the INI file. inih splits the lines; the reader that feeds it counts them, refuses long ones and
 * notes the sections, whose names inih would cut and which it hides when they are empty. */
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "config/keys.h"
#include "fetch/address.h"

#define NO_BREAK_SPACE "\xc2\xa0"

enum {
    LONGEST_LINE = 8192,
    MOST_LINES = 100000,
};

typedef struct reader {
    bd_config *config;
    const char *path;
    FILE *file;
    int line;
    char written[LONGEST_LINE + 1]; /* that line */
    const char *plain;              /* and inih's copy, whose spaces are all plain */
    bd_section section;
    bd_setting *settings; /* NULL before the first section */
    bd_error *err;
    bool has_failed;
} reader;

static char *unquote(char *text)
{
    size_t size = strlen(text);
    if (size < 2 || !strchr("\"'", text[0]) || text[size - 1] != text[0])
        return text;
    text[size - 1] = '\0';
    return text + 1;
}

/* Text from a web page brings no-break spaces. Each becomes two plain ones, so all else keeps its place. */
static char *make_spaces_plain(char *text)
{
    for (char *at = text; (at = strstr(at, NO_BREAK_SPACE));)
        memset(at, ' ', strlen(NO_BREAK_SPACE));
    return text;
}

/* Gives a part of the line its own spaces back. */
static char *as_written(const reader *r, char *part)
{
    return memcpy(part, r->written + (part - r->plain), strlen(part));
}

static bool is_only_comment(char *rest)
{
    return strchr(";#", *bd_trim(make_spaces_plain(rest)));
}

/* `text` is what follows the opening bracket. */
static bd_status enter_section(reader *r, char *text)
{
    char *rest = text, *name = bd_trim(strsep(&rest, "]"));
    if (!rest || !is_only_comment(rest))
        return bd_fail(r->err, BD_INVALID, "expected a line of the form [section]");
    BD_TRY(bd_section_find(strsep(&name, " \t"), &r->section, r->err));
    r->settings = r->config->settings;
    if (r->section == BD_SECTION_MODEL)
        return bd_config_model(r->config, name ? unquote(as_written(r, bd_trim(name))) : "", &r->settings,
                               r->err);
    return name ? bd_fail(r->err, BD_INVALID, "only a [model NAME] section has a name") : BD_OK;
}

/* A line ends in LF, CRLF or CR. */
static bd_status read_line(reader *r, char *line)
{
    size_t size = 0;
    int c;
    while ((c = getc(r->file)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0')
            return bd_fail(r->err, BD_INVALID, "this is not plain text; save it as UTF-8");
        if (size == LONGEST_LINE)
            return bd_fail(r->err, BD_TOO_LARGE, "the line is longer than %d bytes", LONGEST_LINE);
        line[size++] = (char)c;
    }
    line[size] = '\0';
    if (c == '\r' && (c = getc(r->file)) != '\n')
        (void)ungetc(c, r->file);
    if (ferror(r->file))
        return bd_fail(r->err, BD_INVALID, "%s", strerror(errno));
    if (r->line > MOST_LINES)
        return bd_fail(r->err, BD_TOO_LARGE, "the file has more than %d lines", MOST_LINES);

    memcpy(r->written, line, size + 1);
    r->plain = make_spaces_plain(line);
    char *text = bd_trim(line + (strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0));
    if (*text != '[')
        return BD_OK;
    BD_TRY(enter_section(r, text + 1));
    *line = '\0';
    return BD_OK;
}

static char *next_line(char *line, BD_UNUSED int size, void *context)
{
    reader *r = context;
    if (r->has_failed || feof(r->file))
        return NULL;
    r->line++;
    r->has_failed = read_line(r, line) != BD_OK;
    return r->has_failed ? NULL : line;
}

/* What inih has `found`, as it was written. That may have ended at a # or ; inside quotes. */
static char *copy_value(const reader *r, const char *found)
{
    char *value = strdup(r->written + (found - r->plain));
    if (!value)
        return NULL;
    size_t size = strlen(found);
    char *closing = size && strchr("\"'", *value) ? strchr(value + 1, *value) : NULL;
    if (closing && closing >= value + size && is_only_comment(closing + 1))
        size = (size_t)(closing + 1 - value);
    value[size] = '\0';
    return value;
}

/* A relative path, or a socket's, starts from the file's folder. NULL if there is no memory. */
static char *resolve(const reader *r, bd_value_kind kind, char *quoted)
{
    const char *value = unquote(quoted), *slash = strrchr(r->path, '/');
    bool is_socket = kind == BD_VALUE_ADDRESS && strncasecmp(value, "unix:", strlen("unix:")) == 0;
    const char *path = is_socket ? value + strlen("unix:") : value;
    if (!slash || *path == '/' || !*path || bd_hf_is_address(path) || (!is_socket && kind != BD_VALUE_PATH))
        return strdup(value);
    char *joined;
    if (asprintf(&joined, "%s%.*s/%s", is_socket ? "unix:" : "", (int)(slash - r->path), r->path, path) < 0)
        return NULL;
    return joined;
}

static bd_status give(reader *r, const char *name, const char *found)
{
    bd_key key;
    if (!r->settings)
        return bd_fail(r->err, BD_INVALID, "expected a section such as [server] before it");
    BD_TRY(bd_key_find(r->section, name, &key, r->err));
    bd_value_kind kind = bd_keys[key].kind;
    BD_AUTO_FREE char *copy = bd_value_is_text(kind) ? copy_value(r, found) : strdup(found);
    BD_AUTO_FREE char *value = copy ? resolve(r, kind, copy) : NULL;
    return value ? bd_setting_give(r->settings, key, value, r->line, r->err) : bd_no_memory(r->err);
}

static int take_pair(void *context, BD_UNUSED const char *section, const char *name, const char *value)
{
    reader *r = context;
    r->has_failed = give(r, name, value) != BD_OK;
    if (r->has_failed)
        bd_error_prefix(r->err, "%.100s", name);
    return !r->has_failed;
}

bd_status bd_config_read(bd_config *config, const char *path, bd_error *err)
{
    reader r = {.config = config, .path = path, .file = fopen(path, "re"), .err = err};
    if (!r.file)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", path, strerror(errno));

    ini_max_line = LONGEST_LINE + 3;
    ini_allow_multiline = false;
    ini_inline_comment_prefixes = ";#";
    int bad_line = ini_parse_stream(next_line, &r, take_pair, &r);
    /* A pipe would be empty the second time, and every key would fall back to its default. */
    struct stat status;
    bool is_regular = fstat(fileno(r.file), &status) == 0 && S_ISREG(status.st_mode);
    fclose(r.file);
    free(config->path);
    config->path = is_regular ? strdup(path) : NULL;
    if (bad_line < 0 || (is_regular && !config->path))
        return bd_no_memory(err);
    if (bad_line > 0 && (!r.has_failed || bad_line < r.line))
        return bd_fail(err, BD_INVALID, "%s:%d: expected KEY = VALUE, a [section] or a comment", path,
                       bad_line);
    return r.has_failed ? bd_error_prefix(err, "%s:%d", path, r.line) : BD_OK;
}

bd_status bd_config_locate(const bd_config *config, const bd_setting *settings, bd_key key, size_t item,
                           bd_error *err)
{
    const bd_text_list *texts = &settings[key].texts;
    if (!config->path || item >= texts->count || texts->lines[item] == BD_FROM_FLAG)
        return err->status;
    return bd_error_prefix(err, "%s:%d: %s", config->path, texts->lines[item], bd_keys[key].name);
}
