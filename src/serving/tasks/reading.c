#include "serving/tasks/reading.h"

#include <inttypes.h>
#include <math.h>

#include "core/ops/create.h"

bd_reading_cost bd_reading_estimate(const bd_text_model *model, size_t length)
{
    size_t rows = model->has_tokens ? length : 1, elements = rows * model->width;
    bool is_converted = model->servable.signature->outputs[model->output].dtype != ND_F32;
    size_t pooled =
        BD_MAX(model->width, model->token_size.widest) * BD_MAX(model->modules.poolings.count, (size_t)1);
    size_t floats = (is_converted ? elements : 0) + 2 * rows * model->token_size.widest +
                    2 * BD_MAX(pooled, model->vector_size.widest);
    /* Sorting labels or weights takes far longer for each than a pass does. */
    enum {
        WORK_PER_DIMENSION = 64
    };
    return (bd_reading_cost){floats * sizeof(float), elements + rows * model->token_size.weights +
                                                         model->vector_size.weights +
                                                         model->dimensions * WORK_PER_DIMENSION};
}

static bd_status check_finite(const nd_array *array, bd_error *err)
{
    const float *values = array->data;
    bool is_finite = true;
    for (int64_t i = 0, count = nd_count(array); i < count; i++)
        is_finite &= isfinite(values[i]) != 0;
    if (is_finite)
        return BD_OK;
    return bd_fail(err, BD_INTERNAL,
                   "the model's answer holds NaN or infinity; its weights may be damaged, or overflow at "
                   "their precision");
}

static bd_status pool(const bd_reading *reading, const nd_array *output, nd_array *out, bd_error *err)
{
    const bd_modules *modules = &reading->model->modules;
    size_t first = reading->request->readout.skipped_tokens;
    if (first >= (size_t)output->shape.dims[0])
        return bd_fail(err, BD_INVALID,
                       "it adds no token to its prompt, and the model pools only those after that");
    ND_AUTO tokens = nd_retain(output);
    BD_TRY(bd_text_layers_run((bd_text_layers){modules->token_layers.items, modules->layers_before_pooling},
                              &tokens, err));
    size_t count = (size_t)tokens.shape.dims[0], width = (size_t)tokens.shape.dims[1];
    size_t parts = modules->is_splade ? 1 : modules->poolings.count;
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(1, (int64_t)(parts * width)), ND_C, out, ND_HOST(err)));
    if (modules->is_splade)
        bd_pool_splade(modules->splade, tokens.data, count, width, out->data);
    for (size_t i = 0; i < modules->poolings.count; i++)
        bd_pool_tokens(modules->poolings.items[i], tokens.data, first, count, width,
                       (float *)out->data + i * width, width);
    return BD_OK;
}

bd_status bd_reading_vector(const bd_reading *reading, const nd_array *output, nd_array *out, bd_error *err)
{
    if (reading->model->has_tokens)
        BD_TRY(pool(reading, output, out, err));
    else
        *out = nd_retain(output);
    BD_TRY(bd_text_layers_run(reading->model->modules.layers, out, err));
    return check_finite(out, err);
}

bd_status bd_reading_tokens(const bd_reading *reading, const nd_array *output, nd_array *out, bd_error *err)
{
    *out = nd_retain(output);
    BD_TRY(bd_text_layers_run(reading->model->modules.token_layers, out, err));
    return check_finite(out, err);
}

bd_status bd_readout_settle(bd_text_request *request, size_t width, bd_error *err)
{
    if (request->dimensions > width)
        return bd_fail(err, BD_INVALID, "\"dimensions\" is %" PRIu64 ", but the model's vectors have %zu",
                       request->dimensions, width);
    if (request->dimensions)
        request->readout.dimensions = request->dimensions;
    if (request->normalizes != BD_NO_OVERRIDE)
        request->readout.scaling = request->normalizes == BD_OVERRIDE_ON ? BD_SCALE_UNIT : BD_SCALE_NONE;
    return BD_OK;
}

void bd_readout_write(const bd_readout *readout, const float *vector, size_t width, float *out)
{
    double scale = 1;
    if (readout->scaling != BD_SCALE_NONE)
        scale = bd_unit_scale(vector, readout->scaling == BD_SCALE_UNIT ? readout->dimensions : width);
    for (size_t i = 0; i < readout->dimensions; i++)
        out[i] = (float)(vector[i] * scale);
}

bd_status bd_reading_allocate(const bd_reading *reading, size_t bytes, bd_text_result *result, bd_error *err)
{
    BD_TRY(bd_reserve(reading->memory, bytes + BD_RESULT_OVERHEAD, err));
    BD_TRY(nd_buffer_new(bytes, &result->memory, err));
    result->items = nd_buffer_data(result->memory);
    return BD_OK;
}
