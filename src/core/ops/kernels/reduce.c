/* src/core/ops/kernels/reduce.c: each fold has a form for rows (inner is 1), whose lanes run along the
 * reduced axis, and a form for columns, whose lanes are separate results. */
#include "core/ops/kernels/reduce.h"

#include "base/util.h"
#include "core/ops/kernels/softmax.h"

/* As int64_t, so that offsets made from them are too. */
#define LANES ((int64_t)VEC_LANES)
#define HALF (LANES / 2)

enum {
    PANEL_VECTORS = 64, /* columns whose running results are kept at once */
    ROWS_AT_ONCE = 4,
    ARG_BLOCK = 256,
};

/* Half of a vector's lanes, as doubles. */
typedef double wide __attribute__((vector_size(sizeof(vec))));
typedef int64_t wide_bits __attribute__((vector_size(sizeof(vec))));
typedef struct wide_pair {
    wide halves[2];
} wide_pair;

#define F(name) wide_##name

VEC_INLINE wide_pair widen(vec x)
{
    typedef double doubles __attribute__((vector_size(sizeof(wide_pair))));
    return (union {
               doubles whole;
               wide_pair pair;
           }){__builtin_convertvector(x, doubles)}
        .pair;
}

VEC_INLINE wide wide_abs(wide x)
{
    return (wide)((wide_bits)x & INT64_MAX);
}

VEC_INLINE wide wide_exp(wide x)
{
    vec narrow = vec_set(0);
#pragma GCC unroll 8
    for (int lane = 0; lane < HALF; lane++)
        narrow[lane] = (float)x[lane];
    return widen(vec_exp(narrow)).halves[0];
}

typedef wide term_function(wide x, wide y, wide center);

/* Adds the terms of up to a vector of elements to the sum's lanes. */
VEC_INLINE void add_terms(wide_pair *sum, term_function *term, const float *x, const float *y, int64_t left,
                          wide_pair center)
{
    wide_pair xs = widen(vec_load_up_to(x, left)), ys = widen(vec_load_up_to(y, left));
    wide_pair is_there = widen((vec)((ivec)vec_set(1) & vec_first_lanes((size_t)BD_MIN(left, LANES))));
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        wide value = term(xs.halves[half], ys.halves[half], center.halves[half]);
        sum->halves[half] += left >= LANES ? value : (wide)((wide_bits)value & (is_there.halves[half] > 0));
    }
}

VEC_INLINE double sum_row(term_function *term, const float *x, const float *y, int64_t length, double center)
{
    wide_pair centers = {{center - (wide){0}, center - (wide){0}}}, even = {0}, odd = {0};
    int64_t i = 0;
    for (; length - i >= 2 * LANES; i += 2 * LANES) {
        add_terms(&even, term, x + i, y + i, LANES, centers);
        add_terms(&odd, term, x + i + LANES, y + i + LANES, LANES, centers);
    }
    for (; i < length; i += LANES)
        add_terms(&even, term, x + i, y + i, length - i, centers);
    wide lanes = (even.halves[0] + odd.halves[0]) + (even.halves[1] + odd.halves[1]);
    double total = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < HALF; lane += 2)
        total += lanes[lane] + lanes[lane + 1];
    return total;
}

/* Up to PANEL_VECTORS vectors of neighbouring columns, or a single row. */
typedef struct panel {
    const float *x, *y;
    int64_t length, width, pitch;
    int64_t first_result;
} panel;

/* Moves on to the next panel. Start from all zeros. */
VEC_INLINE bool next_panel(const nd_lines *lines, panel *p)
{
    int64_t result = p->first_result + p->width, column = result % lines->inner;
    if (result == lines->outer * lines->inner)
        return false;
    int64_t offset = (result - column) * lines->length + column;
    *p = (panel){(const float *)lines->x + offset,
                 (const float *)(lines->y ? lines->y : lines->x) + offset,
                 lines->length,
                 BD_MIN(lines->inner - column, PANEL_VECTORS * LANES),
                 lines->inner,
                 result};
    return true;
}

