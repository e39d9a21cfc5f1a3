/* src/base/line_writer.h: lines for standard output and standard error that never wait for a stalled reader.
 * A thread does the writing, since O_NONBLOCK would change the stream for every process that shares it, and
 * poll does not promise that a write will not block. Safe from any thread. `fd` is one of those two streams.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Called on the writer's thread: with an errno when writing begins to fail, and with 0 and the number of
 * lines that found no room once the reader has caught up. */
typedef void bd_loss_handler(int error, uint64_t dropped_lines);

/* Starts the stream's thread, which lasts as long as the process, unless it has one. Until then lines are
 * written by their callers. From then on an exit or a crash first calls bd_line_writers_finish. */
BD_MUST_USE bd_status bd_line_writer_start(int fd, bd_loss_handler *report, bd_error *err);

/* Queues one line, which ends in a newline and has at most PIPE_BUF bytes. Drops it if 1 MiB is waiting. */
void bd_line_writer_add(int fd, const char *line, size_t size);

/* Has the queued lines written soon. */
void bd_line_writer_wake(int fd);

/* Does that, and waits for it briefly unless the reader is behind. */
void bd_line_writer_sync(int fd);

/* How many have been dropped or could not be written. */
uint64_t bd_line_writer_lost_lines(int fd);

/* Gives the readers of both streams up to 2 s to take what is queued. Call it before _exit. Safe in a signal
 * handler. */
void bd_line_writers_finish(void);
