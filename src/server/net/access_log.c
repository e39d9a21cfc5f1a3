#include "server/net/access_log.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/util.h"
#include "server/codec/json_writer.h"

enum {
    MOST_SHOWN = 256, /* of a path or a name; both fit a write even if every byte grows to six */
    RETRY_MS = 20,
};

void bd_access_entry_begin(bd_access_entry *entry, bool is_json)
{
    *entry = (bd_access_entry){.start_ns = bd_now_ns(), .is_json = is_json, .method = "-"};
}

void bd_access_entry_note(const bd_access_entry *entry, bd_bytes *field, nd_string text)
{
    if (entry->start_ns && field->size == 0)
        bd_bytes_add(field, text.bytes, BD_MIN(text.size, MOST_SHOWN));
}

/* A client's text is a JSON string in either format, so it can end neither its field nor its line. */
static const char *quote(const bd_bytes *field, bd_bytes *out)
{
    bd_json_write_string(out, (nd_string){field->data, field->size});
    bd_bytes_add(out, "", 1);
    return out->has_failed ? "\"\"" : out->data;
}

#define TEXT_LINE "%s.%03ldZ %s %s %s %s %s %d %" PRIu64 " %" PRIu64 " %.3f\n"
#define JSON_LINE                                                                                            \
    "{\"time\":\"%s.%03ldZ\",\"client\":\"%s\",\"protocol\":\"%s\",\"method\":\"%s\",\"path\":%s,\"model\":" \
    "%s,"                                                                                                    \
    "\"status\":%d,\"received\":%" PRIu64 ",\"sent\":%" PRIu64 ",\"ms\":%.3f}\n"

void bd_access_log_add(bd_access_log *log, uv_loop_t *loop, bd_access_entry *entry, const char *client,
                       const char *protocol, int status)
{
    if (!log->retry.loop)
        uv_timer_init(loop, &log->retry);
    struct timespec now;
    char date[32], line[PIPE_BUF];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    BD_AUTO_BYTES path = {0}, model = {0};
    size_t size = (size_t)snprintf(
        line, sizeof line, entry->is_json ? JSON_LINE : TEXT_LINE, date, now.tv_nsec / (long)BD_NS_PER_MS,
        client, protocol, entry->method, quote(&entry->path, &path), quote(&entry->model, &model), status,
        entry->received, entry->sent, (double)(bd_now_ns() - entry->start_ns) / (double)BD_NS_PER_MS);
    if (size > sizeof log->lines - log->size)
        bd_access_log_flush(log, 0);
    if (size <= sizeof log->lines - log->size) {
        memcpy(log->lines + log->size, line, size);
        log->size += size;
    } else {
        log->dropped_lines++;
    }
    bd_bytes_release(&entry->path);
    bd_bytes_release(&entry->model);
    *entry = (bd_access_entry){0};
}

/* O_NONBLOCK would change standard output for every process that shares it. */
static bool has_room_by(uint64_t deadline_ns)
{
    int milliseconds = (int)((deadline_ns - BD_MIN(bd_now_ns(), deadline_ns)) / BD_NS_PER_MS);
    return poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, milliseconds) > 0;
}

/* Returns how much is done with. Up to PIPE_BUF bytes fit a pipe that has any room, and are never mixed with
 * the other log's. */
static size_t write_some(bd_access_log *log, const char *lines, size_t size)
{
    const char *last = memrchr(lines, '\n', BD_MIN(size, PIPE_BUF));
    ssize_t result = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, lines, (size_t)(last + 1 - lines)));
    if (result < 0 && !log->has_warned)
        bd_log(BD_LOG_WARNING, "the access log is losing lines: %s", strerror(errno));
    log->has_warned = result < 0;
    return result > 0 ? (size_t)result : size;
}

static void retry(uv_timer_t *timer)
{
    bd_access_log_flush(timer->data, 0);
}

void bd_access_log_flush(bd_access_log *log, uint64_t milliseconds)
{
    uint64_t deadline_ns = bd_now_ns() + milliseconds * BD_NS_PER_MS;
    size_t done = 0;
    while (done < log->size && has_room_by(deadline_ns))
        done += write_some(log, log->lines + done, log->size - done);
    log->size -= done;
    if (done)
        memmove(log->lines, log->lines + done, log->size);

    log->retry.data = log;
    if (log->size) {
        uv_timer_start(&log->retry, retry, RETRY_MS, 0);
    } else if (log->dropped_lines) { /* no sooner, as both logs may have the same reader */
        bd_log(BD_LOG_WARNING, "the access log has lost %zu lines, as its reader fell behind",
               log->dropped_lines);
        log->dropped_lines = 0;
    }
}
