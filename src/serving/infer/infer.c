#include "serving/infer/infer.h"

#include "base/util.h"
#include "core/ops/create.h"
#include "model/graph/graph.h"

enum {
    NOT_GIVEN = -1, /* the rank of an input that has not been added */
    NAMES_LISTED = 12,
    TEXT_PER_BYTE = 3, /* a float32 takes about 12 characters */
};

bd_status bd_infer_init(bd_infer *infer, const bd_signature *signature, bd_reservation *memory, bd_error *err)
{
    *infer = (bd_infer){.signature = signature, .memory = memory};
    size_t array_count = signature->input_count + signature->output_count;
    BD_TRY(nd_buffer_new(array_count * sizeof(nd_array) + signature->output_count * sizeof(bd_wanted_output),
                         &infer->table, err));
    infer->inputs = nd_buffer_data(infer->table);
    infer->outputs = infer->inputs + signature->input_count;
    infer->wanted = (bd_wanted_output *)(infer->inputs + array_count);
    for (size_t i = 0; i < array_count; i++)
        infer->inputs[i] = (nd_array){.shape.rank = NOT_GIVEN};
    return BD_OK;
}

void bd_infer_release(bd_infer *infer)
{
    for (size_t i = 0; infer->table && i < infer->signature->input_count + infer->signature->output_count;
         i++)
        nd_buffer_release(infer->inputs[i].buffer);
    for (size_t i = 0; infer->table && i < infer->wanted_count; i++)
        bd_region_unref(infer->wanted[i].shared.region);
    nd_buffer_release(BD_TAKE(infer->table));
    bd_bytes_release(&infer->id);
}

bd_status bd_port_find(const bd_port *ports, size_t count, nd_string name, const char *kind, size_t *index,
                       bd_error *err)
{
    for (*index = 0; *index < count; ++*index)
        if (bd_string_is(name, ports[*index].name))
            return BD_OK;

    BD_AUTO_BYTES names = {0};
    for (size_t i = 0; i < BD_MIN(count, NAMES_LISTED); i++)
        bd_bytes_format(&names, "%s\"%s\"", i ? ", " : "", ports[i].name);
    bd_bytes_text(&names, count > NAMES_LISTED ? " and more" : count ? "" : "none");
    return bd_fail(err, BD_INVALID, "the model has no such %s; it has %.*s", kind, (int)names.size,
                   names.size ? names.data : "");
}

static bd_status find_input(const bd_signature *signature, nd_string name, size_t *index, bd_error *err)
{
    bd_status status = bd_port_find(signature->inputs, signature->input_count, name, "input", index, err);
    if (status == BD_OK || !signature->has_fixed_inputs)
        return status;
    bd_error cause = *err;
    return bd_fail(err, status,
                   "%.800s. An input with an initializer is a constant here, unless config.pbtxt lists it",
                   cause.message);
}

bd_status bd_infer_add_input(bd_infer *infer, nd_string name, nd_string datatype, const nd_shape *shape,
                             nd_array **slot, bd_error *err)
{
    size_t index, bytes;
    BD_TRY(find_input(infer->signature, name, &index, err));
    if (infer->inputs[index].shape.rank != NOT_GIVEN)
        return bd_fail(err, BD_INVALID, "it is given twice, but expected once");

    nd_dtype dtype = infer->signature->inputs[index].dtype;
    const char *expected = nd_dtype_name(dtype);
    if (!bd_string_is_word(datatype, expected))
        return bd_fail(err, BD_INVALID, "expected datatype %s, but got \"%s\"", expected,
                       bd_quote(datatype).text);
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, err));
    *slot = &infer->inputs[index];
    **slot = nd_borrow(NULL, dtype, shape);
    return BD_OK;
}

bd_status bd_reserve(bd_reservation *memory, size_t bytes, bd_error *err)
{
    bd_status status = memory ? bd_reservation_grow(memory, bytes, err) : BD_OK;
    if (status == BD_TOO_LARGE)
        return bd_fail(err, BD_TOO_LARGE,
                       "the body and its tensors need %zu bytes, but max_memory allows %zu",
                       memory->bytes + bytes, (size_t)memory->budget->usage.limit);
    return status;
}

bd_status bd_infer_set_id(bd_infer *infer, nd_string id, bd_error *err)
{
    if (id.size == 0)
        return BD_OK;
    BD_TRY(bd_reserve(infer->memory, id.size, err));
    bd_bytes_add(&infer->id, id.bytes, id.size);
    return infer->id.has_failed ? bd_no_memory(err) : BD_OK;
}

void bd_infer_inherit(bd_infer *step, const bd_infer *whole)
{
    step->sequence = whole->sequence;
    step->priority = whole->priority;
    if (step->signature->is_random)
        step->random = whole->random;
}

/* Inputs that are used where they lie in a body share its buffer. */
static bool is_first_in_buffer(const nd_array *inputs, size_t index)
{
    for (size_t i = 0; i < index && !nd_buffer_is_unique(inputs[index].buffer); i++)
        if (inputs[i].buffer == inputs[index].buffer)
            return false;
    return true;
}

