#include "cli/bench/messages.h"

#include "base/json/tree.h"
#include "cli/cli.h"
#include "server/codec/rest.h"
#include "serving/infer/sample.h"
#include "serving/infer/tensor_binary.h"

#define AUTO_SIGNATURE __attribute__((cleanup(bd_signature_release))) bd_signature

static bd_status add_message(bd_messages *messages, const char *body, size_t size, size_t json_size,
                             bd_error *err)
{
    if (messages->count == messages->capacity) {
        bd_bytes *items = reallocarray(messages->items, 2 * messages->count + 1, sizeof *items);
        if (!items)
            return bd_no_memory(err);
        messages->items = items;
        messages->capacity = 2 * messages->count + 1;
    }
    bd_bytes *out = &messages->items[messages->count++];
    *out = (bd_bytes){0};
    bd_client_write_head(out, messages->target, "POST", messages->model_path, "/infer");
    bd_bytes_format(out, "Content-Type: application/%s\r\n",
                    json_size == BD_ALL_JSON ? "json" : "octet-stream");
    if (json_size != BD_ALL_JSON)
        bd_bytes_format(out, "Inference-Header-Content-Length: %zu\r\n", json_size);
    bd_bytes_format(out, "Content-Length: %zu\r\n\r\n", size);
    bd_bytes_add(out, body, size);
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}

static bd_status read_port(const cJSON *tensor, bd_port *port, bd_error *err)
{
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(tensor, "name"));
    const char *datatype = cJSON_GetStringValue(cJSON_GetObjectItem(tensor, "datatype"));
    const cJSON *shape = cJSON_GetObjectItem(tensor, "shape");
    if (!name || !datatype || !cJSON_IsArray(shape) || cJSON_GetArraySize(shape) > ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "expected each input to have a name, a datatype and up to %d axes",
                       ND_MAX_RANK);
    while (strcasecmp(datatype, nd_dtype_name(port->dtype)) != 0)
        if (++port->dtype == ND_DTYPE_COUNT)
            return bd_fail(err, BD_INVALID, "input \"%s\": unknown datatype \"%s\"", name, datatype);
    BD_JSON_EACH (extent, shape)
        port->shape.dims[port->shape.rank++] = extent->valueint;
    port->name = strdup(name);
    return port->name ? BD_OK : bd_no_memory(err);
}

/* Metadata and requests list their inputs in the same way. */
static bd_status read_inputs(const cJSON *tree, bd_signature *signature, bd_error *err)
{
    const cJSON *inputs = cJSON_GetObjectItem(tree, "inputs");
    if (!cJSON_IsArray(inputs))
        return bd_fail(err, BD_INVALID, "expected strict JSON with a list of \"inputs\"");
    signature->inputs = calloc((size_t)cJSON_GetArraySize(inputs) + 1, sizeof(bd_port));
    if (!signature->inputs)
        return bd_no_memory(err);
    BD_JSON_EACH (tensor, inputs)
        BD_TRY(read_port(tensor, &signature->inputs[signature->input_count++], err));
    return BD_OK;
}

/* Takes over `value`. False if memory ran out, or if `owner` or its parameters are no object. */
static bool set_parameter(cJSON *owner, const char *key, cJSON *value)
{
    cJSON *parameters = cJSON_GetObjectItem(owner, "parameters");
    if (!parameters)
        parameters = cJSON_AddObjectToObject(owner, "parameters");
    cJSON_DeleteItemFromObject(parameters, key);
    if (cJSON_IsObject(owner) && cJSON_IsObject(parameters) && cJSON_AddItemToObject(parameters, key, value))
        return true;
    cJSON_Delete(value);
    return false;
}

/* Leaves the rest of the envelope alone: its id, its timeout, the outputs that it asks for. */
static bool mark_binary(cJSON *request, const nd_array *inputs)
{
    bool is_marked = set_parameter(request, "binary_data_output", cJSON_CreateTrue());
    for (cJSON *input = cJSON_GetObjectItem(request, "inputs")->child; input; input = input->next) {
        cJSON_DeleteItemFromObject(input, "data");
        is_marked &= set_parameter(input, "binary_data_size", cJSON_CreateNumber(bd_binary_size(inputs++)));
    }
    const cJSON *outputs = cJSON_GetObjectItem(request, "outputs");
    BD_JSON_EACH (output, outputs)
        is_marked &= set_parameter(output, "binary_data", cJSON_CreateTrue());
    return is_marked;
}

