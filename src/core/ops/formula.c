#include "core/ops/formula.h"

#include "base/util.h"
#include "core/ops/cast.h"
#include "core/ops/create.h"
#include "core/ops/scalar_kernels.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    VALUES = ND_RESULT_OF(ND_FORMULA_TERMS),
    TILE_ELEMENTS = 32768,
};
_Static_assert((int)VALUES < ND_MAX_PLACES && (int)ND_FORMULA_TERMS <= ND_MAX_TEMPORARIES,
               "a program holds any formula");

/* The inputs, and the terms' results. Those have data only if they were worked out first. */
typedef struct values {
    const nd_array *at[VALUES];
    nd_array results[ND_FORMULA_TERMS];
} values;

static bd_status find_shapes(const nd_formula *formula, const nd_array *in, values *all, bd_error *err)
{
    for (int t = 0; t < formula->count; t++) {
        const nd_term *term = &formula->terms[t];
        nd_array *result = &all->results[t];
        *result = (nd_array){.data = term->kind == ND_TERM_NUMBER ? (void *)&term->alpha : NULL,
                             .dtype = term->dtype};
        all->at[ND_RESULT_OF(t)] = result;
        for (int i = 0; i < nd_term_arity(term); i++) {
            if (term->in[i] < ND_FORMULA_INPUTS)
                all->at[term->in[i]] = &in[term->in[i]];
            BD_TRY(nd_shape_broadcast(&result->shape, &all->at[term->in[i]]->shape, &result->shape, err));
        }
    }
    return BD_OK;
}

static bool comes_first(const nd_formula *formula, const values *all, int term, const nd_array *out)
{
    return term < formula->count - 1 && formula->terms[term].kind != ND_TERM_NUMBER &&
           nd_count(&all->results[term]) < nd_count(out);
}

static nd_strip_kernel *kernel_of(const nd_term *term, nd_dtype input)
{
    switch (term->kind) {
    case ND_TERM_UNARY:
        return nd_unary_kernel((nd_unary_op)term->op, input);
    case ND_TERM_BINARY:
        return nd_binary_kernel((nd_binary_op)term->op, input);
    case ND_TERM_CLIP:
        return nd_clip_kernel(input);
    case ND_TERM_WHERE:
        return nd_where_kernel(term->dtype);
    default:
        return nd_cast_kernel(input, term->dtype);
    }
}

typedef struct axis {
    int64_t extent;
    int64_t steps[ND_MAX_PLACES];
} axis;

/* One pass over memory. */
typedef struct pass {
    nd_program program;
    nd_instruction instructions[ND_FORMULA_TERMS];
    const nd_array *arrays[ND_MAX_PLACES];
    int rank;
    axis axes[ND_MAX_RANK + 2]; /* from the innermost; the first two are a plane's */
    int64_t tile[2], tiles[2];  /* along those two: a tile's extent, and how many there are */
} pass;

/* Makes instructions of the terms from `first` to `last` that have no data yet. */
static void compile(const nd_formula *formula, const values *all, int first, int last, pass *p)
{
    int last_reader[VALUES];
    for (int t = first; t <= last; t++)
        for (int i = 0; i < nd_term_arity(&formula->terms[t]); i++)
            last_reader[formula->terms[t].in[i]] = t;
    uint8_t operands[VALUES] = {0};
    unsigned taken = 0;
    nd_program *program = &p->program;
    *program = (nd_program){p->instructions, .place_count = 1};
    for (int t = first; t <= last; t++) {
        const nd_term *term = &formula->terms[t];
        if (all->results[t].data)
            continue;
        nd_instruction *next = &p->instructions[program->instruction_count++];
        *next = (nd_instruction){kernel_of(term, all->at[term->in[0]]->dtype), term->alpha, term->beta};
        if (t < last) { /* before its inputs' are free, as it may have wider elements than they */
            int temporary = __builtin_ctz(~taken);
            taken |= 1U << temporary;
            next->out = operands[ND_RESULT_OF(t)] = (uint8_t)(ND_MAX_PLACES + temporary);
            program->temporary_count = BD_MAX(program->temporary_count, temporary + 1);
            program->temporary_size = BD_MAX(program->temporary_size, (int64_t)nd_dtype_size(term->dtype));
        }
        for (int i = 0; i < nd_term_arity(term); i++) {
            int value = term->in[i];
            if (!operands[value]) {
                operands[value] = (uint8_t)program->place_count;
                p->arrays[program->place_count++] = all->at[value];
            }
            next->in[i] = operands[value];
            if (operands[value] >= ND_MAX_PLACES && last_reader[value] == t)
                taken &= ~(1U << (operands[value] - ND_MAX_PLACES));
        }
    }
}

