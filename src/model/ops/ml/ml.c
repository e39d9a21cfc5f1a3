#include "model/ops/ml/ml.h"

#include <string.h>

#include "core/ops/copy.h"

bool bd_ml_reads_in_parts(const bd_operator *op, const char *attribute)
{
    if (strstr(op->name, "TreeEnsemble"))
        return !strstr(attribute, "classlabels");
    return strstr(op->name, "SVM") && strcmp(attribute, "support_vectors") == 0;
}

bool bd_ml_reads_map(const bd_operator *op)
{
    return strcmp(op->name, "DictVectorizer") == 0 || strcmp(op->name, "CastMap") == 0;
}

bd_status bd_ml_expect_room(double bytes, nd_context *ctx)
{
    if (bytes > (double)ctx->allowance->bytes)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "it needs more memory than one request may use; send less at a time");
    return BD_OK;
}

const nd_array *bd_ml_list(const bd_node *node, const char *name)
{
    const nd_array *list = bd_attr_array(node, name);
    return list && nd_count(list) > 0 ? list : NULL;
}

bd_status bd_ml_sized_list(const bd_node *node, const char *name, int64_t count, const void **data,
                           bd_error *err)
{
    const nd_array *list = bd_ml_list(node, name);
    if ((list ? nd_count(list) : 0) != count)
        return bd_fail(err, BD_INVALID, "attribute '%s' has %" PRId64 " values, but needs %" PRId64, name,
                       list ? nd_count(list) : 0, count);
    *data = list ? list->data : NULL;
    return BD_OK;
}

void bd_ml_drop_attributes(bd_node *node, const char *prefix)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strncmp(node->attributes[i].name, prefix, strlen(prefix)) == 0)
            nd_release(&node->attributes[i].value);
}

bd_status bd_ml_prepare_regressor(bd_node *node, bd_error *err)
{
    static const char *const names[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT", NULL};
    int transform;
    BD_TRY(bd_attr_choice(node, "post_transform", names, &transform, err));
    ((bd_ml_head *)node->state)->transform = (nd_score_transform)transform;
    bd_value *scores = node->outputs[node->output_count - 1];
    scores->dtype = ND_F32;
    scores->rank = 2;
    return BD_OK;
}

bd_status bd_ml_prepare_classifier(bd_node *node, bd_error *err)
{
    static const char *const names[] = {"classlabels_strings", "classlabels_ints", "classlabels_int64s"};
    bd_ml_head *head = node->state;
    for (size_t i = 0; i < BD_COUNT(names) && !head->classes; i++)
        head->classes = bd_ml_list(node, names[i]);
    if (!head->classes)
        return bd_fail(err, BD_INVALID, "has no class labels");
    head->columns = nd_count(head->classes);
    node->outputs[0]->dtype = head->classes->dtype;
    node->outputs[0]->rank = 1;
    return bd_ml_prepare_regressor(node, err);
}

static nd_shape table_shape(const nd_shape *shape)
{
    return shape->rank == 1 ? *ND_SHAPE(1, shape->dims[0]) : *shape;
}

bd_status bd_ml_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const bd_ml_head *head = node->state;
    BD_TRY(bd_expect_rank(in, "the input", 1, 2, err));
    nd_shape table = table_shape(&in->shape);
    if (table.dims[1] < head->features || (table.dims[1] > head->features && !head->allows_more_features))
        return bd_fail(err, BD_INVALID, "a row has %" PRId64 " features, but the model takes %s%" PRId64,
                       table.dims[1], head->allows_more_features ? "at least " : "", head->features);
    if (head->classes)
        (out++)->shape = *ND_SHAPE(table.dims[0]);
    out->shape = *ND_SHAPE(table.dims[0], head->columns);
    return BD_OK;
}

double bd_ml_flops(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return (double)out->shape.dims[0] * ((const bd_ml_head *)node->state)->row_work;
}

bd_status bd_ml_table(const nd_array *x, nd_dtype dtype, nd_array *out, bd_error *err)
{
    nd_shape shape = table_shape(&x->shape);
    nd_array table = nd_borrow_as(x, &shape);
    if (x->dtype == dtype) {
        *out = table;
        return BD_OK;
    }
    return nd_converted(&table, dtype, out, ND_HOST(err));
}

void bd_ml_name_winners(const bd_ml_head *head, const nd_array *labels)
{
    /* Backwards, because a string is wider than the position that it replaces. */
    size_t size = nd_dtype_size(labels->dtype);
    for (int64_t row = nd_count(labels); row-- > 0;) {
        int64_t winner = ((const int64_t *)labels->data)[row];
        memcpy((char *)labels->data + row * size, (const char *)head->classes->data + winner * size, size);
    }
}

bd_status bd_ml_finish(const bd_node *node, const nd_array *out, nd_context *ctx)
{
    const bd_ml_head *head = node->state;
    const nd_array *scores = &out[node->output_count - 1];
    if (head->is_single)
        nd_scores_spread(scores, head->is_probability);
    /* The other transforms keep the order of the scores, and can only round some of them to a tie. */
    bool changes_order = head->transform == ND_SCORES_SOFTMAX_ZERO;
    if (changes_order)
        BD_TRY(nd_scores_transform(head->transform, scores, ctx));
    if (head->classes) {
        nd_scores_best(scores, out->data);
        bd_ml_name_winners(head, out);
    }
    return changes_order ? BD_OK : nd_scores_transform(head->transform, scores, ctx);
}
