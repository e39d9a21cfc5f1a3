#include "cli/bench/traffic.h"

#include <inttypes.h>
#include <math.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"

enum {
    TICK_MS = 100
};

typedef struct run run;

typedef struct sender {
    bd_client client;
    run *run;
    uint64_t due_ns, sent_ns;
    struct sender *next;
} sender;

struct run {
    const bd_traffic *traffic;
    bd_traffic_stats *stats;
    sender *senders, *idle; /* the one used last is used first, as a client's pool would */
    size_t connected, busy;
    int connect_failure;
    uint64_t start_ns, progress_ns; /* 0 until every connection is open */

    int rate_timer_fd; /* libuv's own timers count whole milliseconds */
    uint64_t armed_ns;
    uv_poll_t rate_timer;
    uv_timer_t tick;
    uv_signal_t interrupt;
};

static uint64_t due_after_ns(const run *self, uint64_t index)
{
    return (uint64_t)fmin((double)index * (double)BD_NS_PER_S / self->traffic->rate, 0x1p62);
}

static bool is_in_time(const run *self, uint64_t at_ns)
{
    return at_ns - self->start_ns < self->traffic->duration_ns;
}

static void end_run(run *self, uint64_t now_ns)
{
    const bd_traffic *traffic = self->traffic;
    bd_traffic_stats *stats = self->stats;
    uint64_t elapsed_ns = self->start_ns ? now_ns - self->start_ns : 0;
    if (traffic->rate > 0 && !stats->is_cut_short) {
        double due = ceil((double)traffic->duration_ns * traffic->rate / (double)BD_NS_PER_S);
        stats->unsent = (uint64_t)fmax(fmin(due, (double)traffic->count) - (double)stats->sent, 0);
        elapsed_ns = BD_MAX(elapsed_ns, due_after_ns(self, stats->sent)); /* n arrivals take n intervals */
    }
    stats->seconds = (double)elapsed_ns / (double)BD_NS_PER_S;
    for (size_t i = 0; i < traffic->connections; i++)
        bd_client_close(&self->senders[i].client);
    uv_close((uv_handle_t *)&self->rate_timer, NULL);
    uv_close((uv_handle_t *)&self->tick, NULL);
    uv_close((uv_handle_t *)&self->interrupt, NULL);
}

static void count_outcome(sender *from, int outcome, uint64_t now_ns)
{
    bd_traffic_stats *stats = from->run->stats;
    const bd_bytes *body = &from->client.body;
    if (outcome < 0) {
        stats->errors++;
    } else {
        stats->statuses[outcome % BD_HTTP_STATUSES]++;
        bd_latencies_add(outcome == 200 ? &stats->answered : &stats->refused, now_ns - from->due_ns);
    }
    if (outcome == 200 || stats->first_failure[0])
        return;
    if (outcome < 0)
        snprintf(stats->first_failure, sizeof stats->first_failure, "%s",
                 bd_client_explain(&from->client, outcome));
    else
        snprintf(stats->first_failure, sizeof stats->first_failure, "%d %.*s", outcome, (int)body->size,
                 body->size ? body->data : "");
}

static void end_request(sender *from, int outcome, uint64_t now_ns)
{
    count_outcome(from, outcome, now_ns);
    from->run->busy--;
    /* A server that is gone is not called again, and a backlog is not sent after the end. */
    if (!from->client.is_unreachable && is_in_time(from->run, now_ns))
        LL_PREPEND(from->run->idle, from);
}

