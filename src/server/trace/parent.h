/* src/server/trace/parent.h: the `traceparent` header of W3C Trace Context. */
#pragma once

#include "base/text.h"
#include "serving/call/trace.h"

/* For each such header of a request. It is valid only if it is well formed and the only one. */
void bd_trace_parent_read(bd_trace_parent *parent, nd_string value);
