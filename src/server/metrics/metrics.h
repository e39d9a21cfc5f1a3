/* src/server/metrics/metrics.h: the server's figures in Prometheus's text format. For the event loop. */
#pragma once

#include "server/loop/loop.h"
#include "serving/format/bytes.h"

#define BD_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* On BD_OK it has begun a call that writes the page, off the loop if many models are loaded. */
BD_MUST_USE bd_status bd_call_metrics(bd_call *call, bd_error *err);
