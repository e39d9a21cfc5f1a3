/* src/server/codec/rest_shared.h: what JSON says of shared memory. */
#pragma once

#include "base/json/reader.h"
#include "serving/infer/tensor_shared.h"

/* Reads the value of any parameter of a tensor, into *place if its key is about shared memory. */
void bd_rest_read_shared_parameter(bd_json *json, bd_shared_place *place);

/* Whether an infer request may ask for more copying than a loop should do. It changes nothing. */
bool bd_rest_shares_much(nd_string json);

/* The body of a register request, which it overwrites and *info points into. Leaves info->name alone. */
BD_MUST_USE bd_status bd_rest_read_region(nd_string body, bd_region_info *info, bd_error *err);
