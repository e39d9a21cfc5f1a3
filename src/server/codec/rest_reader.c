#include "base/clock.h"
#include "server/codec/rest.h"
#include "server/codec/rest_shared.h"
#include "serving/infer/tensor_binary.h"

enum {
    /* Inputs share the body only behind JSON so short that keeping it alive costs nothing. */
    LONGEST_KEPT_JSON = 4096
};

typedef struct reader {
    bd_json json;
    bd_infer *infer;
    nd_string binary; /* what no input has claimed yet */
    nd_buffer *owner;
    bool wants_binary;
} reader;

/* Where the members of an input or an output stand. They are read once its name is known, which may
 * come last, so that every message can give it. */
typedef struct entry {
    nd_string name;
    char *shape, *datatype, *parameters, *data;
} entry;

/* Returns where the value stands; NULL for a null, which many encoders write for what is left out. */
static char *skip_value(bd_json *json)
{
    if (bd_json_take(json, "null"))
        return NULL;
    char *start = json->at;
    bd_json_skip(json);
    return start;
}

/* Moves the cursor, unless the reader has failed. Returns where it was. */
static char *seek(bd_json *json, char *place)
{
    char *before = json->at;
    if (json->status == BD_OK)
        json->at = place;
    return before;
}

static nd_shape read_shape(bd_json *json)
{
    nd_shape shape = {0};
    bd_json_enter(json, '[', "a list for \"shape\"");
    while (bd_json_next(json, ']')) {
        uint64_t extent = bd_rest_read_count(json, "a whole number that is not negative in \"shape\"");
        if (extent > INT64_MAX)
            bd_json_fail(json, BD_INVALID, "an extent of \"shape\" is too large: expected less than 2^63");
        else if (shape.rank == ND_MAX_RANK)
            bd_json_fail(json, BD_INVALID, "expected at most %d axes in \"shape\"", ND_MAX_RANK);
        else
            shape.dims[shape.rank++] = (int64_t)extent;
    }
    return shape;
}

/* Whether the parameters at the cursor give a binary size. */
static bool read_input_parameters(bd_json *json, size_t *size, bd_shared_place *place)
{
    static const char *const keys[] = {"binary_data_size", NULL};
    unsigned seen = 0;
    bd_json_enter(json, '{', "an object for \"parameters\"");
    while (bd_json_next(json, '}')) {
        if (bd_json_key(json, keys, &seen) == 0)
            *size = bd_rest_read_count(json, "a number of bytes for \"binary_data_size\"");
        else
            bd_rest_read_shared_parameter(json, place);
    }
    return seen;
}

static bd_status claim_binary(reader *r, nd_array *slot, size_t size)
{
    if (size > r->binary.size)
        return bd_fail(r->json.err, BD_INVALID,
                       "expected %zu bytes for its \"binary_data_size\", but only %zu are left behind the "
                       "JSON; check Inference-Header-Content-Length",
                       size, r->binary.size);
    nd_string bytes = {r->binary.bytes, size};
    r->binary = (nd_string){bytes.bytes + size, r->binary.size - size};
    return bd_binary_read(r->infer, slot, bytes, r->owner, r->json.err);
}

/* Leaves the cursor where it was. */
static nd_array *declare_input(reader *r, const entry *input)
{
    bd_json *json = &r->json;
    if (!input->name.bytes || !input->shape || !input->datatype) {
        bd_json_fail(json, BD_INVALID, "expected a \"%s\"",
                     !input->name.bytes ? "name"
                     : input->shape     ? "datatype"
                                        : "shape");
        return NULL;
    }
    char *resume = seek(json, input->shape);
    nd_shape shape = read_shape(json);
    seek(json, input->datatype);
    nd_string datatype = bd_json_string(json, "a string for \"datatype\"");
    seek(json, resume);

    nd_array *slot = NULL;
    BD_JSON_TRY(json, bd_infer_add_input(r->infer, input->name, datatype, &shape, &slot, json->err));
    return slot;
}

