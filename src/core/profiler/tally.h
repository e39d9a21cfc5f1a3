/* src/core/profiler/tally.h: where the profiler keeps its figures. Safe from any thread. Private to core. */
#pragma once

#include "core/profiler/snapshot.h"

/* Adds to the row that has these labels, and makes it if need be. If that takes more memory than there
 * is, or than the profiler allows itself, the figures are dropped: profiling never fails an op. */
void nd_tally_add(nd_table table, const nd_tally *figures);

void nd_tally_clear(void);
