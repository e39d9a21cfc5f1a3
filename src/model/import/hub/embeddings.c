/* From token ids to the first layer's input. */
#include "model/import/hub/blocks.h"

static const bd_tensor_part AS_STORED = {.keeps_type = true};

bd_value *bd_build_words(bd_builder *b, const bd_tensor_part *part)
{
    const bd_transformer *model = b->model;
    const char *tied = model->ties_words ? model->head[BD_HEAD_MASKED_LM].output.name : NULL;
    nd_shape shape = *ND_SHAPE(model->vocabulary, model->embeddings.width);
    bd_enter(b, -1);
    bool is_under_head = tied && !bd_has_weight(b, model->embeddings.words, "weight");
    *b->scope = '\0';
    is_under_head = is_under_head && bd_has_weight(b, tied, "weight");
    if (!is_under_head)
        bd_enter(b, -1);
    return bd_build_weight(b, is_under_head ? tied : model->embeddings.words, "weight", &shape, part);
}

/* Only the rows that are picked are widened. */
static bd_value *look_up(bd_builder *b, const char *module, bd_value *table, bd_value *indices)
{
    bd_value *rows = BD_BUILD(b, "Gather", .name = module, BD_INPUTS(table, indices));
    if (!rows || rows->dtype == ND_F32)
        return rows;
    return BD_BUILD(b, ".Convert", BD_INPUTS(rows), BD_ATTRIBUTES(BD_ATTR_INT("dtype", ND_F32)));
}

static bd_value *add_types(bd_builder *b, const bd_token_inputs *in, bd_value *x)
{
    const bd_embeddings *e = &b->model->embeddings;
    bd_value *types = bd_build_weight(b, e->types, "weight", ND_SHAPE(e->type_count, e->width),
                                      in->types ? &AS_STORED : NULL);
    if (in->types)
        types = look_up(b, e->types, types, in->types);
    return BD_BUILD(b, "Add", .name = "embeddings.add_types", BD_INPUTS(x, types));
}

static bd_value *add_positions(bd_builder *b, const bd_token_inputs *in, bd_value *x)
{
    const bd_transformer *model = b->model;
    const bd_embeddings *e = &model->embeddings;
    bd_value *positions =
        BD_BUILD(b, ".Positions", BD_INPUTS(in->ids),
                 BD_ATTRIBUTES(BD_ATTR_INT("padding", e->skips_padding ? model->padding_id : -1)));
    bd_value *table =
        bd_build_weight(b, e->positions, "weight", ND_SHAPE(model->positions, e->width), &AS_STORED);
    bd_value *rows = look_up(b, e->positions, table, positions);
    return BD_BUILD(b, "Add", .name = "embeddings.add_positions", BD_INPUTS(x, rows));
}

bd_value *bd_build_embeddings(bd_builder *b, const bd_token_inputs *in)
{
    const bd_embeddings *e = &b->model->embeddings;
    bd_value *words = bd_build_words(b, &AS_STORED);
    bd_enter(b, -1);
    bd_value *x = look_up(b, e->words, words, in->ids);
    if (e->factor != 0)
        x = BD_BUILD(
            b, "Mul",
            BD_INPUTS(x, bd_build_constant(b, "factor", nd_borrow(&(float){e->factor}, ND_F32, ND_SCALAR))));
    if (e->type_count)
        x = add_types(b, in, x);
    if (e->positions)
        x = add_positions(b, in, x);

    int64_t width = b->model->width;
    if (!e->projects_before_norm)
        x = bd_build_norm(b, e->norm, x, e->width);
    if (e->width != width)
        x = bd_build_linear(b, &e->projection, x, e->width, width);
    return e->projects_before_norm ? bd_build_norm(b, e->norm, x, width) : x;
}
