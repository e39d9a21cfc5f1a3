/* src/server/models/placement.h: decides whether a model runs on the CPU or on a GPU. */
#pragma once

#include "server/models/version.h"

/* Moves a version that is not yet in use to the device that its `device` setting asks for, if that runs it
 * as the CPU does. Under `auto` it must be faster too, and a version that stays is no failure: the log says
 * why. */
BD_MUST_USE bd_status bd_version_place(bd_version *version, const char *folder, const char *path,
                                       const bd_version_options *options, bd_error *err);
