#include "base/line_writer.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/util.h"

enum {
    QUEUE_SIZE = 1 << 20,  /* only a reader that falls behind makes it touch much of this */
    ROUND_SIZE = 64 << 10, /* written before the queue's room is given back */
    SYNC_MS = 100,
    FINISH_MS = 2000,
    STACK_SIZE = 512 << 10,
};

typedef struct writer {
    int fd;
    bd_loss_handler *report;
    pthread_t thread;
    sem_t work;
    atomic_bool is_started, is_busy; /* busy from a line's arrival until it and any report are out */
    _Atomic uint64_t lost_lines;
    bool is_failing; /* the thread's own */

    pthread_mutex_t lock; /* never held during a write. It guards the rest */
    pthread_cond_t progress;
    size_t size;
    uint64_t done_size, unreported_lines;
    bool is_behind; /* nobody waits for it until the queue has been empty */
    char queue[QUEUE_SIZE];
} writer;

static writer writers[2];

static writer *writer_of(int fd)
{
    return &writers[fd == STDERR_FILENO];
}

static bool has_room(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, milliseconds) > 0;
}

/* Returns 0 or an errno. Another process may have made the stream non-blocking. */
static int write_all(int fd, const char *data, size_t size)
{
    while (size) {
        ssize_t result = TEMP_FAILURE_RETRY(write(fd, data, size));
        if (result >= 0) {
            data += result;
            size -= (size_t)result;
        } else if (errno == EAGAIN) {
            has_room(fd, -1);
        } else {
            return errno;
        }
    }
    return 0;
}

/* Writes whole lines from the first `size` bytes of the queue, and returns how many bytes are done with. A
 * pipe never mixes a write of up to PIPE_BUF with another. */
static size_t write_round(writer *w, size_t size)
{
    size_t done = 0;
    for (size_t piece; done < BD_MIN(size, ROUND_SIZE); done += piece) {
        const char *lines = w->queue + done, *last = memrchr(lines, '\n', BD_MIN(size - done, PIPE_BUF));
        piece = (size_t)(last + 1 - lines);
        int error = write_all(w->fd, lines, piece);
        for (size_t i = 0; error && i < piece; i++)
            w->lost_lines += lines[i] == '\n';
        if (error && !w->is_failing)
            w->report(error, 0);
        w->is_failing = error != 0;
    }
    return done;
}

/* Others only append, so the queue's front can be read without the lock. */
static void write_queue(writer *w)
{
    pthread_mutex_lock(&w->lock);
    while (w->size || w->unreported_lines) {
        size_t size = w->size;
        uint64_t dropped = size ? 0 : w->unreported_lines; /* no sooner, as the report needs room too */
        w->unreported_lines -= dropped;
        pthread_mutex_unlock(&w->lock);
        size_t done = write_round(w, size);
        if (dropped)
            w->report(0, dropped);
        pthread_mutex_lock(&w->lock);
        w->size -= done;
        w->done_size += done;
        memmove(w->queue, w->queue + done, w->size);
        pthread_cond_broadcast(&w->progress);
    }
    w->is_behind = false;
    w->is_busy = false;
    pthread_mutex_unlock(&w->lock);
}

static void *run(void *context)
{
    writer *w = context;
    for (;;) {
        sem_wait(&w->work);
        write_queue(w);
    }
    return NULL;
}

/* With the lock held. Waiting keeps the lines of a reader that keeps up safe even from SIGKILL. */
static void wait_briefly(writer *w)
{
    if (w->is_behind || w->size == 0 || pthread_equal(pthread_self(), w->thread))
        return;
    sem_post(&w->work);
    w->is_behind = !has_room(w->fd, 0);
    uint64_t target = w->done_size + w->size, deadline_ns = bd_now_ns() + SYNC_MS * BD_NS_PER_MS;
    while (w->done_size < target && !w->is_behind)
        if (!bd_wait_until(&w->progress, &w->lock, deadline_ns))
            w->is_behind = w->done_size < target;
}

void bd_line_writer_add(int fd, const char *line, size_t size)
{
    writer *w = writer_of(fd);
    if (!w->is_started) {
        w->lost_lines += write_all(fd, line, size) != 0;
        return;
    }
    BD_LOCK(&w->lock);
    if (size > QUEUE_SIZE - w->size)
        wait_briefly(w); /* it may be the thread that is late, and not the reader */
    if (size > QUEUE_SIZE - w->size) {
        w->lost_lines++;
        w->unreported_lines++;
    } else {
        memcpy(w->queue + w->size, line, size);
        w->size += size;
    }
    w->is_busy = true;
}

void bd_line_writer_wake(int fd)
{
    writer *w = writer_of(fd);
    int pending = 0;
    if (w->is_busy && sem_getvalue(&w->work, &pending) == 0 && pending == 0)
        sem_post(&w->work);
}

void bd_line_writer_sync(int fd)
{
    writer *w = writer_of(fd);
    if (!w->is_started)
        return;
    BD_LOCK(&w->lock);
    wait_briefly(w);
}

uint64_t bd_line_writer_lost_lines(int fd)
{
    return writer_of(fd)->lost_lines;
}

/* Standard error comes last, as it gets the other's reports. */
void bd_line_writers_finish(void)
{
    uint64_t deadline = bd_now_ns() + FINISH_MS * BD_NS_PER_MS;
    for (size_t i = 0; i < BD_COUNT(writers); i++)
        if (writers[i].is_busy)
            sem_post(&writers[i].work);
    for (size_t i = 0; i < BD_COUNT(writers); i++)
        while (writers[i].is_busy && bd_now_ns() < deadline)
            poll(NULL, 0, 1);
}

static const int crash_signals[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
static struct sigaction earlier_actions[NSIG];

/* Then restores the earlier action. A fault recurs by itself; a signal that was sent is raised again. */
static void finish_at_crash(int number, siginfo_t *info, BD_UNUSED void *context)
{
    bd_line_writers_finish();
    sigaction(number, &earlier_actions[number], NULL);
    if (info->si_code <= SI_USER)
        (void)raise(number);
}

static void install_exit_handlers(void)
{
    struct sigaction action = {.sa_sigaction = finish_at_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < BD_COUNT(crash_signals); i++)
        sigaction(crash_signals[i], &action, &earlier_actions[crash_signals[i]]);
    (void)atexit(bd_line_writers_finish);
}

/* Returns 0 or an errno. The thread takes no signal, since a handler may wait for it. */
static int start_thread(writer *w)
{
    pthread_cond_init(&w->progress, NULL);
    pthread_mutex_init(&w->lock, NULL);
    sem_init(&w->work, false, 0);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&w->thread, &attributes, run, w);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

bd_status bd_line_writer_start(int fd, bd_loss_handler *report, bd_error *err)
{
    static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    writer *w = writer_of(fd);
    pthread_once(&once, install_exit_handlers);
    BD_LOCK(&starting);
    if (w->is_started)
        return BD_OK;
    w->fd = fd;
    w->report = report;
    int error = start_thread(w);
    w->is_started = error == 0;
    return error ? bd_fail(err, BD_INTERNAL, "cannot start a thread for the log: %s", strerror(error))
                 : BD_OK;
}
