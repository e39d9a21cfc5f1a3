/* From Oniguruma's syntax and its Unicode 16 to PCRE2's. What the two read differently is rewritten or
 * refused. */
#include <ctype.h>
#include <stdio.h>

#include "text/pattern.h"

typedef struct translator {
    const char *at;
    FILE *out;
    bool is_in_class;
} translator;

/* The members of a class for a general category such as "L" or "Lu". */
static void put_category(FILE *out, const char *name, int size)
{
    fprintf(out, "\\p{%.*s}", size, name);
    for (const bd_recent_range *range = bd_recent_characters; range->first; range++)
        if (strncmp(range->category, name, (size_t)size) == 0)
            fprintf(out, "\\x{%x}-\\x{%x}", range->first, range->last);
}

/* The members of \s, \d or \w. PCRE2's own \s has U+180E, and its \w lacks the marks. */
static void put_members(const translator *self, char letter)
{
    if (letter == 's') {
        fputs("\\t-\\r\\x{85}\\p{Z}", self->out);
        return;
    }
    put_category(self->out, "Nd", 2);
    if (letter == 'd')
        return;
    put_category(self->out, "L", 1);
    put_category(self->out, "M", 1);
    fputs(self->is_in_class ? "" : "\\x{b2}\\x{b3}\\x{b9}\\x{bc}-\\x{be}", self->out);
    fputs("\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}\\p{Nl}\\p{Pc}",
          self->out);
}

static void open_class(const translator *self, bool is_negated)
{
    fputs(self->is_in_class ? "" : is_negated ? "[^" : "[", self->out);
}

static void close_class(const translator *self)
{
    fputs(self->is_in_class ? "" : "]", self->out);
}

static bool put_shorthand(const translator *self, char letter)
{
    if (self->is_in_class && isupper(letter)) {
        fputs(letter == 'S' ? "\\x{180e}\\S" : "\\D", self->out);
        return letter != 'W';
    }
    open_class(self, isupper(letter));
    put_members(self, (char)tolower(letter));
    close_class(self);
    return true;
}

/* \b or \B */
static void put_boundary(const translator *self, bool is_boundary)
{
    const char *const parts[] = {"(?(?<=", is_boundary ? ")(?!" : ")(?=", is_boundary ? ")|(?=" : ")|(?!"};
    for (size_t i = 0; i < BD_COUNT(parts); i++) {
        fputs(parts[i], self->out);
        put_shorthand(self, 'w');
    }
    fputs("))", self->out);
}

/* A name that is no general category is taken for a script, without the extensions that PCRE2 would add. */
static bool put_property(translator *self, bool is_negated)
{
    const char *end = strchr(self->at, '}');
    if (*self->at != '{' || !end)
        return false;
    is_negated ^= self->at[1] == '^';
    const char *name = self->at + 1 + (self->at[1] == '^');
    int size = (int)(end - name);
    self->at = end + 1;
    bool is_category = size > 0 && size <= 2 && strchr("CLMNPSZ", *name);
    if (!is_category || (is_negated && self->is_in_class)) {
        fprintf(self->out, "\\%c{%s%.*s}", is_negated ? 'P' : 'p', is_category ? "" : "sc:", size, name);
        return true;
    }
    open_class(self, is_negated);
    put_category(self->out, name, size);
    close_class(self);
    return true;
}

/* self->at is behind the backslash. */
static bool put_escape(translator *self)
{
    char letter = *self->at;
    if (!letter)
        return false;
    self->at++;
    if (strchr("sSdDwW", letter))
        return put_shorthand(self, letter);
    if (letter == 'p' || letter == 'P')
        return put_property(self, letter == 'P');
    if ((letter == 'b' || letter == 'B') && !self->is_in_class) {
        put_boundary(self, letter == 'b');
    } else if (letter == 'u' && strspn(self->at, "0123456789abcdefABCDEF") >= 4) {
        fprintf(self->out, "\\x{%.4s}", self->at);
        self->at += 4;
    } else if (letter == 'x' && *self->at == '{' && strchr(self->at, '}')) {
        int size = (int)strcspn(self->at, "}") + 1;
        fprintf(self->out, "\\x%.*s", size, self->at);
        self->at += size;
    } else if (letter == 'v') {
        fputs("\\x{b}", self->out);
    } else if (!isalnum((uint8_t)letter) || strchr("aefnrtAzZ", letter) ||
               (letter == 'x' && *self->at >= '0' && *self->at <= '7')) {
        fprintf(self->out, "\\%c", letter);
    } else {
        return false;
    }
    return true;
}

/* Whether PCRE2 reads the same in a class: it has no nested classes and no intersections. */
static bool is_plain_member(const char *at)
{
    return *at != '[' && strncmp(at, "&&", 2) != 0;
}

/* The same outside one. After a count, + and ? are further quantifiers to Oniguruma. */
static bool is_plain(const char *at)
{
    if (*at == '{') {
        size_t digits = strspn(at + 1, "0123456789"), size = strspn(at + 1, "0123456789,");
        return at[1 + size] != '}' ||
               (digits && at[2 + size] != '+' && (at[2 + size] != '?' || size > digits));
    }
    if (*at != '(' || (at[1] != '?' && at[1] != '*'))
        return true;
    for (const char *const *group = BD_NAMES("(?:", "(?i:", "(?-i:", "(?=", "(?!", "(?<=", "(?<!", "(?>");
         *group; group++)
        if (strncmp(at, *group, strlen(*group)) == 0)
            return true;
    return false;
}

static bool put_next(translator *self)
{
    const char *at = self->at++;
    if (*at == '\\')
        return put_escape(self);
    if (!(self->is_in_class ? is_plain_member(at) : is_plain(at)))
        return false;
    if (*at == '[') {
        self->at += *self->at == '^';
        self->at += *self->at == ']';
    }
    self->is_in_class = *at == '[' || (self->is_in_class && *at != ']');
    fwrite(at, 1, (size_t)(self->at - at), self->out);
    return true;
}

bd_status bd_regex_translate(const char *source, char **out, bd_error *err)
{
    BD_AUTO_FREE char *text = NULL;
    size_t size;
    translator self = {source, open_memstream(&text, &size)};
    if (!self.out)
        return bd_no_memory(err);
    fputs("(*LF)", self.out);
    if (strncmp(source, "(?i)", 4) == 0) { /* anywhere else, the two give it different scopes */
        fputs("(?i)", self.out);
        self.at += 4;
    }
    const char *part = self.at;
    while (*part && put_next(&self))
        part = self.at;
    bool has_failed = ferror(self.out);
    if (fclose(self.out) != 0 || has_failed || !text)
        return bd_no_memory(err);
    if (*part)
        return bd_fail(err, BD_UNSUPPORTED, "it has syntax of Oniguruma's own at \"%s\"",
                       bd_quote(bd_string(part)).text);
    *out = BD_TAKE(text);
    return BD_OK;
}
