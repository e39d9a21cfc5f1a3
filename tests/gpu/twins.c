#include "twins.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

#include "core/memory/block.h"

typedef enum side {
    BEFORE,
    CPU,
    DEVICE,
} side;

/* Each array is a whole buffer. */
typedef struct pair {
    nd_array host, saved, device;
} pair;

static struct {
    side side;
    int number;
    double tolerance;
    char name[256];
    pair pairs[256];
    size_t count;
    bool has_lanes;
    nd_lanes lanes;
} trial;

nd_device *tested_device(void)
{
    nd_device *device;
    OK(nd_device_open(0, &device, &err));
    return device;
}

void begin_trial(double tolerance, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial.name, sizeof trial.name, format, arguments);
    va_end(arguments);
    trial.tolerance = tolerance;
    if (++trial.number % 7 == 0)
        nd_allocator_trim(); /* so that some trials meet memory that nothing has written */
}

const nd_array *twin(const nd_array *a)
{
    if (!a || !a->buffer)
        return a;
    pair *p = trial.pairs;
    while (p < trial.pairs + trial.count && p->host.data != nd_buffer_data(a->buffer))
        p++;
    if (p == trial.pairs + trial.count) {
        assert_true(trial.side == CPU && trial.count++ < BD_COUNT(trial.pairs));
        int64_t count = (int64_t)(a->buffer->bytes / nd_dtype_size(a->dtype));
        *p = (pair){nd_borrow(nd_buffer_data(a->buffer), a->dtype, ND_SHAPE(count))};
        OK(nd_dup(&p->host, ND_C, &p->saved, &ctx));
    }
    if (trial.side == CPU)
        return a;
    nd_array *view = kept();
    *view = *a;
    view->buffer = NULL;
    view->data = (char *)p->device.data + ((char *)a->data - (char *)p->host.data);
    return view;
}

void next_member(void)
{
    if (trial.side != DEVICE)
        return;
    if (!trial.has_lanes)
        trial.lanes = nd_lanes_open(ctx.stream);
    trial.has_lanes = true;
    nd_lanes_next(&trial.lanes);
}

static void compare(const nd_array *expected, const nd_array *got)
{
    size_t size = nd_dtype_size(got->dtype);
    for (int64_t i = 0; i < nd_count(got); i++) {
        if (memcmp((char *)expected->data + i * size, (char *)got->data + i * size, size) == 0)
            continue;
        double want = get(expected, i), have = get(got, i);
        if (!(ND_TYPE(got->dtype) & ND_FLOATS) ||
            !is_close(have, want, isfinite(want) ? trial.tolerance * (1 + fabs(want)) : 0))
            fail_msg("%s: element %" PRId64 " of a buffer of %" PRId64 " %s is %.17g, and on the CPU %.17g",
                     trial.name, i, nd_count(got), nd_dtype_name(got->dtype), have, want);
    }
}

static bd_status leave_device(void)
{
    if (trial.has_lanes)
        nd_lanes_close(&trial.lanes);
    trial.has_lanes = false;
    bd_status status = BD_OK;
    for (pair *p = trial.pairs; p < trial.pairs + trial.count; p++) {
        if (status == BD_OK && p->device.buffer)
            status = nd_download(p->saved.data, p->device.data, nd_array_bytes(&p->saved), &ctx);
        nd_release(&p->device);
    }
    trial.side = BEFORE;
    bd_status left = nd_stream_close(BD_TAKE(ctx.stream), &err);
    return status == BD_OK ? left : status;
}

static void end_trial(void)
{
    while (trial.count > 0)
        nd_release(&trial.pairs[--trial.count].saved);
    trial.side = BEFORE;
}

/* The allocator rounds sizes up, which would hide an overrun. So in every other trial a copy ends with its
 * block, as nearly as vectors allow. */
static void upload(pair *p)
{
    OK(nd_empty(p->host.dtype, &p->host.shape, ND_C, &p->device, &ctx));
    size_t bytes = nd_array_bytes(&p->saved), spare = nd_buffer_capacity(p->device.buffer) - bytes;
    if (trial.number % 2)
        p->device.data = (char *)p->device.data + spare / 16 * 16;
    OK(nd_upload(p->device.data, p->saved.data, bytes, &ctx));
}

bool next_side(void)
{
    if (trial.side == DEVICE) {
        OK(leave_device());
        for (const pair *p = trial.pairs; p < trial.pairs + trial.count; p++)
            compare(&p->host, &p->saved);
        end_trial();
        return false;
    }
    if (trial.side == CPU) {
        OK(nd_stream_open(tested_device(), &ctx.stream, &err));
        trial.side = DEVICE;
        for (pair *p = trial.pairs; p < trial.pairs + trial.count; p++)
            upload(p);
        return true;
    }
    trial.side = CPU;
    return true;
}

int tear_down_twins(void **state)
{
    bool has_left = trial.side != DEVICE || leave_device() == BD_OK;
    end_trial();
    return tear_down(state) != 0 || !has_left ? -1 : 0;
}

nd_array *random_dense(uint64_t *seed, const nd_shape *shape)
{
    int64_t count = nd_shape_count(shape), start = random_int(seed, 0, 7) == 0;
    nd_array *whole = blank(ND_F32, ND_SHAPE(start + count));
    for (int64_t i = 0; i < start + count; i++)
        ((float *)whole->data)[i] = random_float(seed, -1, 1);
    nd_array *a = kept();
    *a = nd_borrow((float *)whole->data + start, ND_F32, shape);
    a->buffer = nd_buffer_retain(whole->buffer);
    return a;
}

void add_special_values(uint64_t *seed, const nd_array *a)
{
    static const double values[] = {NAN, INFINITY, -INFINITY, 0.0,  -0.0,    1,
                                    -1,  2,        0.5,       -2.5, FLT_MAX, -FLT_MAX};
    for (int64_t i = 0; ND_TYPE(a->dtype) & ND_FLOATS && i < nd_count(a); i++)
        if (random_int(seed, 0, 7) == 0)
            put(a, i, values[random_int(seed, 0, BD_COUNT(values) - 1)]);
}
