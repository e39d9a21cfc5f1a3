#include "core/ml/scores.h"

#include <math.h>

#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"

/* Winitzki's closed form of the inverse error function. It is good to only 2e-3, but it is what
 * onnxruntime computes, and so what a model's author has seen. */
static double probit(double p)
{
    const double a = 0.147;
    double x = 2 * p - 1;
    double log_rest = log((1 - x) * (1 + x));
    double middle = 2 / (M_PI * a) + log_rest / 2;
    return M_SQRT2 * copysign(sqrt(sqrt(middle * middle - log_rest / a) - middle), x);
}

/* So that a softmax gives it 0. */
static double hide_zero(double score)
{
    return fabs(score) <= 1e-7 ? -INFINITY : score;
}

static void apply(double (*function)(double), const nd_array *scores)
{
    float *narrow = scores->data;
    double *wide = scores->data;
    for (int64_t i = 0, count = nd_count(scores); i < count; i++) {
        if (scores->dtype == ND_F32)
            narrow[i] = (float)function(narrow[i]);
        else
            wide[i] = function(wide[i]);
    }
}

bd_status nd_scores_transform(nd_score_transform transform, const nd_array *scores, bd_error *err)
{
    switch (transform) {
    case ND_SCORES_SOFTMAX_ZERO:
        apply(hide_zero, scores);
        return nd_softmax_along(ND_SOFTMAX, scores, -1, scores, err);
    case ND_SCORES_SOFTMAX:
        return nd_softmax_along(ND_SOFTMAX, scores, -1, scores, err);
    case ND_SCORES_LOGISTIC:
        return nd_unary(ND_SIGMOID, scores, scores, err);
    case ND_SCORES_PROBIT:
        apply(probit, scores);
        break;
    case ND_SCORES_NONE:
        break;
    }
    return BD_OK;
}

void nd_scores_best(const nd_array *scores, int64_t *best)
{
    int64_t columns = scores->shape.dims[1];
    const float *row = scores->data;
    for (int64_t r = 0; r < scores->shape.dims[0]; r++, row += columns) {
        int64_t leader = 0;
        for (int64_t c = 1; c < columns; c++)
            leader = row[c] > row[leader] ? c : leader;
        best[r] = leader;
    }
}

void nd_scores_spread(const nd_array *scores, float whole)
{
    float *data = scores->data;
    for (int64_t row = scores->shape.dims[0]; row-- > 0;) {
        float score = data[row];
        data[2 * row] = whole - score;
        data[2 * row + 1] = score;
    }
}

static float row_norm(nd_row_norm norm, const float *row, int64_t columns)
{
    double total = norm == ND_ROW_MAX ? -INFINITY : 0;
    for (int64_t c = 0; c < columns; c++) {
        double x = row[c];
        total = norm == ND_ROW_MAX ? fmax(total, x) : total + (norm == ND_ROW_L1 ? fabs(x) : x * x);
    }
    return (float)(norm == ND_ROW_L2 ? sqrt(total) : total);
}

void nd_scores_normalize(nd_row_norm norm, const nd_array *scores)
{
    int64_t columns = scores->shape.dims[1];
    float *row = scores->data;
    for (int64_t r = 0; r < scores->shape.dims[0]; r++, row += columns) {
        float divisor = row_norm(norm, row, columns);
        for (int64_t c = 0; divisor != 0 && c < columns; c++)
            row[c] /= divisor;
    }
}
