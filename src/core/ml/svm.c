#include "core/ml/svm.h"

#include <math.h>
#include <string.h>

#include "base/util.h"
#include "core/profiler/record.h"

typedef struct scratch {
    double *quadratic; /* [classes, classes] */
    double *shares;    /* by class */
    int64_t *votes;    /* by class */
    float *kernels;    /* by vector */
    float *decisions;
} scratch;

static double weighted_sum(const float *weights, const float *kernels, int64_t first, int64_t count)
{
    double sum = 0;
    for (int64_t i = first; i < first + count; i++)
        sum += weights[i] * kernels[i];
    return sum;
}

/* A vector has a coefficient against every class but its own, so its own is skipped in the rows. */
static int64_t vote(const nd_svm *svm, const scratch *work)
{
    const int64_t *sizes = svm->class_sizes;
    memset(work->votes, 0, (size_t)svm->class_count * sizeof(int64_t));
    int64_t pair = 0;
    for (int64_t a = 0, first_a = 0; a < svm->class_count; first_a += sizes[a++]) {
        for (int64_t b = a + 1, first_b = first_a + sizes[a]; b < svm->class_count; first_b += sizes[b++]) {
            double decision =
                weighted_sum(svm->coefficients + (b - 1) * svm->vector_count, work->kernels, first_a,
                             sizes[a]) +
                weighted_sum(svm->coefficients + a * svm->vector_count, work->kernels, first_b, sizes[b]) +
                svm->intercepts[pair];
            work->decisions[pair++] = (float)decision;
            work->votes[decision > 0 ? a : b]++;
        }
    }
    int64_t winner = 0;
    for (int64_t c = 1; c < svm->class_count; c++)
        winner = work->votes[c] > work->votes[winner] ? c : winner;
    return winner;
}

/* With r the chance that a beats b, p'Qp is the sum over pairs of ((1 - r) p[a] - r p[b])^2. */
static void fill_quadratic(const nd_svm *svm, const float *decisions, double *q)
{
    const double least = 1e-7;
    int64_t n = svm->class_count;
    memset(q, 0, (size_t)(n * n) * sizeof *q);
    for (int64_t a = 0, pair = 0; a < n; a++) {
        for (int64_t b = a + 1; b < n; b++, pair++) {
            double r = 1 / (1 + exp((double)svm->platt_a[pair] * decisions[pair] + svm->platt_b[pair]));
            r = r < least ? least : r > 1 - least ? 1 - least : r;
            q[a * n + a] += (1 - r) * (1 - r);
            q[b * n + b] += r * r;
            q[a * n + b] = q[b * n + a] = -r * (1 - r);
        }
    }
}

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Minimises p'Qp over probabilities by the second method of Wu, Lin and Weng (2004). At the minimum
 * every element of Qp equals p'Qp. It stops as early as libsvm does, whose answers users expect. */
static void couple(int64_t n, const double *q, double *p)
{
    const double tolerance = 0.005 / (double)n;
    for (int64_t i = 0; i < n; i++)
        p[i] = 1 / (double)n;
    for (int round = 0; round < 100; round++) {
        double objective = 0;
        double lowest = INFINITY;
        double highest = -INFINITY;
        for (int64_t i = 0; i < n; i++) {
            double slope = dot(q + i * n, p, n);
            objective += p[i] * slope;
            lowest = fmin(lowest, slope);
            highest = fmax(highest, slope);
        }
        if (highest - objective < tolerance && objective - lowest < tolerance)
            return;
        for (int64_t i = 0; i < n; i++) {
            double slope = dot(q + i * n, p, n);
            double change = (objective - slope) / q[i * n + i];
            double total = 1 + change;
            objective = (objective + change * (2 * slope + change * q[i * n + i])) / (total * total);
            p[i] += change;
            for (int64_t k = 0; k < n; k++)
                p[k] /= total;
        }
    }
}

static void classify(const nd_svm *svm, const scratch *work, float *out, int64_t *winner)
{
    *winner = vote(svm, work);
    if (!svm->platt_a) {
        memcpy(out, work->decisions, (size_t)nd_svm_decision_count(svm) * sizeof(float));
        return;
    }
    fill_quadratic(svm, work->decisions, work->quadratic);
    couple(svm->class_count, work->quadratic, work->shares);
    for (int64_t c = 0; c < svm->class_count; c++)
        out[c] = (float)work->shares[c];
}

static bd_status predict(const nd_svm *svm, const nd_array *x, const nd_array *out, int64_t *winners,
                         bd_error *err)
{
    int64_t n = svm->class_count;
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new((size_t)(n * n + 2 * n) * sizeof(double) +
                             (size_t)(svm->vector_count + nd_svm_decision_count(svm)) * sizeof(float),
                         &buffer, err));
    scratch work = {.quadratic = nd_buffer_data(buffer)};
    work.shares = work.quadratic + n * n;
    work.votes = (int64_t *)(work.shares + n);
    work.kernels = (float *)(work.votes + n);
    work.decisions = work.kernels + svm->vector_count;

    for (int64_t row = 0; row < x->shape.dims[0]; row++) {
        float *result = (float *)out->data + row * out->shape.dims[1];
        nd_svm_kernels()->compare(svm, (const float *)x->data + row * svm->feature_count, work.kernels);
        if (n)
            classify(svm, &work, result, &winners[row]);
        else
            *result = (float)(weighted_sum(svm->coefficients, work.kernels, 0, svm->vector_count) +
                              svm->intercepts[0]);
    }
    nd_buffer_release(buffer);
    return BD_OK;
}

bd_status nd_svm_predict(const nd_svm *svm, const nd_array *x, const nd_array *out, int64_t *winners,
                         nd_context *ctx)
{
    return ND_PROFILED(predict(svm, x, out, winners, ctx->err), ctx, "ml", "svm", .in = {x}, .out = out);
}
