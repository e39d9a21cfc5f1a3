/* src/serving/served_model/placement.h: decides whether a model runs on the CPU or on a GPU. */
#pragma once

#include "serving/served_model/served_model.h"

/* Moves a model that is not yet in use to the device that its `device` setting asks for, if that runs it
 * as the CPU does. Under `auto` it must be faster too, and a model that stays is no failure: the log says
 * why. */
BD_MUST_USE bd_status bd_served_model_place(bd_served_model *served, const bd_load_options *options,
                                            bd_error *err);
