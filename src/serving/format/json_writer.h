/* src/serving/format/json_writer.h: writes strictly valid JSON straight from tensors. */
#pragma once

#include "core/array/array.h"
#include "serving/format/bytes.h"

/* Quoted and escaped. Each byte that is not UTF-8 becomes U+FFFD, and then the result is false. */
bool bd_json_write_string(bd_bytes *out, nd_string string);

/* More than that would write. */
size_t bd_json_string_size(nd_string string);

/* The elements of a dense c-order array, as a flat list. False if a string was not UTF-8. Python's json
 * gives every float the digits of a double, and every comma a space. */
bool bd_json_write_list(bd_bytes *out, const nd_array *array, bool as_python);

static inline bool bd_json_write_data(bd_bytes *out, const nd_array *array)
{
    return bd_json_write_list(out, array, false);
}
