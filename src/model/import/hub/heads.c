/* What turns the last hidden state into logits. */
#include "model/import/hub/blocks.h"

/* A checkpoint keeps one of each pair of tied tensors, or both. Where they differ, each is used. */
static bd_value *score_words(bd_builder *b, const bd_head_names *names, bd_value *x)
{
    const bd_transformer *model = b->model;
    const char *own = names->output.name;
    bd_value *weights =
        model->ties_words && !bd_has_weight(b, own, "weight")
            ? bd_build_words(b, NULL)
            : bd_build_weight(b, own, "weight", ND_SHAPE(model->vocabulary, model->embeddings.width), NULL);
    *b->scope = '\0';
    const char *biased = names->tied_bias && !bd_has_weight(b, own, "bias") ? names->tied_bias : own;
    bd_value *bias = names->output.lacks_bias
                         ? NULL
                         : bd_build_weight(b, biased, "bias", ND_SHAPE(model->vocabulary), NULL);
    return bd_build_product(b, own, x, weights, bias);
}

bd_value *bd_build_head(bd_builder *b, bd_head head, bd_value *x)
{
    const bd_transformer *model = b->model;
    const bd_head_names *names = &model->head[head];
    int64_t width = head == BD_HEAD_MASKED_LM ? model->embeddings.width : model->width;
    *b->scope = '\0';
    if (head == BD_HEAD_SEQUENCE)
        x = BD_BUILD(b, "Squeeze", BD_INPUTS(x, BD_BUILD_INTS(b, 1)));
    x = bd_build_linear(b, &names->dense, x, model->width, width);
    x = bd_build_norm(b, names->norm, bd_build_activation(b, names->activation, x), width);
    if (head == BD_HEAD_MASKED_LM)
        return score_words(b, names, x);
    return bd_build_linear(b, &names->output, x, width, model->labels);
}
