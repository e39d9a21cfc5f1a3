#include "server/codec/rest.h"
#include "serving/format/json_writer.h"
#include "serving/infer/tensor_binary.h"

/* False if it has strings that JSON cannot hold. */
static bool write_tensor(bd_bytes *out, const char *name, const nd_array *array, bd_data_form form)
{
    bool is_text = true;
    bd_bytes_text(out, "{\"name\":");
    bd_json_write_string(out, bd_string(name));
    bd_bytes_text(out, ",\"datatype\":\"");
    bd_bytes_text(out, nd_dtype_name(array->dtype));
    bd_bytes_text(out, "\",\"shape\":[");
    for (int axis = 0; axis < array->shape.rank; axis++) {
        bd_bytes_text(out, axis ? "," : "");
        bd_bytes_signed(out, array->shape.dims[axis]);
    }
    if (form == BD_DATA_BINARY) {
        bd_bytes_text(out, "],\"parameters\":{\"binary_data_size\":");
        bd_bytes_unsigned(out, bd_binary_size(array));
        bd_bytes_text(out, "}");
    } else if (form == BD_DATA_SHARED) {
        bd_bytes_text(out, "]");
    } else {
        bd_bytes_text(out, "],\"data\":");
        is_text = bd_json_write_list(out, array, form == BD_DATA_PYTHON);
    }
    bd_bytes_text(out, "}");
    return is_text;
}

bd_status bd_rest_write_reply(const bd_infer *infer, const char *model, const char *version, bd_bytes *out,
                              size_t *json_size, bd_error *err)
{
    bd_bytes_text(out, "{");
    if (infer->id.size) {
        bd_bytes_text(out, "\"id\":");
        bd_json_write_string(out, bd_view(&infer->id));
        bd_bytes_text(out, ",");
    }
    bd_bytes_text(out, "\"model_name\":");
    bd_json_write_string(out, bd_string(model));
    bd_bytes_text(out, ",\"model_version\":\"");
    bd_bytes_text(out, version);
    bd_bytes_text(out, "\",\"outputs\":[");
    for (size_t i = 0; i < infer->wanted_count; i++) {
        bd_wanted_output wanted = infer->wanted[i];
        const char *name = infer->signature->outputs[wanted.index].name;
        if (i)
            bd_bytes_text(out, ",");
        if (!write_tensor(out, name, &infer->outputs[wanted.index],
                          wanted.shared.region ? BD_DATA_SHARED
                          : wanted.is_binary   ? BD_DATA_BINARY
                                               : BD_DATA_JSON))
            return bd_fail(
                err, BD_INVALID,
                "output \"%s\" is not UTF-8, so JSON cannot hold it; ask for it with \"binary_data\"", name);
    }
    bd_bytes_text(out, "]}");

    size_t size = out->size;
    *json_size = BD_ALL_JSON;
    for (size_t i = 0; i < infer->wanted_count; i++) {
        if (infer->wanted[i].is_binary) {
            *json_size = size;
            bd_binary_write(out, &infer->outputs[infer->wanted[i].index]);
        }
    }
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}

bd_status bd_rest_write_request(const bd_signature *signature, const nd_array *inputs, bd_data_form form,
                                bd_bytes *out, size_t *json_size, bd_error *err)
{
    bool is_binary = form == BD_DATA_BINARY;
    bd_bytes_text(out, "{\"inputs\":[");
    for (size_t i = 0; i < bd_listed_inputs(signature); i++) {
        if (i)
            bd_bytes_text(out, ",");
        if (!write_tensor(out, signature->inputs[i].name, &inputs[i], form))
            return bd_fail(err, BD_INVALID, "input \"%s\" is not UTF-8, so JSON cannot hold it",
                           signature->inputs[i].name);
    }
    bd_bytes_text(out, is_binary ? "],\"parameters\":{\"binary_data_output\":true}}" : "]}");

    *json_size = is_binary ? out->size : BD_ALL_JSON;
    for (size_t i = 0; is_binary && i < bd_listed_inputs(signature); i++)
        bd_binary_write(out, &inputs[i]);
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}
