/* src/server/service/check.h: the verdict of `batchd check` on the models. */
#pragma once

#include "server/service/service.h"

/* For a service that has just started. Fails if it leaves out anything that its config leads to: a model that
 * failed to load or was skipped, or a folder that holds none. The log has the reasons. */
BD_MUST_USE bd_status bd_service_check_models(const bd_service *service, bd_error *err);
