/* src/model/exec/strided.h: finds the copies that need not be made, since all who read them take strides. */
#pragma once

#include "model/exec/shapes.h"

/* For shapes whose steps have all been inferred. Makes views of such steps, and gives their results their
 * `layout`. `operands` has room for those of any step. */
BD_MUST_USE bd_status bd_find_strided_views(bd_shapes *shapes, nd_array *operands, bd_error *err);
