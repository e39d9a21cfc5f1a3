#include <string.h>

#include "core/nn/conv/packed.h"
#include "core/nn/matmul/jobs.h"

void nd_unfold_window(const nd_scan *scan, int64_t position, float *to)
{
    const nd_window *window = &scan->window;
    int64_t line = position / scan->out_size[1], image = line / scan->out_size[0];
    nd_reach rows = nd_reach_within(scan, 0, line % scan->out_size[0], 0, scan->size[0]);
    nd_reach columns = nd_reach_within(scan, 1, position % scan->out_size[1], 0, scan->size[1]);
    size_t pixel_bytes = (size_t)scan->channels * sizeof(float);
    for (int64_t row = 0; row < window->size[0]; row++) {
        int64_t y = image * scan->size[0] + rows.origin + row * window->dilation[0];
        for (int64_t column = 0; column < window->size[1]; column++, to += scan->channels) {
            int64_t x = columns.origin + column * window->dilation[1];
            if (row >= rows.begin && row < rows.end && column >= columns.begin && column < columns.end)
                memcpy(to, scan->x + (y * scan->size[1] + x) * scan->channels, pixel_bytes);
            else
                memset(to, 0, pixel_bytes);
        }
    }
}

bd_status nd_multiply_unfolded(const nd_matrix *first, const nd_scan *scan, const float *windows,
                               int64_t count, const nd_output *output, bd_error *err)
{
    int64_t groups = scan->out_channels / first->columns, group_channels = scan->channels / groups;
    nd_float_job product = {
        .matrix = *first,
        .depth = nd_window_floats(scan) / groups,
        .x = windows,
        .output = *output,
        .more_groups = groups - 1,
        .group_step = group_channels,
        .size = {1, 1, count},
        .step = {0, 0, nd_window_floats(scan)},
    };
    if (groups > 1)
        product.runs = (nd_runs){group_channels, 1, {scan->channels}};
    return nd_float_job_run(&product, err);
}
