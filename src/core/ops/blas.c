#include "core/ops/blas.h"

#include <cblas.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/resources.h"
#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    MAX_BLAS_CALLERS = 64,         /* OpenBLAS has a fixed table of work buffers, and may crash past it */
    BLAS_BUFFER_BYTES = 129 << 20, /* a bound on the size of one, on x86-64 and on Arm */
    /* OpenBLAS takes memory that no meter sees: it copies a slice of every row of the left operand into its
     * buffer, and a thin product's whole depth onto the heap. In calls of this size each is about 1 MiB. */
    ROWS_AT_ONCE = 512,
    DEPTH_AT_ONCE = 16384,
    /* A call cannot yield, so it is about this large. Much smaller ones would spend their time on copying. */
    SIDE_AT_ONCE = 512,
    PRODUCTS_AT_ONCE = 1 << 27,
};

/* OpenBLAS exports these, but has no header for them. A buffer that is freed stays mapped for the next
 * caller. */
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

static sem_t blas_places;
static int blas_buffer_count; /* those that are mapped, or that can be whenever they are needed */

/* OpenBLAS maps a buffer whenever more products run at once than ever before, and retries for ever if that
 * fails. So they are all mapped now: a quarter of the address space at most, or half of it for the first. */
static int claim_blas_buffers(size_t mappable)
{
    size_t fitting = mappable / BLAS_BUFFER_BYTES, cores = (size_t)nd_workers_default_count();
    size_t wanted = BD_MIN(cores, MAX_BLAS_CALLERS), allowed = fitting < 2 ? 0 : BD_MAX(fitting / 4, 1);
    int count = (int)BD_MIN(wanted, allowed);
    void *buffers[MAX_BLAS_CALLERS];
    for (int i = 0; i < count; i++)
        buffers[i] = blas_memory_alloc(0);
    for (int i = 0; i < count; i++)
        blas_memory_free(buffers[i]);
    return count;
}

static void set_up_blas(void)
{
    openblas_set_num_threads(1); /* its own threads would share one lock, and split sums by their number */
    size_t mappable = bd_memory_mappable();
    blas_buffer_count = mappable == SIZE_MAX ? MAX_BLAS_CALLERS : claim_blas_buffers(mappable);
    sem_init(&blas_places, 0, (unsigned)blas_buffer_count);
}

void nd_blas_set_up(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_blas);
}

static bd_status check_has_blas_buffer(bd_error *err)
{
    nd_blas_set_up();
    if (blas_buffer_count)
        return BD_OK;
    return bd_fail(
        err, BD_TOO_LARGE,
        "this product needs %d MiB of address space for OpenBLAS, which is over half of what batchd "
        "had at its start; raise ulimit -v and ulimit -d",
        BLAS_BUFFER_BYTES >> 20);
}

const char *nd_blas_core_name(void)
{
    return openblas_get_corename();
}

/* The matrices in an array's last two axes, as BLAS takes them. */
typedef struct matrices {
    nd_array array;
    bool is_transposed;
    int64_t pitch;
} matrices;

static void matrices_release(matrices *m)
{
    nd_release(&m->array);
}
#define MATRICES_AUTO __attribute__((cleanup(matrices_release))) matrices

/* The distance between lines that are contiguous along `fast`, or 0 if BLAS cannot take them so. */
static int64_t pitch_of(const nd_array *a, int slow, int fast)
{
    int64_t width = a->shape.dims[fast], lines = a->shape.dims[slow];
    if (width == 0 || lines == 0)
        return BD_MAX(width, 1);
    int64_t pitch = lines > 1 ? a->strides[slow] : width;
    return (width == 1 || a->strides[fast] == 1) && pitch >= width && pitch <= INT_MAX ? pitch : 0;
}

