/* `batchd profile MODEL --precisions`: each precision's speed and error on one request. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "core/ops/copy.h"
#include "core/threads/workers.h"
#include "server/codec/rest.h"
#include "serving/served_model/warmup.h"

/* The others are compared with the first. */
static const struct {
    const char *name;
    nd_precision precision;
} choices[] = {{"fp32", ND_PRECISION_FP32}, {"int16", ND_PRECISION_INT16}, {"bf16", ND_PRECISION_BF16}};

typedef struct trial {
    bd_version *version; /* NULL if this CPU lacks the precision */
    bd_infer infer;
    uint64_t *batch_ns;
} trial;

typedef struct trial_list {
    trial items[BD_COUNT(choices)];
} trial_list;

static void release_trials(trial_list *trials)
{
    for (size_t i = 0; i < BD_COUNT(choices); i++) {
        bd_infer_release(&trials->items[i].infer);
        bd_version_unref(trials->items[i].version);
        free(trials->items[i].batch_ns);
    }
}

static bd_status prepare(const bd_offline_run *run, const bd_bytes *body, nd_precision precision, trial *t,
                         bd_error *err)
{
    t->batch_ns = calloc(run->count, sizeof *t->batch_ns);
    if (!t->batch_ns)
        return bd_no_memory(err);
    BD_TRY(bd_cli_load(run->model, precision, &t->version, err));
    const bd_served_model *served = bd_version_model(t->version);
    if (!run->request)
        return bd_served_model_sample(served, BD_SAMPLE_EXTENT, &t->infer, err);
    BD_TRY(bd_infer_init(&t->infer, &served->contract.signature, NULL, err));
    return bd_rest_read_request(&t->infer, body, BD_ALL_JSON, err) == BD_OK
               ? BD_OK
               : bd_cli_name_file(run->request, err);
}

/* They take turns, as a machine's speed drifts. The first round gets the answers, and warms up. */
static bd_status measure(const bd_offline_run *run, trial_list *trials, bd_error *err)
{
    for (uint64_t round = 0; round <= run->count; round++) {
        for (trial *t = trials->items; t < trials->items + BD_COUNT(choices); t++) {
            if (!t->version)
                continue;
            const bd_served_model *served = bd_version_model(t->version);
            if (round == 0)
                BD_TRY(bd_served_model_run(served, &t->infer, err));
            uint64_t started_ns = bd_now_ns();
            BD_TRY(bd_cli_run_copies(served, &t->infer, run->batch, err));
            if (round > 0)
                t->batch_ns[round - 1] = bd_now_ns() - started_ns;
        }
    }
    return BD_OK;
}

/* The worst of any output. */
typedef struct distance {
    double error, angle; /* of floats: the largest difference over the largest value, and 1 - cosine */
    int64_t changed;     /* other numbers, and all of an output whose shape has changed */
} distance;

static void compare_floats(const double *exact, const double *found, int64_t count, distance *d)
{
    double largest = 0, error = 0, dot = 0, exact_squares = 0, found_squares = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(exact[i]) || !isfinite(found[i])) {
            d->changed += exact[i] != found[i] && !(isnan(exact[i]) && isnan(found[i]));
            continue;
        }
        largest = fmax(largest, fabs(exact[i]));
        error = fmax(error, fabs(found[i] - exact[i]));
        dot += exact[i] * found[i];
        exact_squares += exact[i] * exact[i];
        found_squares += found[i] * found[i];
    }
    if (error > 0) {
        d->error = fmax(d->error, error / largest);
        d->angle = fmax(d->angle, 1 - dot / sqrt(exact_squares * found_squares));
    }
}

static bd_status compare_output(const nd_array *exact, const nd_array *found, distance *d, bd_error *err)
{
    int64_t count = nd_count(exact);
    if (!nd_shape_equal(&exact->shape, &found->shape)) {
        d->changed += BD_MAX(count, nd_count(found));
        return BD_OK;
    }
    if (exact->dtype == ND_STRING) {
        const nd_string *a = exact->data, *b = found->data;
        for (int64_t i = 0; i < count; i++)
            d->changed +=
                a[i].size != b[i].size || (a[i].size && memcmp(a[i].bytes, b[i].bytes, a[i].size) != 0);
        return BD_OK;
    }
    ND_AUTO wide_exact = {0};
    ND_AUTO wide_found = {0};
    BD_TRY(nd_converted(exact, ND_F64, &wide_exact, ND_HOST(err)));
    BD_TRY(nd_converted(found, ND_F64, &wide_found, ND_HOST(err)));
    const double *a = wide_exact.data, *b = wide_found.data;
    if (!(ND_TYPE(exact->dtype) & (ND_INTEGERS | ND_TYPE(ND_BOOL))))
        compare_floats(a, b, count, d);
    else
        for (int64_t i = 0; i < count; i++)
            d->changed += a[i] != b[i];
    return BD_OK;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bd_status print_trial(const bd_offline_run *run, const trial *first, const trial *t, bd_error *err)
{
    distance d = {0};
    for (size_t i = 0; i < t->infer.wanted_count; i++) {
        size_t index = t->infer.wanted[i].index;
        BD_TRY(compare_output(&first->infer.outputs[index], &t->infer.outputs[index], &d, err));
    }
    qsort(t->batch_ns, run->count, sizeof *t->batch_ns, compare_times);
    uint64_t middle = run->count / 2;
    double to_ms = 1 / (double)(BD_NS_PER_MS * run->batch);
    printf("%14.3f%10.3f%10.3f%8.2fx%10.1e%12.1e%9" PRId64 "\n", (double)t->batch_ns[middle] * to_ms,
           (double)t->batch_ns[0] * to_ms, (double)t->batch_ns[run->count - 1] * to_ms,
           (double)first->batch_ns[middle] / (double)t->batch_ns[middle], d.error, d.angle, d.changed);
    return BD_OK;
}

bd_status bd_cli_compare_precisions(const bd_offline_run *run, bd_error *err)
{
    __attribute__((cleanup(release_trials))) trial_list trials = {0};
    BD_AUTO_BYTES body = {0};
    if (run->request && bd_cli_read_file(run->request, &body, err) != BD_OK)
        return bd_cli_name_file(run->request, err);
    for (size_t i = 0; i < BD_COUNT(choices); i++)
        if (nd_precision_is_available(choices[i].precision))
            BD_TRY(prepare(run, &body, choices[i].precision, &trials.items[i], err));
    BD_TRY(nd_workers_start(nd_workers_default_count(), err));
    bd_status status = measure(run, &trials, err);
    nd_workers_stop();
    BD_TRY(status);

    puts("Precision  ms a request     least      most    Speed     Error  1 - cosine  Changed");
    for (size_t i = 0; i < BD_COUNT(choices); i++) {
        printf("%-9s", choices[i].name);
        if (trials.items[i].version)
            BD_TRY(print_trial(run, trials.items, &trials.items[i], err));
        else
            puts("  not on this CPU");
    }
    puts("\nError is the largest difference from fp32 over the largest value, in the worst output.\n"
         "Changed counts the integers, strings, infinities and NaNs that differ.");
    if (!run->request)
        puts("The request was made up: give a real one to see the error on your own data.");
    return BD_OK;
}