/* Lists the output's axes, with neighbours that touch in every array made one. */
static void merge_axes(pass *p)
{
    const nd_shape *shape = &p->arrays[0]->shape;
    p->rank = 0;
    for (int back = 1; back <= shape->rank; back++) {
        axis *next = &p->axes[p->rank];
        next->extent = shape->dims[shape->rank - back];
        if (next->extent == 1)
            continue;
        bool follows = p->rank > 0;
        for (int i = 0; i < p->program.place_count; i++) {
            const nd_array *a = p->arrays[i];
            int own = a->shape.rank - back;
            next->steps[i] = own >= 0 && a->shape.dims[own] != 1 ? a->strides[own] : 0;
            follows = follows && next->steps[i] == next[-1].steps[i] * next[-1].extent;
        }
        if (follows)
            next[-1].extent *= next->extent;
        else
            p->rank++;
    }
    while (p->rank < 2)
        p->axes[p->rank++] = (axis){1};
    for (int other = 2; other < p->rank; other++) {
        if (p->axes[0].extent * p->axes[1].extent < ND_SMALL_PLANE &&
            p->axes[other].extent > p->axes[1].extent) {
            axis shorter = p->axes[1];
            p->axes[1] = p->axes[other];
            p->axes[other] = shorter;
        }
    }
}

static void run_tiles(void *context, int64_t begin, int64_t end)
{
    const pass *p = context;
    const int count = p->program.place_count;
    for (int64_t index = begin; index < end; index++) {
        nd_place places[ND_MAX_PLACES];
        for (int i = 0; i < count; i++)
            places[i] = (nd_place){p->arrays[i]->data, p->axes[0].steps[i], p->axes[1].steps[i],
                                   (int64_t)nd_dtype_size(p->arrays[i]->dtype)};
        int64_t extents[] = {p->tile[0], p->tile[1]}, rest = index;
        for (int a = 0; rest > 0; a++) {
            int64_t choices = a < 2 ? p->tiles[a] : p->axes[a].extent, at = rest % choices;
            rest /= choices;
            if (a < 2) {
                at *= p->tile[a];
                extents[a] = BD_MIN(p->tile[a], p->axes[a].extent - at);
            }
            for (int i = 0; i < count; i++)
                places[i].data += at * p->axes[a].steps[i] * places[i].size;
        }
        nd_program_run(&p->program, places, extents[1], extents[0]);
    }
}

static void run_terms(const nd_formula *formula, const values *all, int first, int last, const nd_array *out)
{
    pass p;
    p.arrays[0] = out;
    compile(formula, all, first, last, &p);
    merge_axes(&p);
    p.tile[0] = BD_MIN(p.axes[0].extent, TILE_ELEMENTS);
    p.tile[1] = BD_MIN(p.axes[1].extent, TILE_ELEMENTS / p.tile[0]);
    int64_t count = 1;
    for (int a = 0; a < p.rank; a++)
        count *= a < 2 ? (p.tiles[a] = bd_ceil_div(p.axes[a].extent, p.tile[a])) : p.axes[a].extent;
    nd_parallel_for(count, p.tile[0] * p.tile[1] * (p.program.instruction_count + 1) / 4, run_tiles, &p);
}

static bd_status evaluate(const nd_formula *formula, const nd_array *in, const nd_array *out, nd_context *ctx)
{
    if (nd_count(out) == 0)
        return BD_OK;
    values all;
    BD_TRY(find_shapes(formula, in, &all, ctx->err));
    bd_status status = BD_OK;
    for (int t = 0; t < formula->count && status == BD_OK; t++) {
        if (!comes_first(formula, &all, t, out))
            continue;
        nd_array small;
        status = nd_empty(all.results[t].dtype, &all.results[t].shape, ND_C, &small, ctx);
        if (status == BD_OK) {
            run_terms(formula, &all, t, t, &small);
            all.results[t] = small;
        }
    }
    if (status == BD_OK)
        run_terms(formula, &all, 0, formula->count - 1, out);
    for (int t = 0; t < formula->count; t++)
        nd_buffer_release(all.results[t].buffer);
    return status;
}

bd_status nd_evaluate(const nd_formula *formula, const nd_array *in, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(evaluate(formula, in, out, ctx), ctx, "transform", "formula", .in = {&in[0]},
                       .out = out);
}

double nd_formula_scratch(const nd_formula *formula, const nd_array *in, const nd_array *out)
{
    values all;
    bd_error ignored;
    double bytes = 0;
    if (find_shapes(formula, in, &all, &ignored) == BD_OK)
        for (int t = 0; t < formula->count; t++)
            bytes += comes_first(formula, &all, t, out) ? (double)nd_array_bytes(&all.results[t]) : 0;
    return bytes;
}
