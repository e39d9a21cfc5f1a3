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

    const bd_signature *signature = member->infer.signature;
    for (size_t i = 0; i < signature->input_count; i++) {
        nd_array row = table;
        row.data = rows + model->inputs[i] * length;
        row.shape.dims[0] = 1;
        BD_TRY(convert(&row, signature->inputs[i].dtype, &member->infer.inputs[i], err));
    }
    return BD_OK;
}

bd_status bd_text_member_new(const bd_text_model *model, const bd_sequence *sequence, bd_text_member **out,
                             bd_error *err)
{
    nd_buffer *memory;
    BD_TRY(nd_buffer_new(sizeof(bd_text_member), &memory, err));
    BD_AUTO(bd_text_member) member = nd_buffer_data(memory);
    *member = (bd_text_member){.length = bd_sequence_length(model->tokenizer, sequence), .memory = memory};
    BD_TRY(bd_infer_init(&member->infer, model->servable.signature, NULL, err));
    BD_TRY(write_inputs(member, model, sequence, err));
    BD_TRY(bd_infer_seal(&member->infer, false, err));
    BD_TRY(bd_served_model_admit(model->served, &member->infer, err));
    BD_TRY(bd_request_prepare(&member->request, model->served->model, &member->infer, err));
    *out = BD_TAKE(member);
    return BD_OK;
}

static void pool(const bd_text_model *model, const float *tokens, size_t first, size_t count, float *out,
                 size_t dimensions)
{
    const bd_pooling *pooling = model->poolings.items;
    for (size_t done = 0; done < dimensions; done += model->width)
        bd_pool_tokens(model->poolings.count ? *pooling++ : BD_POOLING_FIRST, tokens, first, count,
                       model->width, out + done, BD_MIN(model->width, dimensions - done));
}

bd_status bd_text_member_read(const bd_text_member *member, const bd_text_model *model,
                              const bd_readout *readout, float *out, bd_error *err)
{
    const nd_array *output = &member->infer.outputs[model->output];
    size_t rows = model->poolings.count ? member->length : 1;
    if ((size_t)nd_count(output) != rows * model->width)
        return bd_fail(err, BD_INTERNAL,
                       "the model gave the shape %s for %zu tokens, but expected %zu by %zu",
                       nd_shape_text(&output->shape).text, member->length, rows, model->width);
    ND_AUTO floats = {0};
    BD_TRY(convert(output, ND_F32, &floats, err));
    size_t first = BD_MIN(readout->skipped_tokens, rows - 1);
    if (readout->scaling == BD_SCALE_BEFORE_CUT) {
        ND_AUTO whole = {0};
        BD_TRY(nd_empty(ND_F32, ND_SHAPE((int64_t)model->dimensions), ND_C, &whole, ND_HOST(err)));
        pool(model, floats.data, first, rows, whole.data, model->dimensions);
        bd_scale_to_unit_length(whole.data, model->dimensions);
        memcpy(out, whole.data, readout->dimensions * sizeof *out);
        return BD_OK;
    }
    pool(model, floats.data, first, rows, out, readout->dimensions);
    if (model->task == BD_TASK_EMBED && readout->scaling == BD_SCALE_UNIT)
        bd_scale_to_unit_length(out, readout->dimensions);
    return BD_OK;
}

void bd_text_member_free(bd_text_member *member)
{
    if (!member)
        return;
    bd_infer_release(&member->infer);
    nd_buffer_release(member->memory);
}
