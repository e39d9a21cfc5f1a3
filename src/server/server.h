/* src/server/server.h: the daemon, from its first socket to its last reply. */
#pragma once

#include "config/config.h"

/* Serves until SIGTERM or SIGINT, and drains. SIGHUP reloads the config and the models. If work is left
 * after shutdown_timeout, or at a second signal, it ends the process with status 0 instead of returning. It
 * answers while models are downloaded, and stops with an error if one that the start needs fails. */
BD_MUST_USE bd_status bd_server_run(const bd_config *config, bd_error *err);

/* Loads what bd_server_run would, without listening. Fails if any model does. */
BD_MUST_USE bd_status bd_server_check(const bd_config *config, size_t *model_count, bd_error *err);