/* `slot` is not NULL if the data has been read already. */
static void finish_input(reader *r, const entry *input, nd_array *slot)
{
    bd_json *json = &r->json;
    bool has_data = slot || input->data;
    if (!slot)
        slot = declare_input(r, input);

    char *resume = json->at;
    size_t binary_size = 0;
    bd_shared_place place = {0};
    bool is_binary = input->parameters && seek(json, input->parameters) &&
                     read_input_parameters(json, &binary_size, &place);
    if (place.is_given && (is_binary || has_data))
        bd_json_fail(json, BD_INVALID, "expected either \"%s\" or shared memory, but got both",
                     has_data ? "data" : "binary_data_size");
    else if (!place.is_given && is_binary == has_data)
        bd_json_fail(json, BD_INVALID,
                     "expected either \"data\" or the parameter \"binary_data_size\", but got %s",
                     has_data ? "both" : "neither");
    if (slot && place.is_given) {
        BD_JSON_TRY(json, bd_shared_read(r->infer, slot, &place, json->err));
    } else if (slot && is_binary) {
        BD_JSON_TRY(json, claim_binary(r, slot, binary_size));
    } else if (slot && input->data) {
        seek(json, input->data);
        bd_rest_read_data(r->infer, slot, json);
    }
    seek(json, resume);
}

static void name_entry_in_error(bd_json *json, const char *kind, const entry *failed, size_t index)
{
    if (json->status != BD_OK && failed->name.size)
        bd_error_prefix(json->err, "%s \"%s\"", kind, bd_quote(failed->name).text);
    else if (json->status != BD_OK)
        bd_error_prefix(json->err, "%ss[%zu]", kind, index);
}

static void read_input(reader *r, size_t index)
{
    enum {
        NAME,
        SHAPE,
        DATATYPE,
        PARAMETERS,
        DATA
    };
    static const char *const keys[] = {"name", "shape", "datatype", "parameters", "data", NULL};
    bd_json *json = &r->json;
    entry input = {0};
    nd_array *slot = NULL;
    unsigned seen = 0;
    bd_json_enter(json, '{', "an object");
    while (bd_json_next(json, '}')) {
        char **const places[] = {NULL, &input.shape, &input.datatype, &input.parameters, &input.data};
        int key = bd_json_key(json, keys, &seen);
        if (key == NAME) {
            input.name = bd_json_string(json, "a string for \"name\"");
        } else if (key == DATA && input.name.bytes && input.shape && input.datatype &&
                   bd_json_peek(json) == '[') {
            /* In the usual order the data is read on the first pass. */
            slot = declare_input(r, &input);
            bd_rest_read_data(r->infer, slot, json);
        } else if (key >= 0) {
            *places[key] = skip_value(json);
        } else {
            bd_json_skip(json);
        }
    }
    finish_input(r, &input, slot);
    name_entry_in_error(json, "input", &input, index);
}

static bool read_output_parameters(bd_json *json, bool is_binary, uint64_t *class_count,
                                   bd_shared_place *place)
{
    enum {
        BINARY_DATA,
        CLASSIFICATION
    };
    static const char *const keys[] = {"binary_data", "classification", NULL};
    unsigned seen = 0;
    bd_json_enter(json, '{', "an object for \"parameters\"");
    while (bd_json_next(json, '}')) {
        int key = bd_json_key(json, keys, &seen);
        if (key == BINARY_DATA)
            is_binary = bd_json_bool(json, "true or false for \"binary_data\"");
        else if (key != CLASSIFICATION)
            bd_rest_read_shared_parameter(json, place);
        else
            *class_count = bd_rest_read_count(json, "a number of classes for \"classification\"");
    }
    if (place->is_given && is_binary && seen & 1U << BINARY_DATA)
        bd_json_fail(json, BD_INVALID, "expected either \"binary_data\" or shared memory, but got both");
    return is_binary;
}

