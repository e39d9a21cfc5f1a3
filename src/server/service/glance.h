/* src/server/service/glance.h: lets the event loop see which models are on disk just now, without letting a
 * disk that hangs take the loop with it. */
#pragma once

#include "server/models/catalog.h"

typedef struct bd_glance bd_glance;

/* Scans on another thread, and waits a second at most. A scan that takes longer stays in *stuck, which starts
 * as NULL, and every call fails at once until it has ended. On BD_OK the caller releases *out. */
BD_MUST_USE bd_status bd_glance_take(bd_glance **stuck, const bd_config *config, bd_catalog *out,
                                     bd_error *err);

/* Frees *stuck and leaves NULL, unless its thread is still at work. Whether it is NULL now. */
bool bd_glance_collect(bd_glance **stuck);
