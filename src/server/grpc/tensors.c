#include "server/grpc/tensors.h"

#include <inttypes.h>

#include "base/clock.h"
#include "server/codec/wire.h"
#include "server/grpc/message.h"
#include "serving/infer/tensor_binary.h"
#include "serving/infer/tensor_shared.h"

/* The fields that are written by number, because their content is not in a struct. */
enum {
    ERROR_MESSAGE = 1,
    INFER_RESPONSE = 2,
    RAW_OUTPUT_CONTENTS = 6,
};

static bd_status read_count(const Inference__Parameter *parameter, uint64_t *out, bd_error *err)
{
    const Inference__Value *value = parameter->value;
    if (value && value->kind_case == INFERENCE__VALUE__KIND_COUNT)
        *out = value->count;
    else if (value && value->kind_case == INFERENCE__VALUE__KIND_INTEGER && value->integer >= 0)
        *out = (uint64_t)value->integer;
    else
        return bd_fail(err, BD_INVALID, "expected a whole number that is not negative for \"%s\"",
                       bd_quote(bd_field_text(parameter->key)).text);
    return BD_OK;
}

/* Ignores any other parameter. NVIDIA's C++ client sends the ids from 2^63 on as negative numbers. */
static bd_status read_sequence(bd_sequence_tag *tag, const Inference__Parameter *parameter, bd_error *err)
{
    nd_string key = bd_field_text(parameter->key);
    const Inference__Value *value = parameter->value;
    if (!value || value->kind_case == INFERENCE__VALUE__KIND__NOT_SET)
        return BD_OK;
    bool *flag = bd_string_is(key, "sequence_start") ? &tag->is_start
                 : bd_string_is(key, "sequence_end") ? &tag->is_end
                                                     : NULL;
    if (flag && value->kind_case != INFERENCE__VALUE__KIND_FLAG)
        return bd_fail(err, BD_INVALID, "expected true or false for \"%s\"", bd_quote(key).text);
    if (flag)
        *flag = value->flag;
    if (!bd_string_is(key, "sequence_id"))
        return BD_OK;
    if (value->kind_case == INFERENCE__VALUE__KIND_TEXT) {
        bd_sequence_tag_set_text(tag, bd_field_text(value->text));
        return BD_OK;
    }
    if (value->kind_case != INFERENCE__VALUE__KIND_COUNT &&
        value->kind_case != INFERENCE__VALUE__KIND_INTEGER)
        return bd_fail(err, BD_INVALID, "expected a string or a whole number for \"sequence_id\"");
    tag->number = value->count;
    tag->text_size = 0;
    return BD_OK;
}

static bd_status read_request_parameter(bd_infer *infer, const Inference__Parameter *parameter, bd_error *err)
{
    nd_string key = bd_field_text(parameter->key);
    if (bd_string_is(key, "priority"))
        return read_count(parameter, &infer->priority, err);
    if (bd_string_is(key, "seed") && infer->signature->is_random) {
        infer->random.has_seed = true;
        return read_count(parameter, &infer->random.seed, err);
    }
    if (bd_string_is(key, "timeout")) {
        uint64_t timeout_us;
        BD_TRY(read_count(parameter, &timeout_us, err));
        infer->timeout_ns = bd_ns_from_us(timeout_us);
    }
    BD_TRY(read_sequence(&infer->sequence, parameter, err));
    /* Triton's clients add this one themselves. It means nothing when a request has one reply. */
    if (bd_has_prefix(key, "triton_") && !bd_string_is(key, "triton_enable_empty_final_response"))
        return bd_fail(err, BD_INVALID, "the parameter \"%s\" is reserved", bd_quote(key).text);
    return BD_OK;
}

bd_status bd_grpc_find_sequence(const Inference__InferRequest *request, bd_sequence_tag *tag, bd_error *err)
{
    for (size_t i = 0; i < request->n_parameters; i++)
        BD_TRY(read_sequence(tag, request->parameters[i], err));
    return BD_OK;
}

uint64_t bd_grpc_find_timeout(const Inference__InferRequest *request)
{
    uint64_t timeout_us;
    for (size_t i = 0; i < request->n_parameters; i++)
        if (bd_string_is(bd_field_text(request->parameters[i]->key), "timeout") &&
            read_count(request->parameters[i], &timeout_us, &(bd_error){0}) == BD_OK)
            return bd_ns_from_us(timeout_us);
    return 0;
}

