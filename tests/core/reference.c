#include "core/reference.h"

/* The values of each TAD, one after another. */
typedef struct tads {
    double *values, *results;
    int64_t count, length;
} tads;

static tads read_tads(const nd_array *x, nd_axes axes)
{
    nd_array ordered = {.data = x->data, .dtype = x->dtype};
    int64_t sizes[2] = {1, 1};
    for (unsigned is_reduced = 0; is_reduced < 2; is_reduced++)
        for (int axis = 0; axis < x->shape.rank; axis++)
            if ((axes >> axis & 1) == is_reduced) {
                sizes[is_reduced] *= x->shape.dims[axis];
                ordered.shape.dims[ordered.shape.rank] = x->shape.dims[axis];
                ordered.strides[ordered.shape.rank++] = x->strides[axis];
            }
    return (tads){read_all(&ordered), blank_on_host(ND_F64, ND_SHAPE(sizes[0]), ND_C)->data, sizes[0],
                  sizes[1]};
}

static double reduce_one(nd_reduce_op op, const double *x, int64_t length)
{
    double n = (double)length, sum = 0, product = 1, sizes = 0, squares = 0, powers = 0, spread = 0;
    double highest = -INFINITY, lowest = INFINITY;
    for (int64_t i = 0; i < length; i++) {
        sum += x[i];
        product *= x[i];
        sizes += fabs(x[i]);
        squares += x[i] * x[i];
        powers += op == ND_REDUCE_LOG_SUM_EXP ? exp(x[i]) : 0;
        highest = x[i] > highest || isnan(x[i]) ? x[i] : highest;
        lowest = x[i] < lowest || isnan(x[i]) ? x[i] : lowest;
    }
    for (int64_t i = 0; i < length; i++)
        spread += (x[i] - sum / n) * (x[i] - sum / n);
    return (double[ND_REDUCE_COUNT]){
        [ND_REDUCE_SUM] = sum,
        [ND_REDUCE_MEAN] = sum / n,
        [ND_REDUCE_PROD] = product,
        [ND_REDUCE_L1] = sizes,
        [ND_REDUCE_L2] = sqrt(squares),
        [ND_REDUCE_SUM_SQUARE] = squares,
        [ND_REDUCE_LOG_SUM] = log(sum),
        [ND_REDUCE_LOG_SUM_EXP] = log(powers),
        [ND_REDUCE_STD] = sqrt(spread / (n - 1)),
        [ND_REDUCE_STD_POPULATION] = sqrt(spread / n),
        [ND_REDUCE_MAX] = highest,
        [ND_REDUCE_MIN] = lowest,
    }[op];
}

double *reference_reduce(nd_reduce_op op, const nd_array *x, nd_axes axes)
{
    tads all = read_tads(x, axes);
    for (int64_t i = 0; i < all.count; i++)
        all.results[i] = reduce_one(op, all.values + i * all.length, all.length);
    return all.results;
}

double *reference_arg(nd_arg_op op, const nd_array *x, nd_axes axes)
{
    tads all = read_tads(x, axes);
    for (int64_t i = 0; i < all.count; i++) {
        const double *values = all.values + i * all.length;
        double best = reduce_one(op == ND_ARGMAX || op == ND_ARGMAX_LAST ? ND_REDUCE_MAX : ND_REDUCE_MIN,
                                 values, all.length);
        for (int64_t j = 0; j < all.length; j++) {
            int64_t at = op == ND_ARGMAX || op == ND_ARGMIN ? all.length - 1 - j : j;
            if (is_close(values[at], best, 0))
                all.results[i] = (double)at;
        }
    }
    return all.results;
}

double *reference_pair(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes)
{
    tads left = read_tads(x, axes), right = read_tads(y, axes);
    for (int64_t i = 0; i < left.count; i++) {
        const double *a = left.values + i * left.length, *b = right.values + i * left.length;
        double total = 0;
        for (int64_t j = 0; j < left.length; j++)
            total += op == ND_COSINE ? a[j] * b[j] : fabs(a[j] - b[j]);
        if (op == ND_COSINE)
            total /= reduce_one(ND_REDUCE_L2, a, left.length) * reduce_one(ND_REDUCE_L2, b, left.length);
        left.results[i] = total;
    }
    return left.results;
}

double *reference_softmax(nd_softmax_op op, const nd_array *x)
{
    tads all = read_tads(x, ND_AXIS(x->shape.rank - 1));
    for (double *row = all.values; row < all.values + all.count * all.length; row += all.length) {
        double log_total = reduce_one(ND_REDUCE_LOG_SUM_EXP, row, all.length);
        for (int64_t j = 0; j < all.length; j++) {
            double s = exp(row[j] - log_total);
            row[j] = op == ND_LOG_SOFTMAX ? row[j] - log_total : op == ND_SOFTMAX ? s : s * (1 - s);
        }
    }
    return all.values;
}

double *reference_product(const nd_array *a, const nd_array *b)
{
    int64_t m = a->shape.dims[0], depth = a->shape.dims[1], n = b->shape.dims[1];
    const double *left = read_all(a), *right = read_all(transposed(b));
    double *out = blank_on_host(ND_F64, ND_SHAPE(m, n), ND_C)->data;
    for (int64_t i = 0; i < m * n; i++) {
        const double *row = left + i / n * depth, *column = right + i % n * depth;
        double sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += row[k] * column[k];
        out[i] = sum;
    }
    return out;
}
