#include "core/ops/lines.h"

#include "base/util.h"
#include "core/ops/order.h"
#include "core/ops/scalar.h"

/* The elements at first, first + step, and so on. */
typedef struct line {
    int64_t first, step, length;
} line;

static double term(nd_fold fold, double x, double y, double center)
{
    switch (fold) {
#define TERM_CASE(name, reads_y, expression)                                                                 \
    case ND_SUM_##name:                                                                                      \
        return (expression);
        ND_TERMS(TERM_CASE)
    default:
        return x;
    }
}

static double total_of_doubles(nd_fold fold, const nd_lines *lines, line along, double center)
{
    const double *x = lines->x, *y = lines->y ? lines->y : x;
    double total = fold == ND_FOLD_PROD;
    for (int64_t i = 0, at = along.first; i < along.length; i++, at += along.step)
        total = fold == ND_FOLD_PROD ? total * x[at] : total + term(fold, x[at], y[at], center);
    return total;
}

static uint64_t total_of_integers(nd_fold fold, const nd_lines *lines, line along)
{
    uint64_t total = fold == ND_FOLD_PROD;
    for (int64_t i = 0, at = along.first; i < along.length; i++, at += along.step) {
        uint64_t x = ((const uint64_t *)lines->x)[at];
        if (fold == ND_FOLD_PROD)
            total *= x;
        else if (fold == ND_SUM_SQUARE)
            total += x * x;
        else
            total += fold == ND_SUM_MAGNITUDE && integer_less(x, 0, lines->dtype == ND_I64) ? -x : x;
    }
    return total;
}

/* The greater key is the more extreme element. NaN beats every number. */
static inline uint64_t key_of(const nd_lines *lines, int64_t at, bool seeks_max)
{
    uint64_t key = nd_sort_key(&(nd_array){.data = (void *)lines->x, .dtype = lines->dtype}, at);
    return seeks_max || (lines->dtype == ND_F64 && key == UINT64_MAX) ? key : ~key;
}

static int64_t position_of_extreme(nd_fold fold, nd_lines lines, line along)
{
    bool seeks_max = fold == ND_FOLD_ARGMAX || fold == ND_FOLD_ARGMAX_LAST;
    bool takes_ties = fold == ND_FOLD_ARGMAX_LAST || fold == ND_FOLD_ARGMIN_LAST;
    int64_t best = 0;
    uint64_t best_key = key_of(&lines, along.first, seeks_max);
    for (int64_t i = 1; i < along.length; i++) {
        uint64_t key = key_of(&lines, along.first + i * along.step, seeks_max);
        if (key > best_key || (takes_ties && key == best_key)) {
            best = i;
            best_key = key;
        }
    }
    return best;
}

/* The commonest folds, which follow memory. A row keeps four partial results, which do not wait for each
 * other.
 */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE_PLAIN_FOLD(name, type, start, joined)                                                         \
    static inline type join_##name(type a, type b)                                                           \
    {                                                                                                        \
        return (joined);                                                                                     \
    }                                                                                                        \
    static void fold_##name(const nd_lines *lines, void *results)                                            \
    {                                                                                                        \
        const int64_t length = lines->length, inner = lines->inner;                                          \
        const type *x = lines->x;                                                                            \
        for (type *out = results, *end = out + lines->outer * inner; out < end; out += inner) {              \
            type a = (start), b = a, c = a, d = a;                                                           \
            int64_t left = length;                                                                           \
            for (; inner == 1 && left >= 4; left -= 4, x += 4) {                                             \
                a = join_##name(a, x[0]);                                                                    \
                b = join_##name(b, x[1]);                                                                    \
                c = join_##name(c, x[2]);                                                                    \
                d = join_##name(d, x[3]);                                                                    \
            }                                                                                                \
            a = join_##name(join_##name(a, b), join_##name(c, d));                                           \
            for (int64_t i = 0; i < inner; i++)                                                              \
                out[i] = a;                                                                                  \
            for (; left > 0; left--, x += inner)                                                             \
                for (int64_t i = 0; i < inner; i++)                                                          \
                    out[i] = join_##name(out[i], x[i]);                                                      \
        }                                                                                                    \
    }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_PLAIN_FOLD(sum_F64, double, 0, a + b)
DEFINE_PLAIN_FOLD(max_F64, double, -INFINITY, isnan(b) ? b : b > a ? b : a)
DEFINE_PLAIN_FOLD(min_F64, double, INFINITY, isnan(b) ? b : b < a ? b : a)
DEFINE_PLAIN_FOLD(sum_U64, uint64_t, 0, a + b)
DEFINE_PLAIN_FOLD(max_U64, uint64_t, 0, BD_MAX(a, b))
DEFINE_PLAIN_FOLD(min_U64, uint64_t, UINT64_MAX, BD_MIN(a, b))
DEFINE_PLAIN_FOLD(max_I64, int64_t, INT64_MIN, BD_MAX(a, b))
DEFINE_PLAIN_FOLD(min_I64, int64_t, INT64_MAX, BD_MIN(a, b))

static void (*const plain_folds[][ND_DTYPE_COUNT])(const nd_lines *lines, void *results) = {
    {[ND_F64] = fold_sum_F64, [ND_U64] = fold_sum_U64, [ND_I64] = fold_sum_U64},
    {[ND_F64] = fold_max_F64, [ND_U64] = fold_max_U64, [ND_I64] = fold_max_I64},
    {[ND_F64] = fold_min_F64, [ND_U64] = fold_min_U64, [ND_I64] = fold_min_I64},
};

void nd_fold_wide(nd_fold fold, const nd_lines *lines, void *results)
{
    if (fold == ND_SUM_VALUE || fold == ND_FOLD_MAX || fold == ND_FOLD_MIN) {
        plain_folds[fold == ND_SUM_VALUE ? 0 : fold == ND_FOLD_MAX ? 1 : 2][lines->dtype](lines, results);
        return;
    }
    for (int64_t i = 0; i < lines->outer * lines->inner; i++) {
        line along = {i / lines->inner * lines->length * lines->inner + i % lines->inner, lines->inner,
                      lines->length};
        if (fold >= ND_FOLD_ARGMAX && fold <= ND_FOLD_ARGMIN_LAST) {
            ((int64_t *)results)[i] = position_of_extreme(fold, *lines, along);
        } else if (lines->dtype == ND_F64) {
            ((double *)results)[i] =
                total_of_doubles(fold, lines, along, lines->centers ? lines->centers[i] : 0);
        } else {
            ((uint64_t *)results)[i] = total_of_integers(fold, lines, along);
        }
    }
}
