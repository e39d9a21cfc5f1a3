/* GatherBlockQuantized: an embedding table that keeps its 2, 4 or 8 bits. */
#include "core/nn/quantize/table.h"
#include "model/graph/load_memory.h"
#include "model/ops/quantized/blockwise.h"
#include "model/ops/quantized/quantized.h"

enum {
    DATA,
    INDICES,
    SCALES,
    ZERO_POINTS
};

typedef struct gather_state {
    nd_quantized_table table;
    int axis;
    nd_array codes; /* holds the table's, once it is packed */
} gather_state;

static bd_status check_grid(const bd_node *node, nd_quantized_table *table, int per_byte, bd_error *err)
{
    nd_shape shape = table->shape;
    shape.dims[table->block_axis] = (shape.dims[table->block_axis] - 1) / table->block_size + 1;
    BD_TRY(bd_expect_shape(table->scales, "scales", &shape, err));
    int64_t *last = &shape.dims[shape.rank - 1];
    *last = bd_ceil_div(*last, per_byte);
    table->zero_row = *last * per_byte;
    return bd_expect_shape(bd_node_constant(node, ZERO_POINTS), "zero_points", &shape, err);
}

static bd_status check_operands(const bd_node *node, bd_error *err)
{
    const bd_value *data = node->inputs[DATA], *zero_points = bd_node_input(node, ZERO_POINTS);
    if (!data->is_constant || !node->inputs[SCALES]->is_constant ||
        (zero_points && !zero_points->is_constant))
        return bd_fail(err, BD_UNSUPPORTED, "data, scales and zero_points must be constant");
    if (nd_count(&data->constant) == 0 || (!data->narrow_bits && data->dtype != ND_U8))
        return bd_fail(err, BD_INVALID, "data must be UINT8, INT4 or UINT4, and may not be empty");
    BD_TRY(bd_expect_dtype(node, INDICES, BD_INDEX_TYPES, err));
    BD_TRY(bd_expect_dtype(node, SCALES, ND_TYPE(ND_F32), err));
    return bd_expect_alike_integers(node, DATA, ZERO_POINTS, err);
}

static bd_status prepare_gather(bd_node *node, bd_error *err)
{
    BD_TRY(check_operands(node, err));
    gather_state *state = node->state;
    const bd_value *data = node->inputs[DATA];
    int64_t bits = bd_attr_int(node, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'bits' is supported only as 2, 4 or 8");
    nd_quantized_table *table = &state->table;
    *table = (nd_quantized_table){data->constant.shape, bd_codes_of(data, (int)bits),
                                  .block_size = bd_attr_int(node, "block_size", 128),
                                  .scales = bd_node_constant(node, SCALES),
                                  .zero_codes = bd_codes_of(bd_node_input(node, ZERO_POINTS), (int)bits)};
    table->common_zero_point = data->narrow_bits ? nd_code_of_zero(&table->codes) : 1 << (bits - 1);
    if (table->block_size < 1)
        return bd_fail(err, BD_INVALID, "attribute 'block_size' must be positive");
    int rank = table->shape.rank, per_byte = 8 / table->codes.stored_bits;
    BD_TRY(bd_axis(bd_attr_int(node, "gather_axis", 0), rank, &state->axis, err));
    BD_TRY(bd_axis(bd_attr_int(node, "quantize_axis", 1), rank, &table->block_axis, err));
    table->shape.dims[rank - 1] *= per_byte;

    int index_rank = node->inputs[INDICES]->rank;
    node->outputs[0]->dtype = ND_F32;
    node->outputs[0]->rank =
        index_rank >= 0 && index_rank + rank - 1 <= ND_MAX_RANK ? index_rank + rank - 1 : -1;
    return check_grid(node, table, per_byte, err);
}

/* The importer has given each narrow integer a byte. */
static bd_status pack_gather(bd_node *node, const bd_model_target *target BD_UNUSED, bd_error *err)
{
    gather_state *state = node->state;
    nd_codes *codes = &state->table.codes;
    if (codes->stored_bits == codes->bits) {
        state->codes = nd_retain(bd_node_constant(node, DATA));
    } else {
        int64_t count = nd_shape_count(&state->table.shape), bytes = bd_ceil_div(count, 8 / codes->bits);
        BD_TRY(bd_load_reserve((size_t)bytes, err));
        BD_TRY(nd_empty(ND_U8, ND_SHAPE(bytes), ND_C, &state->codes, ND_HOST(err)));
        nd_codes_compact(codes, count, state->codes.data);
        *codes = (nd_codes){state->codes.data, codes->bits, codes->bits};
    }
    bd_node_set_input(node, DATA, NULL);
    return BD_OK;
}

static void release_gather(bd_node *node)
{
    nd_release(&((gather_state *)node->state)->codes);
}

static bd_status infer_gather(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const gather_state *state = node->state;
    const nd_shape *table = &state->table.shape, *indices = &in[INDICES].shape;
    BD_TRY(bd_set_rank(&out[0].shape, table->rank - 1 + indices->rank, err));
    int64_t *next = out[0].shape.dims;
    for (int axis = 0; axis < table->rank; axis++) {
        for (int i = 0; axis == state->axis && i < indices->rank; i++)
            *next++ = indices->dims[i];
        if (axis != state->axis)
            *next++ = table->dims[axis];
    }
    return BD_OK;
}

static void stack_gather(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                         bd_stacking *stacking)
{
    if (((const gather_state *)node->state)->axis == 0)
        *stacking = (bd_stacking){in[INDICES].shape.rank, BD_INPUT(INDICES)};
}

static double gather_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return 8 * (double)nd_count(&out[0]);
}

static bd_status run_gather(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx BD_UNUSED)
{
    const gather_state *state = node->state;
    nd_quantized_table table = state->table;
    table.scales = &in[SCALES];
    table.zero_codes.data = bd_node_input(node, ZERO_POINTS) ? in[ZERO_POINTS].data : NULL;
    nd_take_quantized(&table, state->axis, &in[INDICES], &out[0]);
    return BD_OK;
}

static const bd_operator operators[] = {
    {.name = "GatherBlockQuantized",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {3, 4},
     .dtypes = BD_BYTE_TYPES,
     .attributes = "bits:i block_size:i gather_axis:i quantize_axis:i",
     .note = "a constant table of integers",
     .state_size = sizeof(gather_state),
     .prepare = prepare_gather,
     .pack = pack_gather,
     .release = release_gather,
     .infer = infer_gather,
     .stacking = stack_gather,
     .flops = gather_flops,
     .run = run_gather},
};
BD_OPERATOR_FAMILY(bd_blockwise_gather_family, operators);