static bd_status read_place(Inference__Parameter *const *parameters, size_t count, bd_shared_place *place,
                            bd_error *err)
{
    *place = (bd_shared_place){0};
    for (size_t i = 0; i < count; i++) {
        nd_string key = bd_field_text(parameters[i]->key);
        const Inference__Value *value = parameters[i]->value;
        if (!bd_has_prefix(key, BD_SHARED_PREFIX))
            continue;
        place->is_given = true;
        if (bd_string_is(key, BD_SHARED_OFFSET)) {
            BD_TRY(read_count(parameters[i], &place->offset, err));
        } else if (bd_string_is(key, BD_SHARED_SIZE)) {
            BD_TRY(read_count(parameters[i], &place->size, err));
            place->has_size = true;
        } else if (!bd_string_is(key, BD_SHARED_REGION)) {
            return bd_shared_refuse_key(key, err);
        } else if (value && value->kind_case == INFERENCE__VALUE__KIND_TEXT) {
            place->region = bd_field_text(value->text);
        } else {
            return bd_fail(err, BD_INVALID, "expected a string for \"" BD_SHARED_REGION "\"");
        }
    }
    return BD_OK;
}

/* What is wrong with the parameters is reported when the tensor is read. */
static bd_shared_place peek_place(Inference__Parameter *const *parameters, size_t count)
{
    bd_shared_place place;
    bd_error ignored;
    read_place(parameters, count, &place, &ignored);
    return place;
}

static uint64_t shared_size(Inference__Parameter *const *parameters, size_t count)
{
    uint64_t size = peek_place(parameters, count).size;
    return BD_MIN(size, UINT32_MAX); /* so that a sum cannot overflow */
}

bool bd_grpc_shares_much(const Inference__InferRequest *request)
{
    uint64_t total = 0;
    for (size_t i = 0; i < request->n_inputs; i++)
        total += shared_size(request->inputs[i]->parameters, request->inputs[i]->n_parameters);
    for (size_t i = 0; i < request->n_outputs; i++)
        total += shared_size(request->outputs[i]->parameters, request->outputs[i]->n_parameters);
    return total > BD_SHARED_LIGHT_SIZE;
}

typedef struct typed_list {
    const char *name; /* in the protocol; NULL for a type that has no list */
    const void *items;
    size_t count;
} typed_list;

static typed_list list_for(const Inference__Contents *contents, nd_dtype dtype)
{
    switch (dtype) {
    case ND_BOOL:
        return (typed_list){"bool_contents", contents->bools, contents->n_bools};
    case ND_I8:
    case ND_I16:
    case ND_I32:
        return (typed_list){"int_contents", contents->ints, contents->n_ints};
    case ND_I64:
        return (typed_list){"int64_contents", contents->longs, contents->n_longs};
    case ND_U8:
    case ND_U16:
    case ND_U32:
        return (typed_list){"uint_contents", contents->unsigned_ints, contents->n_unsigned_ints};
    case ND_U64:
        return (typed_list){"uint64_contents", contents->unsigned_longs, contents->n_unsigned_longs};
    case ND_F32:
        return (typed_list){"fp32_contents", contents->floats, contents->n_floats};
    case ND_F64:
        return (typed_list){"fp64_contents", contents->doubles, contents->n_doubles};
    case ND_STRING:
        return (typed_list){"bytes_contents", contents->strings, contents->n_strings};
    default:
        return (typed_list){0};
    }
}

static size_t count_values(const Inference__Contents *c)
{
    return c->n_bools + c->n_ints + c->n_longs + c->n_unsigned_ints + c->n_unsigned_longs + c->n_floats +
           c->n_doubles + c->n_strings;
}

