#include "fuzz.h"

#include <fcntl.h>
#include <sanitizer/common_interface_defs.h>
#include <stdarg.h>
#include <unistd.h>
#include <utf8proc.h>

#include "core/simd/isa.h"

/* The other kernels are built without the sanitizers. */
__attribute__((constructor)) static void choose_kernels(void)
{
    bd_error err;
    require_ok(nd_isa_cap("baseline", &err), err);
}

void fuzz_fail(const char *file, int line, const char *condition, const char *format, ...)
{
    char details[8192], report[2 * sizeof details];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(details, sizeof details, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(arguments);
    snprintf(report, sizeof report, "%s:%d: does not hold: %s\n%s", file, line, condition, details);
    __sanitizer_report_error_summary(report); /* standard error is closed, to drop the server's log */
    abort();
}

unsigned fuzz_hash(nd_string text)
{
    unsigned hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (uint8_t)text.bytes[i]) * 16777619U;
    return hash;
}

void fuzz_check_refusal(const bd_error *err)
{
    require(err->status != BD_OK && err->status != BD_INTERNAL && *err->message, "%s", err->message);
}

const char *fuzz_file(nd_string content)
{
    static char path[32];
    static int file = -1;
    if (file < 0) {
        snprintf(path, sizeof path, "scratch/%d", getpid());
        file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    }
    require(pwrite(file, content.bytes, content.size, 0) == (ssize_t)content.size &&
                ftruncate(file, (off_t)content.size) == 0,
            "%s", path);
    return path;
}

/* Each of these reads from the front of *rest. */

static bool take(nd_string *rest, const char *word)
{
    bool is_there = bd_has_prefix(*rest, word);
    *rest = fuzz_after(*rest, is_there ? strlen(word) : 0);
    return is_there;
}

static size_t take_any(nd_string *rest, const char *characters, size_t most)
{
    size_t count = 0;
    while (count < BD_MIN(most, rest->size) && rest->bytes[count] && strchr(characters, rest->bytes[count]))
        count++;
    *rest = fuzz_after(*rest, count);
    return count;
}

static bool take_mark(nd_string *rest, const char *mark)
{
    take_any(rest, " \t\r\n", SIZE_MAX);
    return take(rest, mark);
}

static bool take_digits(nd_string *rest)
{
    return take_any(rest, "0123456789", SIZE_MAX);
}

static bool take_number(nd_string *rest)
{
    take(rest, "-");
    if (!(take(rest, "0") || take_digits(rest)) || (take(rest, ".") && !take_digits(rest)))
        return false;
    if (!take_any(rest, "eE", 1))
        return true;
    take_any(rest, "+-", 1);
    return take_digits(rest);
}

static bool take_character(nd_string *rest)
{
    if (take(rest, "\\u"))
        return take_any(rest, "0123456789abcdefABCDEF", 4) == 4;
    if (take(rest, "\\"))
        return take_any(rest, "\"\\/bfnrt", 1);
    utf8proc_int32_t code;
    ssize_t size = utf8proc_iterate((const uint8_t *)rest->bytes, (ssize_t)rest->size, &code);
    *rest = fuzz_after(*rest, (size_t)BD_MAX(size, 0));
    return size > 0 && code >= ' ';
}

static bool take_string(nd_string *rest)
{
    bool is_valid = take_mark(rest, "\"");
    while (is_valid && !take(rest, "\""))
        is_valid = take_character(rest);
    return is_valid;
}

static bool take_value(nd_string *rest)
{
    bool is_object = take_mark(rest, "{");
    if (!is_object && !take(rest, "["))
        return bd_has_prefix(*rest, "\"")
                   ? take_string(rest)
                   : take(rest, "true") || take(rest, "false") || take(rest, "null") || take_number(rest);
    const char *end = is_object ? "}" : "]";
    if (take_mark(rest, end))
        return true;
    do {
        if ((is_object && !(take_string(rest) && take_mark(rest, ":"))) || !take_value(rest))
            return false;
    } while (take_mark(rest, ","));
    return take(rest, end);
}

bool fuzz_is_json(nd_string text)
{
    return take_value(&text) && take_mark(&text, "") && text.size == 0;
}
