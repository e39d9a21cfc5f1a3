/* Linear models and support vector machines. */
#include "core/ml/svm.h"
#include "core/nn/matmul/matmul.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "model/graph/load_memory.h"
#include "model/graph/stored_list.h"
#include "model/ops/ml/ml.h"

enum {
    FLOATS_AT_ONCE = 1 << 20
};

typedef struct linear_state {
    bd_ml_head head;
    int64_t targets;
    const nd_array *intercepts;
    nd_packed *weights;
    nd_array shared_intercept; /* of a machine without support vectors, repeated for each target */
    bool gives_sign;
} linear_state;

/* Sets head->features from a list that holds `rows` rows of them. */
static bd_status count_features(const bd_node *node, const char *name, int64_t rows, bd_error *err)
{
    const nd_array *list = bd_ml_list(node, name);
    if (!list || rows < 1 || nd_count(list) % rows != 0)
        return bd_fail(err, BD_INVALID,
                       "attribute '%s' has %" PRId64 " values, which do not make %" PRId64 " rows", name,
                       list ? nd_count(list) : 0, rows);
    bd_ml_head *head = node->state;
    head->features = nd_count(list) / rows;
    head->row_work = 2.0 * (double)nd_count(list);
    return BD_OK;
}

/* That list as [features, rows]. */
static nd_array by_feature(const bd_node *node, const char *name)
{
    const nd_array *list = bd_ml_list(node, name);
    int64_t features = ((const bd_ml_head *)node->state)->features;
    nd_array rows = nd_borrow(list->data, ND_F32, ND_SHAPE(nd_count(list) / features, features));
    return nd_transpose(&rows);
}

static bd_status linear_regressor_prepare(bd_node *node, bd_error *err)
{
    linear_state *state = node->state;
    state->head.columns = state->targets = bd_attr_int(node, "targets", 1);
    state->intercepts = bd_ml_list(node, "intercepts");
    BD_TRY(bd_expect_shape(state->intercepts, "intercepts", ND_SHAPE(state->targets), err));
    BD_TRY(count_features(node, "coefficients", state->targets, err));
    return bd_ml_prepare_regressor(node, err);
}

static bd_status linear_classifier_prepare(bd_node *node, bd_error *err)
{
    linear_state *state = node->state;
    BD_TRY(bd_ml_prepare_classifier(node, err));
    int64_t classes = state->head.columns;
    state->intercepts = bd_ml_list(node, "intercepts");
    state->targets = state->intercepts ? nd_count(state->intercepts) : classes;
    if (state->targets != classes && !(state->targets == 1 && classes == 2))
        return bd_fail(err, BD_INVALID, "has %" PRId64 " intercepts for %" PRId64 " classes", state->targets,
                       classes);
    state->head.is_single = state->targets < classes;
    state->head.is_probability = state->head.transform == ND_SCORES_PROBIT;
    return count_features(node, "coefficients", state->targets, err);
}

static bd_status linear_pack(bd_node *node, const bd_model_target *target, bd_error *err)
{
    nd_array weights = by_feature(node, "coefficients");
    nd_source_use use =
        nd_buffer_is_unique(bd_ml_list(node, "coefficients")->buffer) ? ND_CONSUME : ND_PRESERVE;
    BD_TRY(bd_load_reserve_to_pack(nd_array_bytes(&weights), use, err));
    BD_TRY(nd_packed_new(&weights, &(nd_pack_options){target->precision, use},
                         &((linear_state *)node->state)->weights, err));
    bd_ml_drop_attributes(node, "coefficients");
    return BD_OK;
}

static void linear_release(bd_node *node)
{
    linear_state *state = node->state;
    nd_packed_free(state->weights);
    nd_release(&state->shared_intercept);
}

static void keep_signs(const nd_array *scores)
{
    float *score = scores->data;
    for (int64_t row = 0; row < scores->shape.dims[0]; row++)
        score[row] = score[row] > 0 ? 1 : -1;
}

static bd_status linear_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const linear_state *state = node->state;
    nd_array raw = bd_ml_raw_scores(&state->head, &out[node->output_count - 1]);
    ND_AUTO x = {0};
    BD_TRY(bd_ml_table(in, ND_F32, &x, ctx->err));
    BD_TRY(nd_matmul_packed(state->weights, &x, &(nd_epilogue){.bias = state->intercepts}, &raw, ctx));
    if (state->gives_sign)
        keep_signs(&raw);
    return bd_ml_finish(node, out, ctx);
}

typedef struct svm_state {
    bd_ml_head head;
    nd_svm svm;
    nd_array vectors;
    bool is_one_class;
} svm_state;

