#include "cli/bench/messages.h"

#include "base/json/tree.h"
#include "cli/cli.h"
#include "server/codec/rest.h"
#include "serving/infer/sample.h"
#include "serving/infer/tensor_binary.h"

#define NO_INPUTS "expected strict JSON with a list of \"inputs\""

static bd_status add_message(bd_messages *messages, nd_string json, nd_string tensors, bool is_binary,
                             bd_error *err)
{
    bd_bytes *items = reallocarray(messages->items, messages->count + 1, sizeof *items);
    if (!items)
        return bd_no_memory(err);
    messages->items = items;
    bd_bytes *out = &messages->items[messages->count++];
    *out = (bd_bytes){0};
    bd_client_write_head(out, messages->target, "POST", messages->model_path, "/infer");
    bd_bytes_format(out, "Content-Type: application/%s\r\n", is_binary ? "octet-stream" : "json");
    if (is_binary)
        bd_bytes_format(out, "Inference-Header-Content-Length: %zu\r\n", json.size);
    bd_bytes_format(out, "Content-Length: %zu\r\n\r\n", json.size + tensors.size);
    bd_bytes_add(out, json.bytes, json.size);
    bd_bytes_add(out, tensors.bytes, tensors.size);
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}

/* Metadata and requests describe an input in the same way. *port borrows its name. */
static bd_status read_port(const cJSON *tensor, bd_port *port, bd_error *err)
{
    char *name = port->name = cJSON_GetStringValue(bd_json_member(tensor, "name"));
    const char *datatype = cJSON_GetStringValue(bd_json_member(tensor, "datatype"));
    const cJSON *shape = bd_json_member(tensor, "shape");
    if (!name || !datatype || !cJSON_IsArray(shape) || cJSON_GetArraySize(shape) > ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "expected each input to have a name, a datatype and up to %d axes",
                       ND_MAX_RANK);
    while (strcasecmp(datatype, nd_dtype_name(port->dtype)) != 0)
        if (++port->dtype == ND_DTYPE_COUNT)
            return bd_fail(err, BD_INVALID, "input \"%s\": unknown datatype \"%s\"", name, datatype);
    BD_JSON_EACH (extent, shape)
        port->shape.dims[port->shape.rank++] = extent->valueint;
    return BD_OK;
}

/* Takes over `value`. */
static bd_status set_parameter(cJSON *owner, const char *key, cJSON *value, bd_error *err)
{
    cJSON *parameters = cJSON_GetObjectItem(owner, "parameters");
    if (!parameters)
        parameters = cJSON_AddObjectToObject(owner, "parameters");
    cJSON_DeleteItemFromObject(parameters, key);
    if (cJSON_IsObject(owner) && cJSON_IsObject(parameters) && cJSON_AddItemToObject(parameters, key, value))
        return BD_OK;
    cJSON_Delete(value);
    return bd_fail(err, BD_INVALID, "expected each output, and all \"parameters\", to be an object");
}

/* The server's own reader takes the data, since cJSON would round it. */
static bd_status encode_data(cJSON *input, bd_json *data, bd_bytes *tensors, bd_error *err)
{
    bd_port port = {0};
    bd_signature signature = {.inputs = &port, .input_count = 1};
    BD_AUTO_INFER infer = {0};
    nd_array *slot = NULL;
    BD_TRY(read_port(input, &port, err));
    BD_TRY(bd_infer_init(&infer, &signature, NULL, err));
    if (!data->at)
        bd_json_fail(data, BD_INVALID, "expected \"data\"");
    BD_JSON_TRY(data, bd_infer_add_input(&infer, bd_string(port.name), bd_string(nd_dtype_name(port.dtype)),
                                         &port.shape, &slot, err));
    bd_rest_read_data(&infer, slot, data);
    if (data->status != BD_OK)
        return bd_error_prefix(err, "input \"%s\"", port.name);
    bd_binary_write(tensors, slot);
    return set_parameter(input, "binary_data_size", cJSON_CreateNumber(bd_binary_size(slot)), err);
}

/* Its "data" goes to `tensors`, and not into the tree. */
static cJSON *read_input(bd_json *json, bd_bytes *tensors)
{
    cJSON *input = cJSON_CreateObject();
    bd_json data = {.err = json->err};
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        const char *key = bd_json_tree_key(json);
        if (strcmp(key, "data") == 0) {
            data = *json;
            bd_json_skip(json);
        } else {
            bd_json_tree_add(json, input, key, bd_json_tree(json));
        }
    }
    BD_JSON_TRY(json, encode_data(input, &data, tensors, json->err));
    return input;
}

