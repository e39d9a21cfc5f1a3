#include "serving/tasks/text_member.h"

#include "core/ops/copy.h"

/* A reference to the array itself if it has that type, or else a converted copy. The caller owns *out. */
static bd_status convert(const nd_array *array, nd_dtype dtype, nd_array *out, bd_error *err)
{
    if (array->dtype != dtype)
        return nd_converted(array, dtype, out, ND_HOST(err));
    *out = nd_retain(array);
    return BD_OK;
}

static void write_positions(int32_t padding_id, const int64_t *ids, int64_t length, int64_t *out)
{
    for (int64_t i = 0, last = padding_id; i < length; i++)
        out[i] = ids[i] == padding_id ? padding_id : ++last;
}

static bd_status write_inputs(bd_text_member *member, const bd_text_model *model, const bd_sequence *sequence,
                              bd_error *err)
{
    int64_t length = (int64_t)member->length;
    ND_AUTO table = {0};
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(BD_INPUT_COUNT, length), ND_C, &table, ND_HOST(err)));
    int64_t *rows = table.data;
    bd_sequence_write(model->tokenizer, sequence, rows + BD_INPUT_IDS * length,
                      rows + BD_INPUT_TYPE_IDS * length);
    for (int64_t i = 0; i < length; i++)
        rows[BD_INPUT_MASK * length + i] = 1;
    write_positions(model->padding_id, rows + BD_INPUT_IDS * length, length,
                    rows + BD_INPUT_POSITIONS * length);

    const bd_signature *signature = member->infer.signature;
    for (size_t i = 0; i < bd_listed_inputs(signature); i++) {
        nd_array row = table;
        row.data = rows + model->inputs[i] * length;
        row.shape.dims[0] = 1;
        BD_TRY(convert(&row, signature->inputs[i].dtype, &member->infer.inputs[i], err));
    }
    return BD_OK;
}

bd_status bd_text_member_new(const bd_text_model *model, const bd_sequence *sequence, uint64_t priority,
                             bd_text_member **out, bd_error *err)
{
    nd_buffer *memory;
    BD_TRY(nd_buffer_new(sizeof(bd_text_member), &memory, err));
    BD_AUTO(bd_text_member) member = nd_buffer_data(memory);
    *member = (bd_text_member){.length = bd_sequence_length(model->tokenizer, sequence), .memory = memory};
    BD_TRY(bd_infer_init(&member->infer, model->servable.signature, NULL, err));
    BD_TRY(write_inputs(member, model, sequence, err));
    BD_TRY(bd_infer_seal(&member->infer, false, err));
    member->infer.priority = priority;
    BD_TRY(bd_served_model_admit(model->served, &member->infer, err));
    BD_TRY(bd_request_prepare(&member->request, model->served->model, &member->infer, err));
    *out = BD_TAKE(member);
    return BD_OK;
}

bd_status bd_text_member_blank(const bd_text_model *model, size_t length, bd_text_member **out, bd_error *err)
{
    BD_AUTO_FREE int32_t *ids = calloc(length, sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    return bd_text_member_new(model, &(bd_sequence){BD_RAW_IDS, {ids}, {length}}, 0, out, err);
}

bd_status bd_text_member_output(const bd_text_member *member, const bd_text_model *model, nd_array *out,
                                bd_error *err)
{
    const nd_array *output = &member->infer.outputs[model->output];
    size_t rows = model->has_tokens ? member->length : 1;
    if ((size_t)nd_count(output) != rows * model->width)
        return bd_fail(err, BD_INTERNAL,
                       "the model gave the shape %s for %zu tokens, but expected %zu by %zu",
                       nd_shape_text(&output->shape).text, member->length, rows, model->width);
    nd_array flat = nd_borrow(output->data, output->dtype, ND_SHAPE((int64_t)rows, (int64_t)model->width));
    flat.buffer = output->buffer;
    return convert(&flat, ND_F32, out, err);
}

void bd_text_member_free(bd_text_member *member)
{
    if (!member)
        return;
    bd_infer_release(&member->infer);
    nd_buffer_release(member->memory);
}
