#include "server/net/access_log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/line_writer.h"
#include "base/log.h"
#include "base/util.h"
#include "serving/format/json_writer.h"

enum {
    MOST_SHOWN = 256, /* of a path or a name; both fit a write even if every byte grows to six */
};

static void report_loss(int error, uint64_t dropped_lines)
{
    if (error)
        bd_log(BD_LOG_WARNING, "the access log is losing lines: %s", strerror(error));
    else
        bd_log(BD_LOG_WARNING, "the access log has lost %" PRIu64 " lines, as its reader fell behind",
               dropped_lines);
}

bd_status bd_access_log_start(bd_error *err)
{
    return bd_line_writer_start(STDOUT_FILENO, report_loss, err);
}

void bd_access_entry_note(const bd_access_entry *entry, bd_bytes *field, nd_string text)
{
    if (entry->start_ns && field->size == 0)
        bd_bytes_add(field, text.bytes, BD_MIN(text.size, MOST_SHOWN));
}

/* A client's text is a JSON string in either format, so it can end neither its field nor its line. */
static const char *quote(const bd_bytes *field, bd_bytes *out)
{
    bd_json_write_string(out, bd_view(field));
    bd_bytes_add(out, "", 1);
    return out->has_failed ? "\"\"" : out->data;
}

#define TEXT_LINE "%s.%03ldZ %s %s %s %s %s %d %" PRIu64 " %" PRIu64 " %.3f\n"
#define JSON_LINE                                                                                            \
    "{\"time\":\"%s.%03ldZ\",\"client\":\"%s\",\"protocol\":\"%s\",\"method\":\"%s\",\"path\":%s,\"model\":" \
    "%s,"                                                                                                    \
    "\"status\":%d,\"received\":%" PRIu64 ",\"sent\":%" PRIu64 ",\"ms\":%.3f}\n"

void bd_access_log_add(bd_access_entry *entry, const char *client, const char *protocol, int status)
{
    struct timespec now;
    char date[32], line[PIPE_BUF];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    BD_AUTO_BYTES path = {0}, model = {0};
    size_t size = (size_t)snprintf(
        line, sizeof line, entry->is_json ? JSON_LINE : TEXT_LINE, date, now.tv_nsec / (long)BD_NS_PER_MS,
        client, protocol, entry->method, quote(&entry->path, &path), quote(&entry->model, &model), status,
        entry->received, entry->sent, (double)(bd_now_ns() - entry->start_ns) / (double)BD_NS_PER_MS);
    bd_line_writer_add(STDOUT_FILENO, line, size);
    bd_bytes_release(&entry->path);
    bd_bytes_release(&entry->model);
    *entry = (bd_access_entry){0};
}

void bd_access_log_flush(void)
{
    bd_line_writer_wake(STDOUT_FILENO);
}