/* Borrows a if BLAS can read it, and packs it if not. The leading axes are broadcast to out's. */
static bd_status as_matrices(const nd_array *a, nd_dtype dtype, const nd_array *out, matrices *m,
                             nd_context *ctx)
{
    int last = a->shape.rank - 1;
    ND_AUTO packed = {0};
    if (a->dtype != dtype || (!pitch_of(a, last - 1, last) && !pitch_of(a, last, last - 1))) {
        BD_TRY(nd_scratch_copy(a, dtype, &packed, ctx));
        a = &packed;
    }
    m->is_transposed = !pitch_of(a, last - 1, last);
    m->pitch = m->is_transposed ? pitch_of(a, last, last - 1) : pitch_of(a, last - 1, last);
    nd_shape shape = out->shape;
    shape.dims[shape.rank - 2] = a->shape.dims[last - 1];
    shape.dims[shape.rank - 1] = a->shape.dims[last];
    return nd_broadcast(a, &shape, &m->array, ctx->err);
}

typedef struct product {
    const matrices *a, *b;
    const nd_array *out;
    int m, n, k, out_pitch;
    double alpha, beta;
} product;

static void *matrix_at(const nd_array *a, int64_t index)
{
    return (char *)a->data + nd_offset_of(a, index, a->shape.rank - 2) * (int64_t)nd_dtype_size(a->dtype);
}

static uint64_t wrapped(double whole)
{
    nd_number number;
    return *(const uint64_t *)nd_number_as(ND_I64, whole, &number)->data;
}

static void multiply_integers(const product *p, const uint64_t *a, const uint64_t *b, uint64_t *out)
{
    const int64_t *a_steps = &p->a->array.strides[p->out->shape.rank - 2];
    const int64_t *b_steps = &p->b->array.strides[p->out->shape.rank - 2];
    uint64_t alpha = wrapped(p->alpha), beta = wrapped(p->beta);
    for (int64_t i = 0; i < p->m; i++, out += p->out_pitch) {
        nd_yield();
        for (int64_t j = 0; j < p->n; j++)
            out[j] = beta ? beta * out[j] : 0;
        for (int64_t k = 0; k < p->k; k++) {
            uint64_t factor = alpha * a[i * a_steps[0] + k * a_steps[1]];
            for (int64_t j = 0; j < p->n; j++)
                out[j] += factor * b[k * b_steps[0] + j * b_steps[1]];
        }
    }
}

/* The address of an element of one of the matrices. */
static void *element_at(const matrices *m, void *matrix, int64_t row, int64_t column)
{
    int64_t offset = m->is_transposed ? column * m->pitch + row : row * m->pitch + column;
    return (char *)matrix + offset * (int64_t)nd_dtype_size(m->array.dtype);
}

/* What one call of OpenBLAS takes: m rows and n columns, summed over k. */
typedef struct part {
    int64_t row, column, start;
    int m, n, k;
} part;

static void multiply_part(const product *p, int64_t index, part at)
{
    CBLAS_TRANSPOSE a_op = p->a->is_transposed ? CblasTrans : CblasNoTrans;
    CBLAS_TRANSPOSE b_op = p->b->is_transposed ? CblasTrans : CblasNoTrans;
    int a_pitch = (int)p->a->pitch, b_pitch = (int)p->b->pitch;
    int m = (int)BD_MIN(p->m - at.row, at.m), n = (int)BD_MIN(p->n - at.column, at.n),
        k = (int)BD_MIN(p->k - at.start, at.k);
    double beta = at.start == 0 ? p->beta : 1;
    void *a = element_at(p->a, matrix_at(&p->a->array, index), at.row, at.start);
    void *b = element_at(p->b, matrix_at(&p->b->array, index), at.start, at.column);
    void *out = matrix_at(p->out, index);
    int64_t corner = at.row * p->out_pitch + at.column;
    if (p->out->dtype == ND_F32)
        cblas_sgemm(CblasRowMajor, a_op, b_op, m, n, k, (float)p->alpha, a, a_pitch, b, b_pitch, (float)beta,
                    (float *)out + corner, p->out_pitch);
    else
        cblas_dgemm(CblasRowMajor, a_op, b_op, m, n, k, p->alpha, a, a_pitch, b, b_pitch, beta,
                    (double *)out + corner, p->out_pitch);
}

