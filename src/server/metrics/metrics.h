/* src/server/metrics/metrics.h: the server's figures in Prometheus's text format. For the event loop. */
#pragma once

#include "server/loop/loop.h"
#include "serving/format/bytes.h"

#define BD_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

BD_MUST_USE bd_status bd_metrics_write(const bd_loop *loop, bd_bytes *out, bd_error *err);