VEC_INLINE void sum_columns(term_function *term, const panel *p, const double *given_centers, double *results)
{
    wide_pair sums[PANEL_VECTORS], centers[PANEL_VECTORS];
    int64_t vectors = bd_ceil_div(p->width, LANES);
    memset(sums, 0, (size_t)vectors * sizeof(wide_pair));
    memset(centers, 0, (size_t)vectors * sizeof(wide_pair));
    if (given_centers)
        memcpy(centers, given_centers + p->first_result, (size_t)p->width * sizeof(double));
    for (int64_t top = 0; top < p->length; top += ROWS_AT_ONCE) {
        int64_t rows = BD_MIN(ROWS_AT_ONCE, p->length - top);
        for (int64_t v = 0; v < vectors; v++) {
            wide_pair sum = sums[v];
            int64_t at = top * p->pitch + v * LANES, left = p->width - v * LANES;
            if (left >= LANES && rows == ROWS_AT_ONCE) {
#pragma GCC unroll 4
                for (int row = 0; row < ROWS_AT_ONCE; row++, at += p->pitch)
                    add_terms(&sum, term, p->x + at, p->y + at, LANES, centers[v]);
            } else {
                for (int row = 0; row < rows; row++, at += p->pitch)
                    add_terms(&sum, term, p->x + at, p->y + at, left, centers[v]);
            }
            sums[v] = sum;
        }
    }
    memcpy(results + p->first_result, sums, (size_t)p->width * sizeof(double));
}

VEC_INLINE void sum_lines(term_function *term, bool reads_y, const nd_lines *lines, double *results)
{
    const float *x = lines->x, *y = reads_y ? lines->y : x;
    if (lines->inner > 1)
        for (panel p = {0}; next_panel(lines, &p);)
            sum_columns(term, &p, lines->centers, results);
    else
        for (int64_t row = 0, at = 0; row < lines->outer; row++, at += lines->length)
            results[row] =
                sum_row(term, x + at, y + at, lines->length, lines->centers ? lines->centers[row] : 0);
}