/* Into [features, vectors], a band of vectors at a time. */
static bd_status read_vectors(bd_node *node, bd_error *err)
{
    svm_state *state = node->state;
    int64_t features = state->svm.feature_count, count = state->svm.vector_count;
    bd_list_reader reader = {bd_ml_list(node, "support_vectors")};
    BD_TRY(bd_load_reserve(nd_array_bytes(reader.list), err));
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(features, count), ND_C, &state->vectors, ND_HOST(err)));
    state->svm.vectors = state->vectors.data;
    for (int64_t done = 0, rows; done < count; done += rows) {
        rows = BD_MIN(bd_ceil_div(FLOATS_AT_ONCE, features), count - done);
        ND_AUTO part = {0};
        BD_TRY(bd_list_take(&reader, rows * features, &part, err));
        nd_array from = nd_borrow(part.data, ND_F32, ND_SHAPE(rows, features));
        ND_AUTO to = nd_transpose(&state->vectors);
        to.data = (float *)to.data + done;
        to.shape = from.shape;
        BD_TRY(nd_copy(&from, &to, ND_HOST(err)));
    }
    return BD_OK;
}

/* Needs the counts of vectors and classes. */
static bd_status svm_prepare(bd_node *node, bd_error *err)
{
    static const char *const kernels[] = {"LINEAR", "POLY", "RBF", "SIGMOID", NULL};
    svm_state *state = node->state;
    nd_svm *svm = &state->svm;
    int kernel;
    BD_TRY(bd_attr_choice(node, "kernel_type", kernels, &kernel, err));
    svm->kernel = (enum nd_svm_kernel)kernel;
    const void *data;
    if (bd_ml_list(node, "kernel_params")) {
        BD_TRY(bd_ml_sized_list(node, "kernel_params", 3, &data, err));
        const float *parameters = data;
        svm->gamma = parameters[0];
        svm->offset = parameters[1];
        svm->degree = parameters[2];
    }
    BD_TRY(count_features(node, "support_vectors", svm->vector_count, err));
    svm->feature_count = state->head.features;
    BD_TRY(bd_ml_sized_list(node, "coefficients", BD_MAX(svm->class_count - 1, 1) * svm->vector_count, &data,
                            err));
    svm->coefficients = data;
    BD_TRY(bd_ml_sized_list(node, "rho", nd_svm_decision_count(svm), &data, err));
    svm->intercepts = data;
    state->head.row_work += 100.0 * (double)svm->vector_count;
    return read_vectors(node, err);
}

static bd_status svm_regressor_prepare(bd_node *node, bd_error *err);
static bd_status svm_classifier_prepare(bd_node *node, bd_error *err);

/* Folding prepares a node again. */
#define LINEAR_MACHINE(name, outputs, prepare_fn)                                                            \
    {                                                                                                        \
        BD_ML_PREDICTOR(name, 1, outputs, BD_ML_NUMBERS), .state_size = sizeof(svm_state),                   \
                                                          .prepare = (prepare_fn), .pack = linear_pack,      \
                                                          .release = linear_release, .run = linear_run       \
    }

/* A machine without support vectors is a linear model, with a row of coefficients for each score. */
static bd_status become_linear(bd_node *node, bd_error *err)
{
    static const bd_operator machines[] = {LINEAR_MACHINE("SVMRegressor", 1, svm_regressor_prepare),
                                           LINEAR_MACHINE("SVMClassifier", 2, svm_classifier_prepare)};
    _Static_assert(sizeof(linear_state) <= sizeof(svm_state), "it takes over the state");
    bd_ml_head head = ((const svm_state *)node->state)->head;
    linear_state *state = node->state;
    *state = (linear_state){head, head.columns, &state->shared_intercept,
                            .gives_sign = bd_attr_int(node, "one_class", 0)};
    node->op = &machines[head.classes != NULL];
    const nd_array *rho = bd_ml_list(node, "rho");
    if (!rho)
        return bd_fail(err, BD_INVALID, "needs attribute 'rho'");
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(state->targets), ND_C, &state->shared_intercept, ND_HOST(err)));
    BD_TRY(nd_fill(&state->shared_intercept, *(const float *)rho->data, ND_HOST(err)));
    return count_features(node, "coefficients", state->targets, err);
}

static bd_status svm_regressor_prepare(bd_node *node, bd_error *err)
{
    svm_state *state = node->state;
    BD_TRY(bd_ml_prepare_regressor(node, err));
    state->head.columns = 1;
    state->is_one_class = bd_attr_int(node, "one_class", 0) != 0;
    state->svm.vector_count = bd_attr_int(node, "n_supports", 0);
    return state->svm.vector_count ? svm_prepare(node, err) : become_linear(node, err);
}