/* Types of one and two bytes, BOOL among them, travel as 32 bits. */
static bd_status narrow(nd_array *slot, typed_list list, bd_error *err)
{
    size_t size = nd_dtype_size(slot->dtype);
    bool is_signed = ND_TYPE(slot->dtype) & ND_SIGNED;
    int64_t range = INT64_C(1) << 8 * size, least = is_signed ? -range / 2 : 0;
    for (size_t i = 0; i < list.count; i++) {
        uint32_t bits = ((const uint32_t *)list.items)[i];
        int64_t value = is_signed ? (int64_t)(int32_t)bits : (int64_t)bits;
        if (value < least || value >= least + range)
            return bd_fail(err, BD_INVALID, "element %zu is %" PRId64 ", which does not fit %s", i, value,
                           nd_dtype_name(slot->dtype));
        memcpy((char *)slot->data + i * size, &bits, size);
    }
    return BD_OK;
}

static bd_status read_typed(bd_infer *infer, nd_array *slot, const Inference__Contents *contents,
                            bd_error *err)
{
    typed_list list = list_for(contents, slot->dtype);
    size_t expected = (size_t)nd_count(slot), size = nd_dtype_size(slot->dtype);
    if (!list.name)
        return bd_fail(err, BD_INVALID, "expected %s data in raw_input_contents", nd_dtype_name(slot->dtype));
    if (list.count != expected || count_values(contents) != expected)
        return bd_fail(err, BD_INVALID,
                       "expected %zu values in %s for shape %s, but got %zu there and %zu in other lists",
                       expected, list.name, nd_shape_text(&slot->shape).text, list.count,
                       count_values(contents) - list.count);
    BD_TRY(bd_infer_allocate(infer, slot, err));
    if (slot->dtype == ND_STRING) {
        for (size_t i = 0; i < list.count; i++)
            ((nd_string *)slot->data)[i] = bd_field_text(contents->strings[i]);
        return bd_infer_keep_strings(infer, slot, err);
    }
    if (size < sizeof(uint32_t))
        return narrow(slot, list, err);
    if (list.count)
        memcpy(slot->data, list.items, list.count * size);
    return BD_OK;
}

/* *raw is NULL if the request has typed contents. It moves on, unless the input lies in shared memory. */
static bd_status read_input(bd_infer *infer, const Inference__Tensor *input, const ProtobufCBinaryData **raw,
                            bd_error *err)
{
    static const Inference__Contents none = INFERENCE__CONTENTS__INIT;
    const Inference__Contents *contents = input->contents ? input->contents : &none;
    if (input->n_shape > ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "expected at most %d axes in its shape", ND_MAX_RANK);
    nd_shape shape = {.rank = (int)input->n_shape};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = input->shape[axis];
        if (shape.dims[axis] < 0)
            return bd_fail(err, BD_INVALID, "expected no negative extent in its shape, but got %" PRId64,
                           shape.dims[axis]);
    }
    nd_array *slot;
    BD_TRY(bd_infer_add_input(infer, bd_field_text(input->name), bd_field_text(input->datatype), &shape,
                              &slot, err));
    bd_shared_place place;
    BD_TRY(read_place(input->parameters, input->n_parameters, &place, err));
    if (place.is_given && count_values(contents))
        return bd_fail(err, BD_INVALID, "expected either contents or shared memory, but got both");
    if (place.is_given)
        return bd_shared_read(infer, slot, &place, err);
    if (!*raw)
        return read_typed(infer, slot, contents, err);
    if (count_values(contents))
        return bd_fail(err, BD_INVALID, "expected either contents or raw_input_contents, but got both");
    const ProtobufCBinaryData *own = (*raw)++;
    return bd_binary_read(infer, slot, bd_field_text(*own), bd_message_owner(own->data, own->len), err);
}

static bd_status read_output(bd_infer *infer, const Inference__WantedOutput *output, bd_error *err)
{
    uint64_t classes = 0;
    bd_shared_place place;
    BD_TRY(read_place(output->parameters, output->n_parameters, &place, err));
    for (size_t i = 0; i < output->n_parameters; i++)
        if (bd_string_is(bd_field_text(output->parameters[i]->key), "classification"))
            BD_TRY(read_count(output->parameters[i], &classes, err));
    BD_TRY(bd_infer_add_output(infer, bd_field_text(output->name), true, classes, err));
    return place.is_given ? bd_shared_redirect(infer, &place, err) : BD_OK;
}

