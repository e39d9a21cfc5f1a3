/* Each fold has a form for rows (inner is 1), whose lanes run along the
 * reduced axis, and a form for columns, whose lanes are separate results. */
#include "core/ops/kernels/reduce.h"

#include "base/util.h"
#include "core/ops/kernels/spaced.h"
#include "core/simd/functions.h"

#define HALF (LANES / 2)

enum {
    PANEL_VECTORS = 64, /* columns whose running results are kept at once */
    ROWS_AT_ONCE = 8,
    ARG_BLOCK = 512,
    RUN = 16, /* rows that sum_down_columns takes between tests */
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
VEC_INLINE void add_terms(wide_pair *sum, term_function *term, vec x, vec y, int64_t left, wide_pair center)
{
    wide_pair xs = widen(x), ys = widen(y);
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
        add_terms(&even, term, vec_load(x + i), vec_load(y + i), LANES, centers);
        add_terms(&odd, term, vec_load(x + i + LANES), vec_load(y + i + LANES), LANES, centers);
    }
    for (; i < length; i += LANES)
        add_terms(&even, term, vec_load_up_to(x + i, length - i), vec_load_up_to(y + i, length - i),
                  length - i, centers);
    wide lanes = (even.halves[0] + odd.halves[0]) + (even.halves[1] + odd.halves[1]);
    double total = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < HALF; lane += 2)
        total += lanes[lane] + lanes[lane + 1];
    return total;
}

/* Neighbouring columns, whose rows are `pitch` apart and whose elements are `step` apart. */
typedef struct panel {
    const float *x, *y;
    int64_t length, width, pitch, step;
    int64_t first_result;
} panel;

/* Moves on to the next panel. Start from all zeros. */
VEC_INLINE bool next_panel(const nd_lines *lines, panel *p)
{
    int64_t result = p->first_result + p->width, column = result % lines->inner;
    if (result == lines->outer * lines->inner)
        return false;
    int64_t pitch = lines->steps[1], step = lines->steps[2];
    int64_t offset = result / lines->inner * lines->steps[0] + column * step;
    /* Where memory runs down the columns, so does the walk. */
    int64_t widest = labs(step) > labs(pitch) ? LANES : PANEL_VECTORS * LANES;
    *p = (panel){.x = (const float *)lines->x + offset,
                 .y = (const float *)(lines->y ? lines->y : lines->x) + offset,
                 .length = lines->length,
                 .width = BD_MIN(lines->inner - column, widest),
                 .pitch = pitch,
                 .step = step,
                 .first_result = result};
    return true;
}

VEC_INLINE void add_lanes(wide_pair *sum, term_function *term, vec x, vec y, wide_pair center)
{
    add_terms(sum, term, x, y, LANES, center); /* a lane past the end is a result that nobody takes */
}

/* A vector of doubles, of which `left` remain. */
VEC_INLINE wide_pair load_doubles(const double *from, int64_t left)
{
    const float *halves = (const float *)from;
    vec low = vec_load_up_to(halves, 2 * left);
    return (wide_pair){
        {(wide)low, (wide)(left > HALF ? vec_load_up_to(halves + LANES, 2 * left - LANES) : low)}};
}

VEC_INLINE void store_doubles(double *to, int64_t left, wide_pair x)
{
    vec_store_up_to((float *)to, 2 * left, (vec)x.halves[0]);
    if (left > HALF)
        vec_store_up_to((float *)to + LANES, 2 * left - LANES, (vec)x.halves[1]);
}

VEC_INLINE void sum_columns(term_function *term, bool reads_y, const panel *given, const double *centers,
                            double *results)
{
    const panel p = *given;
    wide_pair sums[PANEL_VECTORS];
    /* A narrow panel is one stream whichever way it is walked. */
    const int64_t height = p.pitch == p.width && p.width <= LANES ? p.length : ROWS_AT_ONCE;
    for (int64_t top = 0; top < p.length; top += height)
        for (int64_t v = 0, left = p.width, rows = BD_MIN(height, p.length - top); left > 0;
             v++, left -= LANES) {
            int64_t at = top * p.pitch + v * LANES * p.step, result = p.first_result + v * LANES;
            wide_pair sum = {0}, center = {0};
            if (top > 0)
                sum = sums[v];
            if (centers)
                center = load_doubles(centers + result, left);
            if (p.step == 1 && left >= LANES && !VEC_IS_BASELINE) {
#pragma GCC unroll 2
                for (int64_t row = 0; row < rows; row++, at += p.pitch)
                    add_lanes(&sum, term, vec_load(p.x + at), vec_load(p.y + at), center);
            } else {
                for (int64_t row = 0; row < rows; row++, at += p.pitch)
                    add_lanes(&sum, term, load_spaced(p.x + at, p.step, left),
                              reads_y ? vec_load_up_to(p.y + at, left) : vec_set(0), center);
            }
            if (top + rows < p.length)
                sums[v] = sum;
            else
                store_doubles(results + result, left, sum);
        }
}

