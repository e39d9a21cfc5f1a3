#include "core/ml/scores.h"

#include <float.h>
#include <math.h>

#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"

/* The inverse of the normal distribution: Winitzki's closed form, which is good to 2e-3, and then Newton's
 * method. */
static double probit(double p)
{
    const double a = 0.147;
    double tail = fmin(p, 1 - p);
    double log_rest = log(4 * tail * (1 - tail));
    double middle = 2 / (M_PI * a) + log_rest / 2;
    double z = M_SQRT2 * sqrt(fmax(sqrt(middle * middle - log_rest / a) - middle, 0));
    for (int step = 0; step < 4 && tail >= DBL_MIN; step++) {
        double beyond = erfc(z * M_SQRT1_2) / 2;
        z += log(beyond / tail) * beyond * sqrt(2 * M_PI) * exp(z * z / 2);
    }
    return tail > 0 ? copysign(z, p - 0.5) : tail == 0 ? copysign(INFINITY, p - 0.5) : NAN;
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

bd_status nd_scores_transform(nd_score_transform transform, const nd_array *scores, nd_context *ctx)
{
    switch (transform) {
    case ND_SCORES_SOFTMAX_ZERO:
        apply(hide_zero, scores);
        return nd_softmax_along(ND_SOFTMAX, scores, -1, scores, ctx);
    case ND_SCORES_SOFTMAX:
        return nd_softmax_along(ND_SOFTMAX, scores, -1, scores, ctx);
    case ND_SCORES_LOGISTIC:
        return nd_unary(ND_SIGMOID, scores, scores, ctx);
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

/* A vectorizer's rows are long, so they are taken a few columns at a time. */
typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

static inline double term_of(nd_row_norm norm, double x)
{
    return norm == ND_ROW_L1 ? fabs(x) : x * x;
}

static inline double sum_row(nd_row_norm norm, const float *row, int64_t columns)
{
    double sums[8] = {0}, total = 0;
    int64_t c = 0;
    for (; c + 8 <= columns; c += 8)
#pragma GCC unroll 8
        for (int lane = 0; lane < 8; lane++)
            sums[lane] += term_of(norm, row[c + lane]);
    for (int lane = 0; c && lane < 8; lane++)
        total += sums[lane];
    for (; c < columns; c++)
        total += term_of(norm, row[c]);
    return total;
}

static float row_norm(nd_row_norm norm, const float *row, int64_t columns)
{
    if (norm != ND_ROW_MAX)
        return (float)(norm == ND_ROW_L1 ? sum_row(ND_ROW_L1, row, columns)
                                         : sqrt(sum_row(ND_ROW_L2, row, columns)));
    float largest = -INFINITY;
    for (int64_t c = 0; c < columns; c++)
        largest = fmaxf(largest, row[c]);
    return largest;
}

void nd_scores_normalize(nd_row_norm norm, const nd_array *scores)
{
    int64_t columns = scores->shape.dims[1];
    float *row = scores->data;
    for (int64_t r = 0; r < scores->shape.dims[0]; r++, row += columns) {
        float divisor = row_norm(norm, row, columns);
        int64_t c = 0;
        for (; divisor != 0 && c + 4 <= columns; c += 4)
            *(quad *)(row + c) /= divisor;
        for (; divisor != 0 && c < columns; c++)
            row[c] /= divisor;
    }
}
