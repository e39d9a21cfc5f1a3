/* src/base/json/floats.h: what the fast reader of floats offers the exact one. Private to this folder. */
#pragma once

#include "base/json/reader.h"

/* As bd_json_f32, for a number that stands at the cursor. It leaves a few good ones unread too. */
bool bd_json_plain_f32(bd_json *json, float *out);
