#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/text.h"

static _Atomic bd_log_level threshold = BD_LOG_INFO;

void bd_log_set_level(bd_log_level level)
{
    threshold = level;
}

void bd_log(bd_log_level level, const char *format, ...)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    if (level > threshold)
        return;

    char raw[2 * BD_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);

    char line[2 * sizeof raw];
    fprintf(stderr, "%s: %s\n", names[level], bd_printable(raw, line, sizeof line));
}
