/* From RE2's syntax to PCRE2's. What the two read differently is rewritten or refused. Every group and
 * repetition gets a (?C), by which a search counts its steps. */
#include <ctype.h>
#include <stdio.h>

#include "base/text.h"
#include "model/ops/ml/re2.h"

typedef struct translator {
    const char *at, *end; /* a zero lies at the end */
    FILE *out;
    int depth, repetitions;
    bool is_in_class, has_choice, folds_case;
    char *atoms; /* where it lists the parts that match one character, each behind a | */
    bool has_unlisted_atoms;
} translator;

static void copy(translator *self, size_t size)
{
    fwrite(self->at, 1, size, self->out);
    self->at += size;
}

static bool starts_with(const translator *self, const char *prefix)
{
    return strncmp(self->at, prefix, strlen(prefix)) == 0;
}

/* To RE2 a dash behind a set of characters is itself. */
static bool end_set(translator *self)
{
    if (self->is_in_class && *self->at == '-') {
        fputs("\\", self->out);
        copy(self, 1);
    }
    return true;
}

/* A name that is no general category is a script, without the extensions that PCRE2 would add. RE2 folds the
 * case of a category, and PCRE2 may not. */
static bool put_property(translator *self, bool is_negated)
{
    bool is_braced = *self->at == '{';
    const char *end = is_braced ? strchr(self->at, '}') : self->at + 1;
    if (!end || !*self->at)
        return false;
    bool has_caret = is_braced && self->at[1] == '^';
    nd_string name = {self->at + is_braced + has_caret};
    name.size = (size_t)(end - name.bytes);
    self->at = end + is_braced;
    bool is_category = bd_string_is(name, "Any") || (name.size <= 2 && strchr("CLMNPSZ", *name.bytes));
    fprintf(self->out, "\\%c{%s%.*s}", is_negated != has_caret ? 'P' : 'p',
            is_category ? "" : "sc:", (int)name.size, name.bytes);
    bool has_case = bd_string_is(name, "Lu") || bd_string_is(name, "Ll") || bd_string_is(name, "Lt");
    return !(has_case && self->folds_case) && end_set(self);
}

/* RE2's \s lacks the vertical tab. */
static bool put_space(translator *self, bool is_negated)
{
    fprintf(self->out, self->is_in_class ? "%s" : "[%s]",
            is_negated ? "\\x00-\\x08\\x0b\\x0e-\\x1f!-\\x{10ffff}" : "\\t\\n\\f\\r ");
    return end_set(self);
}

static bool put_octal(translator *self)
{
    size_t size = BD_MIN(strspn(self->at, "01234567"), 3);
    if (size == 0 || (size == 1 && *self->at != '0'))
        return false;
    fputs("\\o{", self->out);
    copy(self, size);
    fputs("}", self->out);
    return true;
}

static bool put_quoted(translator *self)
{
    const char *end = memmem(self->at, (size_t)(self->end - self->at), "\\E", 2);
    self->has_unlisted_atoms = true;
    fputs("\\Q", self->out);
    copy(self, (size_t)((end ? end : self->end) - self->at));
    fputs("\\E", self->out);
    self->at += end ? 2 : 0;
    return true;
}

static bool put_escape(translator *self)
{
    char letter = *++self->at;
    if (!letter || isdigit((uint8_t)letter))
        return put_octal(self);
    self->at++;
    if (letter == 'p' || letter == 'P')
        return put_property(self, letter == 'P');
    if (letter == 's' || letter == 'S')
        return put_space(self, letter == 'S');
    if (letter == 'Q' && !self->is_in_class)
        return put_quoted(self);
    if (letter == 'v')
        fputs("\\x0b", self->out);
    else
        fprintf(self->out, "\\%c", letter);
    if (letter == 'x' && *self->at == '{' && strchr(self->at, '}'))
        copy(self, strcspn(self->at, "}") + 1);
    else if (letter == 'x')
        copy(self, BD_MIN(strspn(self->at, "0123456789abcdefABCDEF"), 2));
    if (strchr("dDwW", letter))
        return end_set(self);
    return !isalpha((uint8_t)letter) || strchr(self->is_in_class ? "afnrtvx" : "afnrtvxAbBz", letter);
}

static bool put_member(translator *self)
{
    size_t name = starts_with(self, "[:") ? strspn(self->at + 2, "^abcdefghijklmnopqrstuvwxyz") : 0;
    if (name && strncmp(self->at + 2 + name, ":]", 2) == 0) {
        copy(self, name + 4);
        return end_set(self);
    }
    if (*self->at && strchr("[:.=", *self->at))
        fputs("\\", self->out);
    self->is_in_class = *self->at != ']';
    copy(self, 1);
    return true;
}

static bool open_class(translator *self)
{
    size_t size = 1 + (self->at[1] == '^');
    copy(self, size + (self->at[size] == ']'));
    self->is_in_class = true;
    return true;
}

/* No group captures. */
static bool open_group(translator *self)
{
    if (starts_with(self, "(?P<") || (starts_with(self, "(?<") && !strchr("=!", self->at[3]))) {
        if (!strchr(self->at, '>'))
            return false;
        self->at += strcspn(self->at, ">") + 1;
    } else if (self->at[1] != '?') {
        self->at++;
    } else {
        size_t flags = strspn(self->at + 2, "imsU-");
        char last = self->at[2 + flags];
        if (last != ':' && last != ')')
            return false;
        self->folds_case |= memchr(self->at, 'i', 2 + flags) != NULL;
        self->has_choice |= memchr(self->at, 'U', 2 + flags) != NULL;
        self->has_unlisted_atoms |= flags > 0;
        self->depth += last == ':';
        copy(self, flags + 3);
        fputs("(?C)", self->out);
        return true;
    }
    self->depth++;
    fputs("(?:(?C)", self->out);
    return true;
}