size_t bd_infer_footprint(const bd_infer *infer)
{
    size_t bytes = nd_buffer_footprint(infer->id.buffer) + nd_buffer_footprint(infer->table);
    for (size_t i = 0; i < infer->signature->input_count; i++)
        if (infer->inputs[i].buffer && is_first_in_buffer(infer->inputs, i))
            bytes += nd_buffer_footprint(infer->inputs[i].buffer);
    return bytes;
}

size_t bd_infer_guess_reply(const bd_infer *infer, size_t output_bytes)
{
    bool has_text = false;
    for (size_t i = 0; i < infer->wanted_count; i++) {
        if (infer->wanted[i].class_count || infer->wanted[i].shared.region)
            return 0;
        has_text |= !infer->wanted[i].is_binary;
    }
    if (infer->wanted_count < infer->signature->output_count)
        return 0;
    return has_text ? TEXT_PER_BYTE * output_bytes : output_bytes;
}

bd_status bd_infer_allocate(bd_infer *infer, nd_array *slot, bd_error *err)
{
    size_t bytes = nd_array_bytes(slot);
    BD_TRY(bd_reserve(infer->memory, bytes, err));
    BD_TRY(nd_buffer_new(bytes, &slot->buffer, err));
    slot->data = nd_buffer_data(slot->buffer);
    return BD_OK;
}

bd_status bd_infer_keep_strings(bd_infer *infer, nd_array *slot, bd_error *err)
{
    BD_TRY(bd_reserve(infer->memory, nd_array_bytes(slot) + bd_text_bytes(slot), err));
    nd_array copy;
    BD_TRY(nd_dup(slot, ND_C, &copy, ND_HOST(err)));
    nd_release(slot);
    *slot = copy;
    return BD_OK;
}

bd_status bd_infer_add_output(bd_infer *infer, nd_string name, bool is_binary, uint64_t class_count,
                              bd_error *err)
{
    size_t index;
    BD_TRY(
        bd_port_find(infer->signature->outputs, infer->signature->output_count, name, "output", &index, err));
    for (size_t i = 0; i < infer->wanted_count; i++)
        if (infer->wanted[i].index == index)
            return bd_fail(err, BD_INVALID, "it is asked for twice, but expected once");
    infer->wanted[infer->wanted_count++] = (bd_wanted_output){index, is_binary, class_count};
    return BD_OK;
}

/* Whether every input lacks its batch axis. Scalars, inputs of any rank and those that may be left out are
 * ignored. */
static bool is_bare_example(const bd_infer *infer)
{
    bool is_short = false;
    for (size_t i = 0; i < infer->signature->input_count; i++) {
        const bd_port *port = &infer->signature->inputs[i];
        int rank = port->fallback.buffer ? -1 : port->shape.rank;
        if (rank > 0 && infer->inputs[i].shape.rank != rank - 1)
            return false;
        is_short |= rank > 0;
    }
    return is_short;
}

bd_status bd_fit_shape(const bd_port *port, bool is_bare, nd_array *input, bd_error *err)
{
    if (port->shape.rank < 0 || bd_is_left_out(port, input))
        return BD_OK;
    nd_shape shape = input->shape;
    if (is_bare && port->shape.rank > 0 && shape.rank == port->shape.rank - 1) {
        memmove(shape.dims + 1, shape.dims, (size_t)shape.rank++ * sizeof shape.dims[0]);
        shape.dims[0] = 1;
    } else if (port->shape.rank == 1 && shape.rank == 2 && shape.dims[1] == 1) {
        shape.rank = 1;
    }

    bool fits = shape.rank == port->shape.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = port->shape.dims[axis] < 0 || port->shape.dims[axis] == shape.dims[axis];
    if (!fits)
        return bd_fail(err, BD_INVALID, "input \"%s\": expected shape %s, but got %s", port->name,
                       nd_shape_text(&port->shape).text, nd_shape_text(&input->shape).text);

    bd_set_shape(input, &shape);
    return BD_OK;
}

bd_status bd_infer_seal(bd_infer *infer, bool is_binary, bd_error *err)
{
    const bd_signature *signature = infer->signature;
    for (size_t i = 0; i < signature->input_count; i++) {
        const bd_port *port = &signature->inputs[i];
        if (infer->inputs[i].shape.rank == NOT_GIVEN && port->fallback.buffer)
            infer->inputs[i] = nd_retain(&port->fallback);
        if (infer->inputs[i].shape.rank == NOT_GIVEN)
            return bd_fail(err, BD_INVALID, "input \"%s\" is missing: expected %s %s", port->name,
                           nd_dtype_name(port->dtype),
                           port->shape.rank < 0 ? "of any shape" : nd_shape_text(&port->shape).text);
    }
    infer->is_bare = is_bare_example(infer);
    for (size_t i = 0; i < signature->input_count; i++)
        BD_TRY(bd_fit_shape(&signature->inputs[i], infer->is_bare, &infer->inputs[i], err));

    if (infer->wanted_count == 0)
        for (size_t i = 0; i < signature->output_count; i++)
            infer->wanted[infer->wanted_count++] = (bd_wanted_output){i, is_binary};
    return BD_OK;
}
