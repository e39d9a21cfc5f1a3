/* src/server/metrics/versions.h: the series that each version of a model has. */
#pragma once

#include "server/metrics/exposition.h"

/* The one series that an evicted model keeps, as thousands may have served once. For the event loop. */
void bd_metrics_evicted(const bd_entry *entry, bd_bytes *out);

/* All series of these versions, with `evicted` in its family. For any thread. False if memory ran out. */
BD_MUST_USE bool bd_metrics_versions(bd_version *const *versions, size_t count, const bd_bytes *evicted,
                                     bd_bytes *out);