static void read_output(reader *r, size_t index)
{
    enum {
        NAME,
        PARAMETERS
    };
    static const char *const keys[] = {"name", "parameters", NULL};
    bd_json *json = &r->json;
    entry output = {0};
    unsigned seen = 0;
    bd_json_enter(json, '{', "an object");
    while (bd_json_next(json, '}')) {
        int key = bd_json_key(json, keys, &seen);
        if (key == NAME)
            output.name = bd_json_string(json, "a string for \"name\"");
        else if (key == PARAMETERS)
            output.parameters = skip_value(json);
        else
            bd_json_skip(json);
    }
    if (!output.name.bytes)
        bd_json_fail(json, BD_INVALID, "expected a \"name\"");

    bool is_binary = r->wants_binary;
    uint64_t class_count = 0;
    bd_shared_place place = {0};
    if (output.parameters) {
        char *resume = seek(json, output.parameters);
        is_binary = read_output_parameters(json, is_binary, &class_count, &place);
        seek(json, resume);
    }
    BD_JSON_TRY(json, bd_infer_add_output(r->infer, output.name, is_binary, class_count, json->err));
    if (place.is_given)
        BD_JSON_TRY(json, bd_shared_redirect(r->infer, &place, json->err));
    name_entry_in_error(json, "output", &output, index);
}

static void read_entries(reader *r, const char *what, void (*read_entry)(reader *r, size_t index))
{
    bd_json_enter(&r->json, '[', what);
    for (size_t index = 0; bd_json_next(&r->json, ']'); index++)
        read_entry(r, index);
}

static void read_request_parameters(reader *r)
{
    enum {
        BINARY_OUTPUT,
        PRIORITY,
        TIMEOUT,
        SEED,
        SEQUENCE_ID,
        SEQUENCE_START,
        SEQUENCE_END
    };
    static const char *const keys[] = {"binary_data_output", "priority",       "timeout",      "seed",
                                       "sequence_id",        "sequence_start", "sequence_end", NULL};
    bd_json *json = &r->json;
    unsigned seen = 0;
    bd_json_enter(json, '{', "an object for \"parameters\"");
    while (bd_json_next(json, '}')) {
        int key = bd_json_key(json, keys, &seen);
        if (bd_json_take(json, "null"))
            continue;
        if (key == BINARY_OUTPUT) {
            r->wants_binary = bd_json_bool(json, "true or false for \"binary_data_output\"");
        } else if (key == PRIORITY) {
            r->infer->priority =
                bd_rest_read_count(json, "a whole number that is not negative for \"priority\"");
        } else if (key == TIMEOUT) {
            uint64_t timeout_us = bd_rest_read_count(json, "a whole number of microseconds for \"timeout\"");
            r->infer->timeout_ns = bd_ns_from_us(timeout_us);
        } else if (key == SEED && r->infer->signature->is_random) {
            r->infer->random.has_seed = true;
            r->infer->random.seed =
                bd_rest_read_count(json, "a whole number that is not negative for \"seed\"");
        } else if (key == SEQUENCE_ID) {
            bd_rest_read_sequence_id(json, &r->infer->sequence);
        } else if (key == SEQUENCE_START) {
            r->infer->sequence.is_start = bd_json_bool(json, "true or false for \"sequence_start\"");
        } else if (key == SEQUENCE_END) {
            r->infer->sequence.is_end = bd_json_bool(json, "true or false for \"sequence_end\"");
        } else if (bd_has_prefix(json->key, "triton_")) {
            bd_json_fail(json, BD_INVALID, "the parameter \"%s\" is reserved", bd_quote(json->key).text);
        } else {
            bd_json_skip(json);
        }
    }
}

static void read_envelope(reader *r)
{
    enum {
        INPUTS,
        OUTPUTS,
        PARAMETERS,
        ID
    };
    static const char *const keys[] = {"inputs", "outputs", "parameters", "id", NULL};
    bd_json *json = &r->json;
    char *outputs = NULL; /* read last, since the parameters give their default */
    unsigned seen = 0;
    bd_json_enter(json, '{', "an object with \"inputs\"");
    while (bd_json_next(json, '}')) {
        int key = bd_json_key(json, keys, &seen);
        if (bd_json_take(json, "null"))
            continue;
        if (key == INPUTS) {
            read_entries(r, "a list for \"inputs\"", read_input);
        } else if (key == OUTPUTS) {
            outputs = skip_value(json);
        } else if (key == PARAMETERS) {
            read_request_parameters(r);
        } else if (key == ID) {
            nd_string id = bd_json_string(json, "a string for \"id\"");
            BD_JSON_TRY(json, bd_infer_set_id(r->infer, id, json->err));
        } else {
            bd_json_skip(json);
        }
    }
    if (!(seen & 1U << INPUTS))
        bd_json_fail(json, BD_INVALID, "expected \"inputs\": a list of {name, shape, datatype, data}");
    if (bd_json_close(json) == BD_OK && outputs) {
        json->depth = 1;
        seek(json, outputs);
        read_entries(r, "a list for \"outputs\"", read_output);
    }
}

