#include "core/nn/quantize/table.h"

#include <string.h>

#include "base/util.h"

static float zero_point_at(const nd_quantized_table *table, int64_t scale_index)
{
    if (!table->zero_codes.data)
        return (float)table->common_zero_point;
    int64_t row = table->scales->shape.dims[table->shape.rank - 1];
    return (float)nd_code_at(&table->zero_codes, scale_index / row * table->zero_row + scale_index % row);
}

static void dequantize_run(const nd_codes *given, int64_t first, int64_t count, float zero_point, float scale,
                           float *out)
{
    const nd_codes codes = *given;
    int64_t done = 0;
    if (codes.stored_bits == 4 && !codes.is_signed && !codes.is_high_first && first % 2 == 0) {
        for (const uint8_t *pair = codes.data + first / 2; count - done >= 2; done += 2, pair++) {
            out[done] = ((float)(*pair & 15) - zero_point) * scale;
            out[done + 1] = ((float)(*pair >> 4) - zero_point) * scale;
        }
    }
    for (; done < count; done++)
        out[done] = ((float)nd_code_at(&codes, first + done) - zero_point) * scale;
}

/* `count` elements from `first` on, in runs that share a scale. */
static void dequantize_slice(const nd_quantized_table *table, int64_t first, int64_t count, float *out)
{
    int64_t length = table->shape.dims[table->block_axis], size = table->block_size;
    int64_t inner = nd_shape_span(&table->shape, table->block_axis + 1, table->shape.rank);
    int64_t blocks = table->scales->shape.dims[table->block_axis];
    for (int64_t at = first, end = first + count, run; at < end; at += run, out += run) {
        int64_t along = at / inner % length;
        int64_t index = (at / inner / length * blocks + along / size) * inner + at % inner;
        run = inner > 1 ? 1 : BD_MIN(BD_MIN(size - along % size, length - along), end - at);
        dequantize_run(&table->codes, at, run, zero_point_at(table, index),
                       ((const float *)table->scales->data)[index], out);
    }
}

void nd_take_quantized(const nd_quantized_table *table, int axis, const nd_array *indices,
                       const nd_array *out)
{
    int64_t outer = nd_shape_span(&table->shape, 0, axis), length = table->shape.dims[axis];
    int64_t inner = nd_shape_span(&table->shape, axis + 1, table->shape.rank), count = nd_count(indices);
    float *next = out->data;
    for (int64_t before = 0; before < outer; before++) {
        for (int64_t i = 0; i < count; i++, next += inner) {
            int64_t index = indices->dtype == ND_I32 ? ((const int32_t *)indices->data)[i]
                                                     : ((const int64_t *)indices->data)[i];
            if (index < -length || index >= length)
                memset(next, 0, (size_t)inner * sizeof *next);
            else
                dequantize_slice(table, (before * length + (index < 0 ? index + length : index)) * inner,
                                 inner, next);
        }
    }
}

void nd_codes_compact(const nd_codes *codes, int64_t count, uint8_t *out)
{
    int per_byte = 8 / codes->bits;
    for (int64_t first = 0; first < count; first += per_byte) {
        uint32_t byte = 0;
        for (int i = 0; i < per_byte && first + i < count; i++)
            byte |= nd_code_at(codes, first + i) << (i * codes->bits);
        *out++ = (uint8_t)byte;
    }
}
