#include "core/ops/lines.h"

#include <string.h>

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

/* Whether the element at `a` is more extreme than the one at `b`. NaN beats every number. */
static bool beats(const nd_lines *lines, int64_t a, int64_t b, bool seeks_max)
{
    int64_t low = seeks_max ? b : a, high = seeks_max ? a : b;
    if (lines->dtype != ND_F64) {
        const uint64_t *x = lines->x;
        return integer_less(x[low], x[high], lines->dtype == ND_I64);
    }
    const double *x = lines->x;
    return x[low] < x[high] || (isnan(x[a]) && !isnan(x[b]));
}

static int64_t position_of_extreme(nd_fold fold, const nd_lines *lines, line along)
{
    bool seeks_max = fold == ND_FOLD_MAX || fold == ND_FOLD_ARGMAX || fold == ND_FOLD_ARGMAX_LAST;
    bool takes_ties = fold == ND_FOLD_ARGMAX_LAST || fold == ND_FOLD_ARGMIN_LAST;
    int64_t best = 0;
    for (int64_t i = 1; i < along.length; i++) {
        int64_t at = along.first + i * along.step, best_at = along.first + best * along.step;
        if (takes_ties ? !beats(lines, best_at, at, seeks_max) : beats(lines, at, best_at, seeks_max))
            best = i;
    }
    return best;
}

void nd_fold_wide(nd_fold fold, const nd_lines *lines, void *results)
{
    for (int64_t i = 0; i < lines->outer * lines->inner; i++) {
        line along = {i / lines->inner * lines->length * lines->inner + i % lines->inner, lines->inner,
                      lines->length};
        if (fold == ND_FOLD_MAX || fold == ND_FOLD_MIN) {
            int64_t at = along.first + position_of_extreme(fold, lines, along) * along.step;
            memcpy((uint64_t *)results + i, (const uint64_t *)lines->x + at, sizeof(uint64_t));
        } else if (fold >= ND_FOLD_ARGMAX && fold <= ND_FOLD_ARGMIN_LAST) {
            ((int64_t *)results)[i] = position_of_extreme(fold, lines, along);
        } else if (lines->dtype == ND_F64) {
            ((double *)results)[i] =
                total_of_doubles(fold, lines, along, lines->centers ? lines->centers[i] : 0);
        } else {
            ((uint64_t *)results)[i] = total_of_integers(fold, lines, along);
        }
    }
}