/* Leaves the rest of the envelope alone: its id, its timeout, the outputs that it asks for. */
static bd_status add_as_binary(bd_messages *messages, bd_json *json, bd_error *err)
{
    BD_AUTO(cJSON) tree = cJSON_CreateObject();
    BD_AUTO_BYTES tensors = {0};
    for (bd_json_enter(json, '{', "a request"); bd_json_next(json, '}');) {
        const char *key = bd_json_tree_key(json);
        if (strcmp(key, "inputs") != 0 || bd_json_peek(json) != '[') {
            bd_json_tree_add(json, tree, key, bd_json_tree(json));
            continue;
        }
        cJSON *inputs = cJSON_AddArrayToObject(tree, key);
        for (bd_json_enter(json, '[', "a list"); bd_json_next(json, ']');)
            bd_json_tree_add(json, inputs, NULL, read_input(json, &tensors));
    }
    BD_TRY(json->status);
    if (json->tree_has_nan || !cJSON_IsArray(bd_json_member(tree, "inputs")))
        return bd_fail(err, BD_INVALID, NO_INPUTS);
    BD_TRY(set_parameter(tree, "binary_data_output", cJSON_CreateTrue(), err));
    BD_JSON_EACH (output, bd_json_member(tree, "outputs"))
        BD_TRY(set_parameter(output, "binary_data", cJSON_CreateTrue(), err));

    BD_AUTO_FREE char *envelope = cJSON_PrintUnformatted(tree);
    if (!envelope || tensors.has_failed)
        return bd_no_memory(err);
    return add_message(messages, bd_string(envelope), bd_view(&tensors), true, err);
}

static bd_status add_as_written(bd_messages *messages, bd_json *json, bd_error *err)
{
    const char *start = json->at;
    bd_json_skip(json);
    BD_TRY(json->status);
    return add_message(messages, (nd_string){start, (size_t)(json->at - start)}, (nd_string){0}, false, err);
}

static bd_status add_requests(bd_messages *messages, const bd_bytes *text, bd_error *err)
{
    bd_json json = bd_json_open(text->data, text->size, err);
    bool is_list = bd_json_peek(&json) == '[';
    if (is_list)
        bd_json_enter(&json, '[', "a list of requests");
    size_t number = 0;
    while (is_list ? bd_json_next(&json, ']') : bd_json_peek(&json) != 0) {
        number++;
        if (bd_json_peek(&json) != '{')
            bd_json_expected(&json, "a request");
        if ((messages->is_binary ? add_as_binary : add_as_written)(messages, &json, err) != BD_OK)
            return bd_error_prefix(err, "request %zu", number);
    }
    BD_TRY(bd_json_close(&json));
    return number > 0 ? BD_OK : bd_fail(err, BD_INVALID, "it holds no request");
}

bd_status bd_messages_add_file(bd_messages *messages, const char *path, bd_error *err)
{
    BD_AUTO_BYTES text = {0};
    if (bd_cli_read_file(path, &text, err) == BD_OK && add_requests(messages, &text, err) == BD_OK)
        return BD_OK;
    return bd_cli_name_file(path, err);
}

bd_status bd_messages_add_sample(bd_messages *messages, const bd_bytes *metadata, int64_t extent,
                                 bd_error *err)
{
    BD_AUTO(cJSON) tree = cJSON_ParseWithLength(metadata->data, metadata->size);
    const cJSON *inputs = bd_json_member(tree, "inputs");
    BD_AUTO_FREE bd_port *ports = calloc((size_t)cJSON_GetArraySize(inputs) + 1, sizeof *ports);
    if (!ports)
        return bd_no_memory(err);
    if (!cJSON_IsArray(inputs))
        return bd_fail(err, BD_INVALID, "the metadata at %s: " NO_INPUTS, messages->model_path);
    bd_signature signature = {.inputs = ports};
    BD_AUTO_INFER infer = {0};
    BD_AUTO_BYTES body = {0};
    size_t json_size;
    BD_JSON_EACH (input, inputs)
        if (read_port(input, &ports[signature.input_count++], err) != BD_OK)
            return bd_error_prefix(err, "the metadata at %s", messages->model_path);
    bd_budget budget = BD_BUDGET((size_t)1 << 30); /* the shapes come from another program */
    bd_reservation memory = {&budget};
    BD_TRY(bd_infer_init(&infer, &signature, &memory, err));
    if (bd_sample_fill(&infer, extent, err) != BD_OK)
        return bd_fail(err, BD_TOO_LARGE,
                       "cannot make up a request under 1 GiB; lower --extent or use --request");
    BD_TRY(bd_rest_write_request(&signature, infer.inputs,
                                 messages->is_binary ? BD_DATA_BINARY : BD_DATA_PYTHON, &body, &json_size,
                                 err));
    json_size = BD_MIN(json_size, body.size);
    return add_message(messages, (nd_string){body.data, json_size},
                       (nd_string){body.data + json_size, body.size - json_size}, messages->is_binary, err);
}

void bd_messages_release(bd_messages *messages)
{
    for (size_t i = 0; i < messages->count; i++)
        bd_bytes_release(&messages->items[i]);
    free(messages->items);
}
