/* src/base/log.h: one line per event on standard error, with its priority if that is the journal. Safe from
 * any thread. */
#pragma once

#include "base/status.h"

typedef enum bd_log_level {
    BD_LOG_ERROR,
    BD_LOG_WARNING,
    BD_LOG_INFO,
    BD_LOG_DEBUG,
} bd_log_level;

/* Lines less urgent than `level` are dropped. The default is BD_LOG_INFO. */
void bd_log_set_level(bd_log_level level);

/* From here on bd_log never waits for a reader that has stalled: see base/line_writer.h. For a server. */
BD_MUST_USE bd_status bd_log_start_writer(bd_error *err);

/* Shows one row of plain text on a terminal, until the next such row or line of the log takes its place. It
 * counts as BD_LOG_INFO. */
void bd_log_passing(const char *row);

/* Control characters and invalid UTF-8 are escaped, so quoted text cannot forge a line. */
void bd_log(bd_log_level level, const char *format, ...) BD_PRINTF(2, 3);