#define DEFINE_SUM(name, reads_y, expression)                                                                \
    VEC_INLINE wide term_##name(wide x, wide y BD_UNUSED, wide center BD_UNUSED)                             \
    {                                                                                                        \
        return (expression);                                                                                 \
    }                                                                                                        \
    static void sum_##name(const nd_lines *lines, void *results)                                             \
    {                                                                                                        \
        sum_lines(term_##name, reads_y, lines, results);                                                     \
    }
ND_TERMS(DEFINE_SUM)

/* A minimum is the maximum of the negated elements. Missing lanes lose to everything. */
VEC_INLINE vec load_signed(const float *x, int64_t left, bool negates)
{
    vec value =
        left >= LANES ? vec_load(x) : vec_load_first_or(x, (size_t)left, negates ? INFINITY : -INFINITY);
    return negates ? -value : value;
}

/* The maximum of each lane; NaN in some lane if there is any. */
VEC_INLINE vec lane_maxima(const float *x, int64_t length, bool negates)
{
    vec best = vec_set(-INFINITY);
    ivec any_nan = {0};
    int64_t i = 0;
    for (; length - i >= 4 * LANES; i += 4 * LANES) {
        vec a = load_signed(x + i, LANES, negates), b = load_signed(x + i + LANES, LANES, negates);
        vec c = load_signed(x + i + 2 * LANES, LANES, negates),
            d = load_signed(x + i + 3 * LANES, LANES, negates);
        /* vec_max passes on a NaN from its right, so b and d need no test of their own. */
        vec ab = vec_max(a, b), all = vec_max(ab, vec_max(c, d));
        any_nan |= vec_is_nan(a) | vec_is_nan(c) | vec_is_nan(ab) | vec_is_nan(all);
        best = vec_max(best, all);
    }
    for (; i < length; i += LANES) {
        vec a = load_signed(x + i, length - i, negates);
        any_nan |= vec_is_nan(a);
        best = vec_max(best, a);
    }
    return (vec)((ivec)best | any_nan);
}

VEC_INLINE ivec beats(vec x, vec best)
{
    return ~((x <= best) | vec_is_nan(best));
}

/* Finds the first block that holds the maximum, and then looks for it there. */
VEC_INLINE int64_t row_argmax(const float *x, int64_t length, bool negates)
{
    int64_t start = 0;
    vec best = vec_set(vec_reduce_max(lane_maxima(x, BD_MIN(length, ARG_BLOCK), negates)));
    for (int64_t i = ARG_BLOCK; i < length; i += ARG_BLOCK) {
        vec maxima = lane_maxima(x + i, BD_MIN(length - i, ARG_BLOCK), negates);
        if (vec_any(beats(maxima, best))) {
            best = vec_set(vec_reduce_max(maxima));
            start = i;
        }
    }
    vec first = vec_set(ARG_BLOCK), places = vec_from_ints(ivec_iota());
    for (int64_t i = start; i < BD_MIN(length, start + ARG_BLOCK); i += LANES, places += (float)LANES) {
        vec value = load_signed(x + i, length - i, negates);
        first = vec_min(first, vec_select((value == best) | vec_is_nan(value), places, vec_set(ARG_BLOCK)));
    }
    return start + (int64_t)vec_reduce_min(first);
}

VEC_INLINE void column_extremes(const panel *p, bool negates, bool wants_position, void *results)
{
    vec best[PANEL_VECTORS];
    ivec places[PANEL_VECTORS];
    int64_t vectors = bd_ceil_div(p->width, LANES);
    for (int64_t v = 0; v < vectors; v++) {
        best[v] = vec_set(-INFINITY);
        places[v] = ivec_set(0);
    }
    for (int64_t top = 0; top < p->length; top += ROWS_AT_ONCE)
        for (int64_t v = 0; v < vectors; v++) {
            vec most = best[v];
            ivec place = places[v];
#pragma GCC unroll 4
            for (int64_t i = 0; i < ROWS_AT_ONCE; i++) {
                int64_t row = BD_MIN(top + i, p->length - 1); /* a row met again changes nothing */
                vec value = load_signed(p->x + row * p->pitch + v * LANES, p->width - v * LANES, negates);
                if (wants_position)
                    place = (ivec)vec_select(beats(value, most), (vec)ivec_set((int32_t)row), (vec)place);
                most = vec_max_nan(most, value);
            }
            best[v] = most;
            places[v] = place;
        }
    for (int64_t i = 0; i < p->width; i++) {
        float most = best[i / LANES][i % LANES];
        if (wants_position)
            ((int64_t *)results)[p->first_result + i] = places[i / LANES][i % LANES];
        else
            ((double *)results)[p->first_result + i] = negates ? -most : most;
    }
}

VEC_INLINE void extremes(const nd_lines *lines, bool negates, bool wants_position, void *results)
{
    if (lines->inner > 1) {
        for (panel p = {0}; next_panel(lines, &p);)
            column_extremes(&p, negates, wants_position, results);
        return;
    }
    for (int64_t row = 0; row < lines->outer; row++) {
        const float *x = (const float *)lines->x + row * lines->length;
        if (wants_position) {
            ((int64_t *)results)[row] = row_argmax(x, lines->length, negates);
        } else {
            float most = vec_reduce_max(lane_maxima(x, lines->length, negates));
            ((double *)results)[row] = negates ? -most : most;
        }
    }
}

#define DEFINE_EXTREMES(name, negates, wants_position)                                                       \
    static void name(const nd_lines *lines, void *results)                                                   \
    {                                                                                                        \
        extremes(lines, negates, wants_position, results);                                                   \
    }
DEFINE_EXTREMES(fold_max, false, false)
DEFINE_EXTREMES(fold_min, true, false)
DEFINE_EXTREMES(fold_argmax, false, true)
DEFINE_EXTREMES(fold_argmin, true, true)

/* The maximum's own term, 1, is kept out of the sum, where it would swallow the digits of a result near 0. */
VEC_INLINE void log_softmax_row(const float *x, float *out, int64_t length)
{
    float maximum = vec_reduce_max(lane_maxima(x, length, false));
    vec others = vec_set(0), ties = vec_set(0);
    for (int64_t i = 0; i < length; i += LANES) {
        vec offset = load_signed(x + i, length - i, false) - maximum;
        others += vec_zero_where(offset == 0.0F, vec_exp(offset));
        ties += vec_zero_where(offset != 0.0F, vec_set(1));
    }
    float log_sum = log1pf(vec_reduce_sum(others) + (vec_reduce_sum(ties) - 1));
    for (int64_t i = 0; i < length; i += LANES)
        vec_store_up_to(out + i, length - i, (vec_load_up_to(x + i, length - i) - maximum) - log_sum);
}

static void softmax(nd_softmax_op op, const float *x, float *out, int64_t rows, int64_t length)
{
    for (int64_t row = 0; row < rows; row++, x += length, out += length) {
        if (op == ND_LOG_SOFTMAX)
            log_softmax_row(x, out, length);
        else
            softmax_row(x, out, length);
        for (int64_t i = 0; op == ND_SOFTMAX_DERIVATIVE && i < length; i += LANES) {
            vec s = vec_load_up_to(out + i, length - i);
            vec_store_up_to(out + i, length - i, s * (1.0F - s));
        }
    }
}

#define LIST_SUM(name, reads_y, expression) [ND_SUM_##name] = sum_##name,
const nd_reduce_table KERNEL(nd_reduce_kernels) = {
    .folds = {[ND_FOLD_MAX] = fold_max,
              [ND_FOLD_MIN] = fold_min,
              [ND_FOLD_ARGMAX] = fold_argmax,
              [ND_FOLD_ARGMIN] = fold_argmin,
              ND_TERMS(LIST_SUM)},
    .softmax = softmax,
};
