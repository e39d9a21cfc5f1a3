#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static _Atomic bd_log_level threshold = BD_LOG_INFO;

void bd_log_set_level(bd_log_level level)
{
    threshold = level;
}

/* Children inherit JOURNAL_STREAM even if their output goes elsewhere, so it names the stream. */
static bool is_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!journal || fstat(STDERR_FILENO, &status) != 0)
        return false;
    char own[64];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(own, journal) == 0;
}

void bd_log(bd_log_level level, const char *format, ...)
{
    static const char *const names[] = {"error", "warning", "info", "debug"};
    static const char *const priorities[] = {"<3>", "<4>", "<6>", "<7>"};
    if (level > threshold)
        return;

    char raw[2 * BD_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);

    char line[2 * sizeof raw];
    fprintf(stderr, "%s%s: %s\n", is_journal() ? priorities[level] : "", names[level],
            bd_printable(raw, line, sizeof line));
}