bd_status bd_grpc_read_request(bd_infer *infer, const Inference__InferRequest *request, bd_error *err)
{
    size_t raw_count = request->n_raw_input_contents, unshared = 0;
    BD_TRY(bd_infer_set_id(infer, bd_field_text(request->id), err));
    for (size_t i = 0; i < request->n_parameters; i++)
        BD_TRY(read_request_parameter(infer, request->parameters[i], err));
    for (size_t i = 0; i < request->n_inputs; i++)
        unshared += !peek_place(request->inputs[i]->parameters, request->inputs[i]->n_parameters).is_given;
    if (unshared < request->n_inputs)
        BD_TRY(bd_regions_check_allowed(infer->regions.all, err));
    if (raw_count && raw_count != unshared)
        return bd_fail(err, BD_INVALID, "expected %zu raw_input_contents, one for each input%s, but got %zu",
                       unshared, unshared < request->n_inputs ? " outside shared memory" : "", raw_count);

    const ProtobufCBinaryData *raw = raw_count ? request->raw_input_contents : NULL;
    for (size_t i = 0; i < request->n_inputs; i++) {
        const Inference__Tensor *input = request->inputs[i];
        if (read_input(infer, input, &raw, err) != BD_OK)
            return bd_error_prefix(err, "input \"%s\"", bd_quote(bd_field_text(input->name)).text);
    }
    for (size_t i = 0; i < request->n_outputs; i++) {
        const Inference__WantedOutput *output = request->outputs[i];
        if (read_output(infer, output, err) != BD_OK)
            return bd_error_prefix(err, "output \"%s\"", bd_quote(bd_field_text(output->name)).text);
    }
    return bd_infer_seal(infer, true, err);
}

static void write_head(nd_string id, const char *model, const char *version, bool is_streamed, bd_bytes *out)
{
    Inference__Value yes = INFERENCE__VALUE__INIT;
    yes.kind_case = INFERENCE__VALUE__KIND_FLAG;
    yes.flag = true;
    Inference__Parameter is_final = INFERENCE__PARAMETER__INIT, *parameters = &is_final;
    is_final.key = bd_text_field(bd_string("triton_final_response"));
    is_final.value = &yes;

    Inference__InferResponse head = INFERENCE__INFER_RESPONSE__INIT;
    head.model_name = bd_text_field(bd_string(model));
    head.model_version = bd_text_field(bd_string(version));
    head.id = bd_text_field(id);
    head.parameters = &parameters;
    head.n_parameters = is_streamed;
    bd_wire_message(out, &head.base);
}

static void write_output(const char *name, const nd_array *array, bool is_shared, bd_bytes *out)
{
    Inference__Tensor tensor = INFERENCE__TENSOR__INIT, *outputs = &tensor;
    tensor.name = bd_text_field(bd_string(name));
    tensor.datatype = bd_text_field(bd_string(nd_dtype_name(array->dtype)));
    tensor.shape = (int64_t *)array->shape.dims;
    tensor.n_shape = (size_t)array->shape.rank;
    Inference__InferResponse piece = INFERENCE__INFER_RESPONSE__INIT;
    piece.outputs = &outputs;
    piece.n_outputs = 1;
    bd_wire_message(out, &piece.base);

    size_t opened = bd_wire_open(out, RAW_OUTPUT_CONTENTS);
    if (!is_shared)
        bd_binary_write(out, array);
    bd_wire_close(out, opened);
}

void bd_grpc_write_reply(const bd_infer *infer, const char *model, const char *version, bool is_streamed,
                         bd_bytes *out)
{
    size_t opened = is_streamed ? bd_wire_open(out, INFER_RESPONSE) : 0;
    write_head(bd_view(&infer->id), model, version, is_streamed, out);
    for (size_t i = 0; i < infer->wanted_count; i++) {
        size_t index = infer->wanted[i].index;
        write_output(infer->signature->outputs[index].name, &infer->outputs[index],
                     infer->wanted[i].shared.region, out);
    }
    if (is_streamed)
        bd_wire_close(out, opened);
}

void bd_grpc_write_failure(const char *message, nd_string id, bd_bytes *out)
{
    bd_wire_text(out, ERROR_MESSAGE, bd_string(message));
    size_t opened = bd_wire_open(out, INFER_RESPONSE);
    write_head(id, "", "", true, out);
    bd_wire_close(out, opened);
}