static bd_status svm_classifier_prepare(bd_node *node, bd_error *err)
{
    svm_state *state = node->state;
    nd_svm *svm = &state->svm;
    BD_TRY(bd_ml_prepare_classifier(node, err));
    svm->class_count = state->head.columns;
    if (svm->class_count < 2)
        return bd_fail(err, BD_INVALID, "needs at least two classes");
    if (!bd_ml_list(node, "vectors_per_class"))
        return become_linear(node, err);
    const void *data;
    BD_TRY(bd_ml_sized_list(node, "vectors_per_class", svm->class_count, &data, err));
    svm->class_sizes = data;
    for (int64_t c = 0; c < svm->class_count; c++) {
        if (svm->class_sizes[c] < 0 || svm->class_sizes[c] > INT32_MAX)
            return bd_fail(err, BD_INVALID, "a class has %" PRId64 " vectors", svm->class_sizes[c]);
        svm->vector_count += svm->class_sizes[c];
    }
    int64_t decisions = nd_svm_decision_count(svm);
    if (bd_ml_list(node, "prob_a")) {
        BD_TRY(bd_ml_sized_list(node, "prob_a", decisions, &data, err));
        svm->platt_a = data;
        BD_TRY(bd_ml_sized_list(node, "prob_b", decisions, &data, err));
        svm->platt_b = data;
    } else {
        state->head.columns = BD_MAX(decisions, 2);
        state->head.is_single = decisions == 1;
    }
    return svm_prepare(node, err);
}

static void svm_release(bd_node *node)
{
    nd_release(&((svm_state *)node->state)->vectors);
}

static bd_status svm_regressor_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const svm_state *state = node->state;
    ND_AUTO x = {0};
    BD_TRY(bd_ml_table(in, ND_F32, &x, ctx->err));
    BD_TRY(nd_svm_predict(&state->svm, &x, out, NULL, ctx));
    if (state->is_one_class)
        keep_signs(out);
    return bd_ml_finish(node, out, ctx);
}

/* The label is the class with the most votes, as in libsvm. */
static bd_status svm_classifier_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const svm_state *state = node->state;
    nd_array raw = bd_ml_raw_scores(&state->head, &out[1]);
    ND_AUTO x = {0};
    BD_TRY(bd_ml_table(in, ND_F32, &x, ctx->err));
    BD_TRY(nd_svm_predict(&state->svm, &x, &raw, out[0].data, ctx));
    bd_ml_name_winners(&state->head, &out[0]);
    if (state->head.is_single) {
        /* A positive decision is a vote for the first class, whose probability it must raise. Left as it is,
         * it goes in the second column, where skl2onnx's calibrated classifiers expect it. */
        if (state->head.transform != ND_SCORES_NONE)
            BD_TRY(nd_unary(ND_NEG, &raw, &raw, ctx));
        nd_scores_spread(&out[1], 0);
    }
    return nd_scores_transform(state->head.transform, &out[1], ctx);
}

#define LINEAR_ATTRIBUTES "coefficients:F! intercepts:F post_transform:s "
#define SVM_ATTRIBUTES                                                                                       \
    "coefficients:F kernel_params:F kernel_type:s post_transform:s rho:F support_vectors:F "
#define CLASS_ATTRIBUTES "classlabels_ints:I classlabels_strings:S "

static const bd_operator operators[] = {
    {BD_ML_PREDICTOR("LinearClassifier", 1, 2, BD_ML_NUMBERS),
     .attributes = LINEAR_ATTRIBUTES CLASS_ATTRIBUTES "multi_class:i", .state_size = sizeof(linear_state),
     .prepare = linear_classifier_prepare, .pack = linear_pack, .release = linear_release, .run = linear_run},
    {BD_ML_PREDICTOR("LinearRegressor", 1, 1, BD_ML_NUMBERS), .attributes = LINEAR_ATTRIBUTES "targets:i",
     .state_size = sizeof(linear_state), .prepare = linear_regressor_prepare, .pack = linear_pack,
     .release = linear_release, .run = linear_run},
    {BD_ML_PREDICTOR("SVMClassifier", 1, 2, BD_ML_NUMBERS),
     .attributes = SVM_ATTRIBUTES CLASS_ATTRIBUTES "prob_a:F prob_b:F vectors_per_class:I",
     .note = "labels by votes, as libsvm does; of two classes' untransformed "
             "scores, the first is scikit-learn's decision_function",
     .state_size = sizeof(svm_state), .prepare = svm_classifier_prepare, .release = svm_release,
     .run = svm_classifier_run},
    {BD_ML_PREDICTOR("SVMRegressor", 1, 1, BD_ML_NUMBERS),
     .attributes = SVM_ATTRIBUTES "n_supports:i one_class:i", .state_size = sizeof(svm_state),
     .prepare = svm_regressor_prepare, .release = svm_release, .run = svm_regressor_run},
};
BD_OPERATOR_FAMILY(bd_linear_model_family, operators);