/* 0 if none begins here. */
static size_t repetition_size(const char *at)
{
    if (*at != '{')
        return *at == '*' || *at == '+' || *at == '?';
    size_t size = 1 + strspn(at + 1, "0123456789");
    if (size == 1)
        return 0;
    if (at[size] == ',')
        size += 1 + strspn(at + size + 1, "0123456789");
    return at[size] == '}' ? size + 1 : 0;
}

/* PCRE2 repeats an assertion only inside a group. False if no repeated one begins here. */
static bool put_repeated_assertion(translator *self)
{
    const char *at = self->at;
    size_t size = *at == '\\' && at[1] && strchr("AbBz", at[1]) ? 2 : *at == '^' || *at == '$';
    if (self->is_in_class || !size || !repetition_size(at + size))
        return false;
    fputs("(?:", self->out);
    copy(self, size);
    fputs(")", self->out);
    return true;
}

static bool put_next(translator *self)
{
    char first = *self->at;
    if (put_repeated_assertion(self))
        return true;
    if (first == '\\')
        return put_escape(self);
    if (self->is_in_class)
        return put_member(self);
    if (first == '[')
        return open_class(self);
    if (first == '(')
        return open_group(self);
    size_t size = repetition_size(self->at);
    if (size) {
        bool is_lazy = self->at[size] == '?';
        self->has_choice |= is_lazy || self->repetitions++;
        copy(self, size + is_lazy);
        fputs("(?C)", self->out);
        return !repetition_size(self->at);
    }
    self->has_choice |= first == '|';
    self->depth -= first == ')';
    fputs(first == '{' ? "\\" : "", self->out);
    copy(self, 1);
    return self->depth >= 0;
}

static bool put_and_list(translator *self)
{
    const char *first = self->at;
    bool goes_on = self->is_in_class || ((uint8_t)*first & 0xc0) == 0x80;
    bool is_atom = goes_on || !(*first == '(' || *first == ')' || *first == '|' || repetition_size(first));
    if (!put_next(self))
        return false;
    if (is_atom && !goes_on)
        *self->atoms++ = '|';
    if (is_atom)
        self->atoms = mempcpy(self->atoms, first, (size_t)(self->at - first));
    return true;
}

static bd_status compile(nd_string source, bd_re2 *out, bd_error *err);

/* NOLINTNEXTLINE(misc-no-recursion): only once */
static bd_status find_foreign(nd_string atoms, bd_re2 *out, bd_error *err)
{
    __attribute__((cleanup(bd_re2_release))) bd_re2 any = {.size = atoms.size, .matches_whole = true};
    if (compile(atoms, &any, err) != BD_OK) /* the list may be too long, and only saves time */
        return err->status == BD_NO_MEMORY ? BD_NO_MEMORY : BD_OK;
    BD_AUTO_RE2_RUN run = {ND_HOST(err)};
    for (size_t code = 0; code < BD_COUNT(out->is_foreign); code++) {
        nd_string match;
        BD_TRY(bd_re2_begin_text(&run, &any, 1));
        BD_TRY(bd_re2_find(&run, &any, (nd_string){&(char){(char)code}, 1}, 0, &match));
        out->is_foreign[code] = !match.bytes;
    }
    return BD_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bd_status compile(nd_string source, bd_re2 *out, bd_error *err)
{
    BD_AUTO_FREE char *terminated = calloc(source.size + 1, 1);
    BD_AUTO_FREE char *atoms = calloc(source.size + 1, 2);
    if (!terminated || !atoms)
        return bd_no_memory(err);
    memcpy(terminated, source.bytes, source.size);
    BD_AUTO_FREE char *text = NULL;
    size_t size;
    translator self = {terminated, terminated + source.size, open_memstream(&text, &size), .atoms = atoms};
    if (!self.out)
        return bd_no_memory(err);
    fputs("(*LF)(?C)(?:", self.out);
    const char *part = self.at;
    while (part < self.end && put_and_list(&self))
        part = self.at;
    fputs(out->matches_whole ? ")\\z" : ")", self.out);
    bool has_failed = ferror(self.out);
    if (fclose(self.out) != 0 || has_failed || !text)
        return bd_no_memory(err);
    if (part < self.end)
        return bd_fail(err, BD_UNSUPPORTED, "expected RE2's syntax at \"%s\"",
                       bd_quote(bd_string(part)).text);
    out->may_stop_short = self.has_choice && !out->matches_whole;
    BD_TRY(bd_regex_new((nd_string){text, size}, BD_REGEX_PLAIN_LINES, &out->regex, err));
    return out->may_stop_short && !self.has_unlisted_atoms
               ? find_foreign((nd_string){atoms, (size_t)(self.atoms - atoms)}, out, err)
               : BD_OK;
}

bd_status bd_re2_compile(nd_string source, bool matches_whole, bd_re2 *out, bd_error *err)
{
    *out = (bd_re2){.size = source.size, .matches_whole = matches_whole};
    if (compile(source, out, err) != BD_OK)
        return bd_error_prefix(err, "regular expression \"%s\" is not supported", bd_quote(source).text);
    return BD_OK;
}

void bd_re2_release(bd_re2 *pattern)
{
    bd_regex_free(BD_TAKE(pattern->regex));
}
