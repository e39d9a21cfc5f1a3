#include "base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/line_writer.h"
#include "base/text.h"
#include "base/util.h"

#define ERASE_LAST_ROW "\033[A\r\033[K"

static _Atomic bd_log_level threshold = BD_LOG_INFO;
static atomic_bool has_passing_row;

void bd_log_set_level(bd_log_level level)
{
    threshold = level;
}

static void report_loss(BD_UNUSED int error, uint64_t dropped_lines)
{
    if (dropped_lines)
        bd_log(BD_LOG_WARNING, "the log has lost %" PRIu64 " lines, as its reader fell behind",
               dropped_lines);
}

bd_status bd_log_start_writer(bd_error *err)
{
    return bd_line_writer_start(STDERR_FILENO, report_loss, err);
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

void bd_log_passing(const char *row)
{
    if (threshold < BD_LOG_INFO)
        return;
    char line[256];
    int size = snprintf(line, sizeof line, "%s%.200s\n",
                        atomic_exchange(&has_passing_row, true) ? ERASE_LAST_ROW : "", row);
    bd_line_writer_add(STDERR_FILENO, line, (size_t)size);
    bd_line_writer_wake(STDERR_FILENO);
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

    char line[PIPE_BUF], text[sizeof line - sizeof ERASE_LAST_ROW "warning: \n"];
    const char *start = is_journal() ? priorities[level] : "";
    if (atomic_exchange(&has_passing_row, false))
        start = ERASE_LAST_ROW;
    int size =
        snprintf(line, sizeof line, "%s%s: %s\n", start, names[level], bd_printable(raw, text, sizeof text));
    bd_line_writer_add(STDERR_FILENO, line, (size_t)size);
    bd_line_writer_sync(STDERR_FILENO);
}