/* The sizes follow from the shapes alone, so that the sums keep their order. */
static part first_part(const product *p)
{
    int m = BD_MIN(p->m, ROWS_AT_ONCE), weighed_rows = BD_MAX(m, 16); /* few rows wait for memory */
    int k = BD_MIN(PRODUCTS_AT_ONCE / weighed_rows / BD_MIN(p->n, SIDE_AT_ONCE), DEPTH_AT_ONCE);
    k = BD_MAX(BD_MIN(k, p->k), 1);
    int sides = BD_MAX(PRODUCTS_AT_ONCE / weighed_rows / k / SIDE_AT_ONCE, 1);
    return (part){.m = m, .n = sides * SIDE_AT_ONCE, .k = k};
}

static void take_blas_place(void)
{
    while (sem_wait(&blas_places) != 0) /* a signal came */
        ;
}

static void multiply_floats(const product *p, int64_t index, part at)
{
    for (at.row = 0; at.row < p->m; at.row += at.m) {
        for (at.column = 0; at.column < p->n; at.column += at.n) {
            for (at.start = 0; at.start < BD_MAX(p->k, 1); at.start += at.k) {
                if (at.row || at.column || at.start) {
                    sem_post(&blas_places); /* whatever runs meanwhile may need it */
                    nd_yield();
                    take_blas_place();
                }
                multiply_part(p, index, at);
            }
        }
    }
}

static void multiply_range(void *context, int64_t begin, int64_t end)
{
    const product *p = context;
    if (p->out->dtype == ND_I64) {
        for (int64_t i = begin; i < end; i++)
            multiply_integers(p, matrix_at(&p->a->array, i), matrix_at(&p->b->array, i),
                              matrix_at(p->out, i));
        return;
    }
    part first = first_part(p);
    take_blas_place();
    for (int64_t i = begin; i < end; i++)
        multiply_floats(p, i, first);
    sem_post(&blas_places);
}

/* For operands of rank 2 or more, whose shapes have been checked. */
static bd_status multiply(const nd_array *a, const nd_array *b, double alpha, double beta,
                          const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_dtype("a product", a, ND_NUMBERS, ctx->err));
    BD_TRY(nd_check_dtype("a product", b, ND_TYPE(a->dtype), ctx->err));
    BD_TRY(nd_check_dtype("a product", out, ND_TYPE(a->dtype), ctx->err));
    BD_TRY(nd_check_writable(out, ctx->err));
    if (nd_count(out) == 0)
        return BD_OK;
    int last = out->shape.rank - 1;
    int64_t m = out->shape.dims[last - 1], n = out->shape.dims[last], k = a->shape.dims[a->shape.rank - 1];
    int64_t longest = BD_MAX(BD_MAX(m, n), k);
    if (longest > INT_MAX)
        return bd_fail(ctx->err, BD_TOO_LARGE, "a product takes up to %d elements in a row, not %" PRId64,
                       INT_MAX, longest);

    nd_dtype dtype = ND_TYPE(a->dtype) & ND_FLOATS ? a->dtype : ND_I64;
    if (dtype == ND_I64 && ctx->stream)
        return bd_fail(ctx->err, BD_UNSUPPORTED, "a GPU has no product of integers");
    if (dtype != ND_I64 && !ctx->stream)
        BD_TRY(check_has_blas_buffer(ctx->err));
    MATRICES_AUTO left = {0};
    MATRICES_AUTO right = {0};
    BD_TRY(as_matrices(a, dtype, out, &left, ctx));
    BD_TRY(as_matrices(b, dtype, out, &right, ctx));
    ND_AUTO apart = {0};
    if (out->dtype != dtype || !pitch_of(out, last - 1, last) || nd_may_overlap(out, a) ||
        nd_may_overlap(out, b)) {
        BD_TRY(nd_empty(dtype, &out->shape, ND_C, &apart, ctx));
        if (beta != 0)
            nd_move(out, &apart, ctx->stream);
    }
    const nd_array *target = apart.buffer ? &apart : out;
    product p = {&left, &right, target, (int)m, (int)n, (int)k, (int)pitch_of(target, last - 1, last),
                 alpha, beta};
    double cycles = BD_MIN((double)m * (double)n * (double)k / 8 + 200, 1e9);
    if (ctx->stream)
        BD_TRY(nd_submit(
            &(nd_job){ND_JOB_GEMM, 0, alpha, beta, .operands = {*target, left.array, right.array}}, ctx));
    else
        nd_parallel_for(nd_shape_span(&out->shape, 0, last - 1), (int64_t)cycles, multiply_range, &p);
    if (apart.buffer)
        nd_move(&apart, out, ctx->stream);
    return BD_OK;
}

