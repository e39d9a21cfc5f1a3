#include "fetch/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utlist.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/util.h"
#include "fetch/environment.h"

enum {
    SMALLEST_SHOWN = 1000000,
    DRAW_MS = 100,
    LOG_S = 10,
    USUAL_COLUMNS = 80,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bd_progress *running;
static uint64_t drawn_ns;

bd_size_text bd_size_to_text(int64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 999.95 && unit + 1 < BD_COUNT(units); unit++)
        amount /= 1000;
    bd_size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, amount, units[unit]);
    return size;
}

static bool has_terminal(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0) &&
           !bd_hf_switch("HF_HUB_DISABLE_PROGRESS_BARS");
}

static double bytes_per_second(const bd_progress *progress, uint64_t now_ns)
{
    return (double)BD_MAX(progress->done - progress->first_done, 0) * (double)BD_NS_PER_S /
           (double)(now_ns - progress->begun_ns + 1);
}

static void draw(uint64_t now_ns)
{
    static const char full[] = "########################";
    int64_t done = 0, size = 0;
    double rate = 0;
    for (const bd_progress *progress = running; progress; progress = progress->next) {
        done += progress->done;
        size += BD_MAX(progress->size, progress->done);
        rate += bytes_per_second(progress, now_ns);
    }
    double part = size ? (double)done / (double)size : 0;
    int width = (int)strlen(full), seconds = (int)BD_MIN((double)(size - done) / BD_MAX(rate, 1), 99 * 60);
    char line[USUAL_COLUMNS + 1];
    struct winsize window = {0};
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : USUAL_COLUMNS;
    /* It is cut to the window, as only one row can be drawn over. */
    if (snprintf(line, (size_t)BD_MIN(columns, USUAL_COLUMNS), "%3d%% [%-*.*s] %s of %s, %s/s, %d:%02d left",
                 (int)(100 * part), width, (int)(width * part), full, bd_size_to_text(done).text,
                 bd_size_to_text(size).text, bd_size_to_text((int64_t)rate).text, seconds / 60,
                 seconds % 60) > 0)
        bd_log_passing(line);
    drawn_ns = now_ns;
}

void bd_progress_begin(bd_progress *progress, int64_t done, int64_t size)
{
    progress->done = progress->first_done = done;
    progress->size = size;
    progress->begun_ns = progress->logged_ns = bd_now_ns();
    if (size >= SMALLEST_SHOWN)
        bd_log(BD_LOG_INFO, "%s: downloading %s, %s%s%s", progress->address, progress->file,
               bd_size_to_text(size).text, done ? ", resuming at " : "",
               done ? bd_size_to_text(done).text : "");
    BD_LOCK(&lock);
    LL_PREPEND(running, progress);
}

void bd_progress_note(bd_progress *progress, int64_t done, int64_t size)
{
    BD_LOCK(&lock);
    uint64_t now_ns = bd_now_ns();
    progress->done = done;
    progress->size = size;
    if (now_ns - drawn_ns < DRAW_MS * BD_NS_PER_MS || BD_MAX(size, done) < SMALLEST_SHOWN)
        return;
    if (has_terminal()) {
        draw(now_ns);
    } else if (now_ns - progress->logged_ns >= LOG_S * BD_NS_PER_S) {
        progress->logged_ns = now_ns;
        bd_log(BD_LOG_INFO, "%s: %s: %s%s%s, %s/s", progress->address, progress->file,
               bd_size_to_text(done).text, size < 0 ? "" : " of ", size < 0 ? "" : bd_size_to_text(size).text,
               bd_size_to_text((int64_t)bytes_per_second(progress, now_ns)).text);
    }
}

void bd_progress_end(bd_progress *progress)
{
    BD_LOCK(&lock);
    LL_DELETE(running, progress);
}