static void wake_at(run *self, uint64_t at_ns)
{
    if (at_ns == self->armed_ns)
        return;
    self->armed_ns = at_ns;
    struct itimerspec when = {.it_value = bd_timespec(at_ns)};
    timerfd_settime(self->rate_timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

/* Sends what is due, and ends the run when nothing more is to be sent or awaited. */
static void advance(run *self)
{
    const bd_traffic *traffic = self->traffic;
    bd_traffic_stats *stats = self->stats;
    for (;;) {
        uint64_t now_ns = bd_now_ns();
        uint64_t due_ns = traffic->rate > 0 ? self->start_ns + due_after_ns(self, stats->sent) : now_ns;
        bool has_more = stats->sent < traffic->count && is_in_time(self, due_ns);
        if (!has_more || !self->idle) {
            if (self->busy > 0)
                return;
            stats->is_cut_short = has_more && is_in_time(self, now_ns);
            end_run(self, now_ns);
            return;
        }
        if (due_ns > now_ns) {
            wake_at(self, due_ns);
            return;
        }
        sender *next = self->idle;
        self->idle = next->next;
        next->due_ns = due_ns;
        next->sent_ns = now_ns;
        self->busy++;
        int failure =
            bd_client_send(&next->client, &traffic->messages[stats->sent++ % traffic->message_count]);
        if (failure)
            end_request(next, failure, now_ns);
    }
}

/* One at a time, so that no listener's backlog overflows. The clock starts when all are open. */
static void connect_next(run *self, int failure)
{
    if (!failure && self->connected == self->traffic->connections) {
        self->start_ns = self->progress_ns = bd_now_ns();
        advance(self);
        return;
    }
    if (!failure) {
        sender *next = &self->senders[self->connected++];
        next->sent_ns = bd_now_ns();
        LL_PREPEND(self->idle, next);
        failure = bd_client_send(&next->client, NULL);
    }
    self->connect_failure = failure;
    if (failure)
        end_run(self, 0);
}

static void on_done(bd_client *client, int outcome)
{
    sender *from = (sender *)client;
    if (!from->run->start_ns) {
        connect_next(from->run, outcome);
        return;
    }
    end_request(from, outcome, bd_now_ns());
    advance(from->run);
}

static void on_rate_timer(uv_poll_t *rate_timer, BD_UNUSED int status, BD_UNUSED int events)
{
    run *self = rate_timer->data;
    uint64_t fired_ns = self->armed_ns;
    advance(self);
    if (self->armed_ns == fired_ns) /* setting a timer clears it, which saves a read on most wake-ups */
        wake_at(self, 0);
}

static void show_progress(run *self, uint64_t now_ns)
{
    const bd_traffic_stats *stats = self->stats;
    bool is_terminal = isatty(STDERR_FILENO);
    if (!is_terminal && now_ns - self->progress_ns < BD_NS_PER_S)
        return;
    self->progress_ns = now_ns;
    double seconds = (double)(now_ns - self->start_ns) / (double)BD_NS_PER_S;
    fprintf(stderr, "%s: %.1f s, %" PRIu64 " answered (%.0f/s), %" PRIu64 " failed%s",
            self->traffic->progress_label, seconds, stats->answered.count,
            (double)stats->answered.count / seconds, stats->refused.count + stats->errors,
            is_terminal ? "\033[K\r" : "\n");
}

static void on_tick(uv_timer_t *tick)
{
    run *self = tick->data;
    if (self->start_ns)
        show_progress(self, bd_now_ns());
    for (size_t i = 0; i < self->connected; i++) {
        sender *waiting = &self->senders[i];
        if (waiting->client.is_busy && bd_now_ns() - waiting->sent_ns > self->traffic->timeout_ns) {
            bd_client_close(&waiting->client);
            on_done(&waiting->client, UV_ETIMEDOUT);
        }
    }
}

static void on_interrupt(uv_signal_t *interrupt, BD_UNUSED int number)
{
    run *self = interrupt->data;
    self->stats->is_cut_short = true;
    end_run(self, bd_now_ns());
}

static bd_status watch_clocks(run *self, uv_loop_t *loop, bd_error *err)
{
    self->rate_timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    int failure =
        self->rate_timer_fd < 0 ? -errno : uv_poll_init(loop, &self->rate_timer, self->rate_timer_fd);
    if (failure)
        return bd_fail(err, BD_INTERNAL, "cannot make a timer: %s", uv_strerror(failure));
    uv_timer_init(loop, &self->tick);
    uv_signal_init(loop, &self->interrupt);
    self->rate_timer.data = self->tick.data = self->interrupt.data = self;
    uv_poll_start(&self->rate_timer, UV_READABLE, on_rate_timer);
    uv_timer_start(&self->tick, on_tick, TICK_MS, TICK_MS);
    uv_signal_start(&self->interrupt, on_interrupt, SIGINT);
    return BD_OK;
}

bd_status bd_traffic_run(const bd_traffic *traffic, bd_traffic_stats *stats, bd_error *err)
{
    uv_loop_t *loop = uv_default_loop();
    BD_AUTO_FREE sender *senders = calloc(traffic->connections, sizeof *senders);
    if (!senders || !loop)
        return bd_no_memory(err);
    memset(stats, 0, sizeof *stats);
    run self = {.traffic = traffic, .stats = stats, .senders = senders};
    for (size_t i = 0; i < traffic->connections; i++)
        senders[i] = (sender){{.loop = loop, .target = traffic->target, .done = on_done}, .run = &self};
    BD_TRY(watch_clocks(&self, loop, err));

    connect_next(&self, 0);
    uv_run(loop, UV_RUN_DEFAULT);

    close(self.rate_timer_fd);
    if (isatty(STDERR_FILENO))
        fputs("\033[K", stderr);
    if (self.connect_failure)
        return bd_fail(err, BD_UNAVAILABLE, "%s: cannot open connection %zu of %zu: %s",
                       traffic->target->name, self.connected, (size_t)traffic->connections,
                       bd_client_explain(&senders[self.connected - 1].client, self.connect_failure));
    return BD_OK;
}