/* A free first axis is the batch, and is 1 if there is another free axis to take up the size. */
static bd_status find_raw_shape(const bd_port *port, size_t size, nd_shape *shape, bd_error *err)
{
    *shape = port->shape.rank < 0 ? *ND_SHAPE(-1) : port->shape;
    int open_axis = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0)
            continue;
        if (open_axis > 0 && port->dtype != ND_STRING)
            return bd_fail(err, BD_INVALID,
                           "a raw body cannot tell the free axes of %s apart; send a JSON header",
                           nd_shape_text(&port->shape).text);
        open_axis = axis;
        shape->dims[axis] = 1;
    }
    size_t unit;
    BD_TRY(nd_shape_bytes(shape, port->dtype, &unit, err));
    if (port->dtype == ND_STRING && nd_shape_count(shape) != 1)
        return bd_fail(err, BD_INVALID, "a raw body is one string, but expected %s",
                       nd_shape_text(shape).text);
    if (port->dtype != ND_STRING && open_axis >= 0 && unit && size >= unit)
        shape->dims[open_axis] = (int64_t)(size / unit);
    return BD_OK;
}

static bd_status read_raw_input(bd_infer *infer, nd_string bytes, nd_buffer *owner, bd_error *err)
{
    const bd_port *port = infer->signature->inputs;
    nd_shape shape;
    nd_array *slot;
    BD_TRY(find_raw_shape(port, bytes.size, &shape, err));
    BD_TRY(bd_infer_add_input(infer, bd_string(port->name), bd_string(nd_dtype_name(port->dtype)), &shape,
                              &slot, err));
    if (port->dtype != ND_STRING)
        return bd_binary_read(infer, slot, bytes, owner, err);
    BD_TRY(bd_infer_allocate(infer, slot, err));
    *(nd_string *)slot->data = bytes;
    return bd_infer_keep_strings(infer, slot, err);
}

static bd_status read_raw(bd_infer *infer, const bd_bytes *body, bd_error *err)
{
    if (bd_listed_inputs(infer->signature) != 1)
        return bd_fail(err, BD_INVALID,
                       "Inference-Header-Content-Length is 0, which makes the body the only input, but the "
                       "model has %zu",
                       bd_listed_inputs(infer->signature));
    if (read_raw_input(infer, bd_view(body), body->buffer, err) != BD_OK)
        return bd_error_prefix(err, "input \"%s\"", infer->signature->inputs->name);
    return bd_infer_seal(infer, true, err);
}

bd_status bd_rest_read_request(bd_infer *infer, const bd_bytes *body, size_t json_size, bd_error *err)
{
    if (body->size == 0)
        return bd_fail(err, BD_INVALID, "the request is empty: expected a JSON object with \"inputs\"");
    if (json_size == 0)
        return read_raw(infer, body, err);
    if (json_size == BD_ALL_JSON)
        json_size = body->size;
    if (json_size > body->size)
        return bd_fail(err, BD_INVALID,
                       "Inference-Header-Content-Length is %zu, but the body has only %zu bytes", json_size,
                       body->size);

    reader r = {
        .json = bd_json_open(body->data, json_size, err),
        .infer = infer,
        .binary = {body->data + json_size, body->size - json_size},
        .owner = json_size <= LONGEST_KEPT_JSON ? body->buffer : NULL,
    };
    read_envelope(&r);
    BD_TRY(r.json.status);
    if (r.binary.size)
        return bd_fail(
            err, BD_INVALID,
            "expected %zu bytes behind the JSON, the sum of the inputs' \"binary_data_size\", but got %zu",
            body->size - json_size - r.binary.size, body->size - json_size);
    return bd_infer_seal(infer, r.wants_binary, err);
}
