/* src/server/http/handlers.h: the routes that describe the server and its models. */
#pragma once

#include "server/http/routes.h"

/* metadata.c */
bd_route_handler bd_get_live, bd_get_ready, bd_get_server;
bd_route_handler bd_get_model, bd_get_model_ready, bd_get_model_config, bd_post_index;

/* statistics.c: of the model in the URL, or of all. */
bd_route_handler bd_get_stats;
bd_route_handler bd_get_metrics; /* always of all */

/* profiling.c */
bd_route_handler bd_get_profile, bd_post_profile;
