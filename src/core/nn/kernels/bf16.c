/* Rounds the operands of a product to bfloat16. */
#include "core/nn/kernels/shared.h"

#if VEC_HAS_HALVES

/* A word for each column, with the first row's half low. */
VEC_INLINE void pair_rows(const float *first, const float *second, uint16_t *out)
{
    for (int64_t i = 0; i < PANEL_WIDTH; i += VEC_LANES) {
        uint16_t halves[PANEL_WIDTH];
        vec rounded = vec_to_halves(vec_load(first + i), second ? vec_load(second + i) : vec_set(0));
        memcpy(halves, &rounded, sizeof halves);
        for (int lane = 0; lane < VEC_LANES; lane++) {
            *out++ = halves[lane];
            *out++ = halves[VEC_LANES + lane];
        }
    }
}

void KERNEL(nd_nn_narrow_matrix)(const nd_matrix *floats, const nd_matrix *halves)
{
    const float *from = floats->data;
    for (int64_t row = 0; row < floats->depth; row += 2) {
        nd_matrix_row at = nd_matrix_find_row(floats, row, PANEL_WIDTH);
        nd_matrix_row to = nd_matrix_find_row(halves, row / 2, PANEL_WIDTH);
        for (int64_t panel = 0; panel * PANEL_WIDTH < floats->columns; panel++) {
            /* Every pass but the last has an even number of rows. */
            const float *first = from + at.start + panel * at.panel_stride;
            pair_rows(first, at.rows_left > 1 ? first + PANEL_WIDTH : NULL,
                      (uint16_t *)halves->data + 2 * (to.start + panel * to.panel_stride));
        }
    }
}

/* Ends with zeros up to a whole vector. */
VEC_INLINE void narrow_run(const float *x, int64_t count, uint16_t *out)
{
    for (; count >= PANEL_WIDTH; count -= PANEL_WIDTH, x += PANEL_WIDTH, out += PANEL_WIDTH)
        vec_store((void *)out, vec_to_halves(vec_load(x), vec_load(x + VEC_LANES)));
    if (count > 0) {
        vec high = count > VEC_LANES ? vec_load_first(x + VEC_LANES, (size_t)count - VEC_LANES) : vec_set(0);
        vec_store((void *)out, vec_to_halves(vec_load_up_to(x, count), high));
    }
}

void KERNEL(nd_nn_narrow_row)(const float *x, const nd_runs *runs, int64_t depth, void *out)
{
    int64_t length = runs->length ? runs->length : depth;
    for (int64_t done = 0, line = 0; done < depth; line++)
        for (int64_t run = 0; run < BD_MAX(runs->across, 1); run++, done += length)
            narrow_run(x + line * runs->step[0] + run * runs->step[1], length, (uint16_t *)out + done);
}

#endif
