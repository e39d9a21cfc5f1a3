/* src/cli/bench/report.h: prints the result of a run on standard output. */
#pragma once

#include "cli/bench/traffic.h"

/* batch_size is the mean, in rows, or NaN if the server does not tell. */
void bd_report_table(const bd_traffic_stats *stats, double batch_size);
void bd_report_json(const bd_traffic_stats *stats, double batch_size);