/* The server's own reader takes the data, since cJSON would round it. It knows no outputs here, so it
 * gets only the text of the inputs. */
static bd_status read_data(bd_infer *infer, nd_string request, bd_error *err)
{
    static const char *const keys[] = {"inputs", NULL};
    BD_AUTO_BYTES copy = {0};
    BD_AUTO_BYTES text = {0};
    bd_bytes_add(&copy, request.bytes, request.size);
    bd_json json = bd_json_open(copy.data, copy.size, err);
    bd_json_enter(&json, '{', "a request");
    for (unsigned seen = 0; bd_json_next(&json, '}');) {
        bool is_inputs = bd_json_key(&json, keys, &seen) == 0;
        const char *start = json.at;
        bd_json_skip(&json);
        if (is_inputs) {
            bd_bytes_text(&text, "{\"inputs\":");
            bd_bytes_add(&text, start, (size_t)(json.at - start));
            bd_bytes_text(&text, "}");
        }
    }
    if (copy.has_failed || text.has_failed)
        return bd_no_memory(err);
    BD_TRY(bd_json_close(&json));
    return bd_rest_read_request(infer, &text, BD_ALL_JSON, err);
}

static bd_status add_as_binary(bd_messages *messages, nd_string request, bd_error *err)
{
    BD_AUTO(cJSON) tree = cJSON_ParseWithLength(request.bytes, request.size);
    AUTO_SIGNATURE signature = {0};
    BD_AUTO_INFER infer = {0};
    BD_TRY(read_inputs(tree, &signature, err));
    BD_TRY(bd_infer_init(&infer, &signature, NULL, err));
    BD_TRY(read_data(&infer, request, err));
    if (!mark_binary(tree, infer.inputs))
        return bd_fail(err, BD_INVALID, "expected each output, and all \"parameters\", to be an object");

    BD_AUTO_FREE char *envelope = cJSON_PrintUnformatted(tree);
    if (!envelope)
        return bd_no_memory(err);
    BD_AUTO_BYTES body = {0};
    bd_bytes_text(&body, envelope);
    for (size_t i = 0; i < signature.input_count; i++)
        bd_binary_write(&body, &infer.inputs[i]);
    return body.has_failed ? bd_no_memory(err)
                           : add_message(messages, body.data, body.size, strlen(envelope), err);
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
        const char *start = json.at;
        bd_json_skip(&json);
        nd_string request = {start, (size_t)(json.at - start)};
        bd_status status = json.status;
        if (status == BD_OK)
            status = messages->is_binary ? add_as_binary(messages, request, err)
                                         : add_message(messages, start, request.size, BD_ALL_JSON, err);
        if (status != BD_OK)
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
    return bd_cli_blame_file(path, err);
}

bd_status bd_messages_add_sample(bd_messages *messages, const bd_bytes *metadata, int64_t extent,
                                 bd_error *err)
{
    BD_AUTO(cJSON) tree = cJSON_ParseWithLength(metadata->data, metadata->size);
    AUTO_SIGNATURE signature = {0};
    BD_AUTO_INFER infer = {0};
    BD_AUTO_BYTES body = {0};
    size_t json_size;
    if (read_inputs(tree, &signature, err) != BD_OK)
        return bd_error_prefix(err, "the metadata at %s", messages->model_path);
    bd_budget budget = BD_BUDGET((size_t)1 << 30); /* the shapes come from another program */
    bd_reservation memory = {&budget};
    BD_TRY(bd_infer_init(&infer, &signature, &memory, err));
    if (bd_sample_fill(&infer, extent, err) != BD_OK)
        return bd_fail(err, BD_TOO_LARGE,
                       "cannot make up a request under 1 GiB; lower --extent or use --request");
    BD_TRY(bd_rest_write_request(&signature, infer.inputs, messages->is_binary, &body, &json_size, err));
    return add_message(messages, body.data, body.size, json_size, err);
}

void bd_messages_release(bd_messages *messages)
{
    for (size_t i = 0; i < messages->count; i++)
        bd_bytes_release(&messages->items[i]);
    free(messages->items);
}