/* Sums one whole vector of columns that memory runs down, in sum_columns's order. This waits on memory
 * alone, which serves two streams better than more. Inlined, it would spill their offsets. */
static __attribute__((noinline)) void sum_down_columns(const panel *p, double *results)
{
    const int64_t pitch = p->pitch, step = p->step;
    for (int64_t column = 0; column < LANES; column += 2) {
        double a = 0, b = 0;
        const float *x = p->x + column * step, *y = x + step;
        int64_t left = p->length;
        for (; left >= RUN; left -= RUN, x += RUN * pitch, y += RUN * pitch) {
#pragma GCC unroll 16
            for (int row = 0; row < RUN; row++) {
                a += x[row * pitch];
                b += y[row * pitch];
            }
        }
        for (; left > 0; left--, x += pitch, y += pitch) {
            a += *x;
            b += *y;
        }
        memcpy(results + p->first_result + column, (double[]){a, b}, 2 * sizeof(double));
    }
}

VEC_INLINE void sum_lines(nd_fold fold, term_function *term, bool reads_y, const nd_lines *lines,
                          double *results)
{
    const float *x = lines->x, *y = reads_y ? lines->y : x;
    const bool has_center = fold >= ND_SUM_OFFSET && fold <= ND_SUM_EXP_OFFSET;
    if (lines->inner > 1)
        for (panel p = {0}; next_panel(lines, &p);) {
            if (fold == ND_SUM_VALUE && p.width == LANES && p.step != 1)
                sum_down_columns(&p, results);
            else
                sum_columns(term, reads_y, &p, has_center ? lines->centers : NULL, results);
        }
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
        sum_lines(ND_SUM_##name, term_##name, reads_y, lines, results);                                      \
    }
ND_TERMS(DEFINE_SUM)

/* A minimum is the maximum of the negated elements. Missing lanes lose to everything. */
VEC_INLINE vec load_signed(const float *x, int64_t left, bool negates)
{
    vec value =
        left >= LANES ? vec_load(x) : vec_load_first_or(x, (size_t)left, negates ? INFINITY : -INFINITY);
    return negates ? -value : value;
}

VEC_INLINE ivec either_is_nan(vec a, vec b)
{
    return vec_is_nan(a) | vec_is_nan(b);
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
        any_nan |= either_is_nan(a, c) | either_is_nan(ab, all);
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

/* Without NaN, as vec_reduce_max's care for it would take most of a short row's time. */
VEC_DEFINE_REDUCTION(greatest_number, vec_max)

VEC_INLINE float greatest(vec x)
{
    return vec_any(vec_is_nan(x)) ? NAN : greatest_number(x);
}

VEC_INLINE int64_t position_of(float wanted, const float *x, int64_t length, bool negates)
{
    int64_t i = 0;
    if (isnan(wanted)) {
        while (!isnan(x[i]))
            i++;
        return i;
    }
    /* Each place counts down from the length, so that the first match is the greatest. */
    vec first = vec_set(0), places = (float)length - vec_from_ints(ivec_iota());
    for (; i + 4 * LANES <= length; i += 4 * LANES, places -= (float)(4 * LANES)) {
        vec nearest = vec_set(-(float)ARG_BLOCK);
#pragma GCC unroll 4
        for (int64_t at = 3 * LANES; at >= 0; at -= LANES)
            nearest =
                vec_select(load_signed(x + i + at, LANES, negates) == wanted, vec_set((float)-at), nearest);
        first = vec_max(first, places + nearest);
    }
    for (; i + LANES <= length; i += LANES, places -= (float)LANES)
        first = vec_max(first, (vec)((ivec)places & (load_signed(x + i, LANES, negates) == wanted)));
    if (i < length)
        first = vec_max(first, (vec)((ivec)places & (load_signed(x + i, length - i, negates) == wanted)));
    return length - (int64_t)greatest_number(first);
}

/* Finds the first block that holds the maximum, and where that block starts. */
VEC_INLINE float row_maximum(const float *x, int64_t length, bool negates, int64_t *start)
{
    float best = greatest(lane_maxima(x, BD_MIN(length, ARG_BLOCK), negates));
    *start = 0;
    if (length <= ARG_BLOCK)
        return best;
    /* The second block overlaps the first, so that no later load straddles two cache lines. */
    for (int64_t i = ARG_BLOCK - (int64_t)((uintptr_t)x % sizeof(vec) / sizeof(float)); i < length;
         i += ARG_BLOCK) {
        vec maxima = lane_maxima(x + i, BD_MIN(length - i, ARG_BLOCK), negates);
        if (vec_any(beats(maxima, vec_set(best)))) {
            best = greatest(maxima);
            *start = i;
        }
    }
    return best;
}

/* A few rows' maxima and then their positions, since within one row each step waits for the last. */
VEC_INLINE void row_positions(const float *x, int64_t rows, int64_t length, bool negates, int64_t *results)
{
    float maxima[ROWS_AT_ONCE];
    for (int64_t row = 0; row < rows; row++)
        maxima[row] = row_maximum(x + row * length, length, negates, &results[row]);
    for (int64_t row = 0; row < rows; row++)
        results[row] += position_of(maxima[row], x + row * length + results[row],
                                    BD_MIN(length - results[row], ARG_BLOCK), negates);
}

/* The best of a vector of columns so far, and the rows where they were. */
typedef struct leaders {
    vec values;
    ivec rows;
} leaders;

VEC_INLINE void challenge(leaders *best, vec x, int64_t row, bool negates, bool wants_position)
{
    x = negates ? -x : x;
    if (wants_position)
        best->rows = ivec_select(beats(x, best->values), ivec_set((int32_t)row), best->rows);
    best->values = vec_max_nan(best->values, x);
}

VEC_INLINE void column_extremes(const panel *p, bool negates, bool wants_position, void *results)
{
    leaders all[PANEL_VECTORS];
    int64_t vectors = bd_ceil_div(p->width, LANES);
    for (int64_t v = 0; v < vectors; v++)
        all[v] = (leaders){vec_set(-INFINITY)};
    for (int64_t top = 0; top < p->length; top += ROWS_AT_ONCE)
        for (int64_t v = 0; v < vectors; v++) {
            leaders best = all[v];
            const float *x = p->x + top * p->pitch + v * LANES * p->step;
            int64_t rows = BD_MIN(ROWS_AT_ONCE, p->length - top);
            if (p->step == 1 && p->width - v * LANES >= LANES && !VEC_IS_BASELINE) {
#pragma GCC unroll 2
                for (int64_t i = 0; i < rows; i++)
                    challenge(&best, vec_load(x + i * p->pitch), top + i, negates, wants_position);
            } else {
                for (int64_t i = 0; i < rows; i++)
                    challenge(&best, load_spaced(x + i * p->pitch, p->step, p->width - v * LANES), top + i,
                              negates, wants_position);
            }
            all[v] = best;
        }
    for (int64_t v = 0; v < vectors; v++) {
        int64_t at = p->first_result + v * LANES, count = BD_MIN(LANES, p->width - v * LANES);
        vec most = vec_select(vec_is_nan(all[v].values), vec_set(NAN), all[v].values); /* as a row gives */
        wide_pair values = widen(negates ? -most : most);
        if (wants_position)
            for (int64_t lane = 0; lane < count; lane++)
                ((int64_t *)results)[at + lane] = all[v].rows[lane];
        else
            store_doubles((double *)results + at, count, values);
    }
}

VEC_INLINE void extremes(const nd_lines *lines, bool negates, bool wants_position, void *results)
{
    const float *x = lines->x;
    int64_t rows = lines->outer, length = lines->length;
    if (lines->inner > 1)
        for (panel p = {0}; next_panel(lines, &p);)
            column_extremes(&p, negates, wants_position, results);
    else if (wants_position)
        for (int64_t row = 0; row < rows; row += ROWS_AT_ONCE)
            row_positions(x + row * length, BD_MIN(rows - row, ROWS_AT_ONCE), length, negates,
                          (int64_t *)results + row);
    else
        for (int64_t row = 0; row < rows; row++) {
            float most = greatest(lane_maxima(x + row * length, length, negates));
            ((double *)results)[row] = negates ? -most : most;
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

#define LIST_SUM(name, reads_y, expression) [ND_SUM_##name] = sum_##name,
const nd_reduce_table KERNEL(nd_reduce_kernels) = {
    .folds = {[ND_FOLD_MAX] = fold_max,
              [ND_FOLD_MIN] = fold_min,
              [ND_FOLD_ARGMAX] = fold_argmax,
              [ND_FOLD_ARGMIN] = fold_argmin,
              ND_TERMS(LIST_SUM)},
};