static bd_status gemm(const nd_array *a, const nd_array *b, bool transpose_a, bool transpose_b, double alpha,
                      double beta, const nd_array *out, nd_context *ctx)
{
    if (a->shape.rank != 2 || b->shape.rank != 2)
        return bd_fail(ctx->err, BD_INVALID, "gemm needs two matrices, not shapes %s and %s",
                       nd_shape_text(&a->shape).text, nd_shape_text(&b->shape).text);
    ND_AUTO left = transpose_a ? nd_transpose(a) : nd_retain(a);
    ND_AUTO right = transpose_b ? nd_transpose(b) : nd_retain(b);
    nd_shape shape;
    BD_TRY(nd_matmul_shape(&left.shape, &right.shape, &shape, ctx->err));
    BD_TRY(nd_check_shape("gemm", out, &shape, ctx->err));
    return multiply(&left, &right, alpha, beta, out, ctx);
}

bd_status nd_gemm(const nd_array *a, const nd_array *b, bool transpose_a, bool transpose_b, double alpha,
                  double beta, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(gemm(a, b, transpose_a, transpose_b, alpha, beta, out, ctx), ctx, "blas", "gemm",
                       .in = {a, b}, .out = out, .is_product = true);
}

bd_status nd_mmul(const nd_array *a, const nd_array *b, const nd_array *out, nd_context *ctx)
{
    return nd_gemm(a, b, false, false, 1, 0, out, ctx);
}

bd_status nd_matmul_shape(const nd_shape *a, const nd_shape *b, nd_shape *out, bd_error *err)
{
    nd_shape shape = *a, b_leading = *b;
    shape.rank = BD_MAX(a->rank - 2, 0);
    b_leading.rank = BD_MAX(b->rank - 2, 0);
    if (a->rank == 0 || b->rank == 0 || a->dims[a->rank - 1] != b->dims[b_leading.rank] ||
        nd_shape_broadcast(&shape, &b_leading, &shape, err) != BD_OK)
        return bd_fail(err, BD_INVALID, "shapes %s and %s cannot be multiplied as matrices",
                       nd_shape_text(a).text, nd_shape_text(b).text);
    if (a->rank > 1)
        shape.dims[shape.rank++] = a->dims[a->rank - 2];
    if (b->rank > 1)
        shape.dims[shape.rank++] = b->dims[b->rank - 1];
    *out = shape;
    return BD_OK;
}

static bd_status matmul(const nd_array *a, const nd_array *b, const nd_array *out, nd_context *ctx)
{
    nd_shape shape;
    BD_TRY(nd_matmul_shape(&a->shape, &b->shape, &shape, ctx->err));
    BD_TRY(nd_check_shape("matmul", out, &shape, ctx->err));
    nd_array left = *a, right = *b, result = *out;
    if (b->shape.rank == 1) {
        right = nd_borrow_unsqueezed(&right, 1);
        result = nd_borrow_unsqueezed(&result, result.shape.rank);
    }
    if (a->shape.rank == 1) {
        left = nd_borrow_unsqueezed(&left, 0);
        result = nd_borrow_unsqueezed(&result, result.shape.rank - 1);
    }
    return multiply(&left, &right, 1, 0, &result, ctx);
}

bd_status nd_matmul(const nd_array *a, const nd_array *b, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(matmul(a, b, out, ctx), ctx, "blas", "matmul", .in = {a, b}, .out = out,
                       .is_product = true);
}
