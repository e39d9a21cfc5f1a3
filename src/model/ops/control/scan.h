/* src/model/ops/control/scan.h: Scan, and its form in opset 8, which is built on it. */
#pragma once

#include "model/graph/operator.h"

/* In flow.c. */
BD_MUST_USE bd_status bd_scan_prepare(bd_node *node, bd_error *err);
bd_run_fn bd_scan_compute;

/* The first input gives the length of each sequence, and all others have a leading axis for the sequences. */
BD_MUST_USE bd_status bd_batched_scan_prepare(bd_node *node, bd_error *err);
bd_run_fn bd_batched_scan_compute;
