#include "serving/infer/top_classes.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/util.h"
#include "core/ops/copy.h"

/* Returns how many lines there are, storing them if `out` is not NULL. */
static size_t split_lines(const bd_bytes *text, nd_string *out)
{
    size_t count = 0;
    for (size_t at = 0, start = 0; at < text->size; start = ++at, count++) {
        while (at < text->size && text->data[at] != '\n' && text->data[at] != '\r')
            at++;
        size_t end = at;
        while (end > start && isblank((unsigned char)text->data[end - 1]))
            end--;
        if (out)
            out[count] = (nd_string){text->data + start, end - start};
        at += at + 1 < text->size && text->data[at] == '\r' && text->data[at + 1] == '\n';
    }
    return count;
}

bd_status bd_labels_split(bd_labels *labels, bd_error *err)
{
    labels->names = calloc(split_lines(&labels->text, NULL) + 1, sizeof *labels->names);
    if (!labels->names)
        return bd_no_memory(err);
    labels->count = split_lines(&labels->text, labels->names);
    return BD_OK;
}

void bd_labels_release(bd_labels *labels)
{
    bd_bytes_release(&labels->text);
    free(labels->names);
    *labels = (bd_labels){0};
}

/* A long double holds each of the three widest types exactly. */
static long double score_at(const nd_array *wide, int64_t index)
{
    if (wide->dtype == ND_F64)
        return ((const double *)wide->data)[index];
    return wide->dtype == ND_U64 ? (long double)((const uint64_t *)wide->data)[index]
                                 : (long double)((const int64_t *)wide->data)[index];
}

/* The largest first, NaN last, and equals by their index. */
static int compare_scores(const void *a, const void *b, void *wide)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    long double x = score_at(wide, first), y = score_at(wide, second);
    int order = isnan(x) || isnan(y) ? !!isnan(x) - !!isnan(y) : (x < y) - (x > y);
    return order ? order : (first > second) - (first < second);
}

static void write_class(bd_bytes *text, const nd_array *wide, int64_t place, size_t index,
                        const bd_labels *labels)
{
    char value[DBL_MAX_10_EXP + 16];
    snprintf(value, sizeof value, "%.*Lf:", wide->dtype == ND_F64 ? 6 : 0, score_at(wide, place));
    bd_bytes_text(text, value);
    bd_bytes_unsigned(text, index);
    if (index < labels->count && labels->names[index].size) {
        bd_bytes_text(text, ":");
        bd_bytes_add(text, labels->names[index].bytes, labels->names[index].size);
    }
}

/* Writes the strings back to back, and their sizes to `strings`. */
static bd_status write_rows(const nd_array *wide, int64_t classes, const nd_array *strings,
                            const bd_labels *labels, bd_bytes *text, bd_error *err)
{
    ND_AUTO order = {0};
    /* Twice the size, so that the copy which qsort_r takes from malloc is counted too. */
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(2, classes), ND_C, &order, ND_HOST(err)));
    int64_t *places = order.data, kept = strings->shape.dims[strings->shape.rank - 1];
    nd_string *string = strings->data;
    for (int64_t start = 0; start < nd_count(wide) && !text->has_failed; start += classes) {
        for (int64_t i = 0; i < classes; i++)
            places[i] = start + i;
        qsort_r(places, (size_t)classes, sizeof *places, compare_scores, (void *)wide);
        for (int64_t i = 0; i < kept; i++) {
            size_t before = text->size;
            write_class(text, wide, places[i], (size_t)(places[i] - start), labels);
            string++->size = text->size - before;
        }
    }
    return text->has_failed ? bd_no_memory(err) : BD_OK;
}

bd_status bd_classify(nd_array *scores, uint64_t count, bool has_batch_axis, const bd_labels *labels,
                      bd_error *err)
{
    if (scores->dtype == ND_STRING || scores->dtype == ND_BOOL)
        return bd_fail(err, BD_INVALID, "classification needs numbers, but it is %s",
                       nd_dtype_name(scores->dtype));
    has_batch_axis &= scores->shape.rank > 0;
    int64_t classes = nd_shape_span(&scores->shape, has_batch_axis, scores->shape.rank);
    int64_t kept = (int64_t)BD_MIN(count, (uint64_t)classes);
    nd_dtype type = scores->dtype == ND_U64 ? ND_U64 : ND_TYPE(scores->dtype) & ND_INTEGERS ? ND_I64 : ND_F64;

    ND_AUTO wide = {0};
    ND_AUTO strings = {0};
    BD_AUTO_BYTES text = {0};
    BD_TRY(nd_converted(scores, type, &wide, ND_HOST(err)));
    BD_TRY(nd_zeros(ND_STRING, has_batch_axis ? ND_SHAPE(scores->shape.dims[0], kept) : ND_SHAPE(kept), ND_C,
                    &strings, ND_HOST(err)));
    BD_TRY(write_rows(&wide, classes, &strings, labels, &text, err));
    nd_string *string = strings.data;
    for (size_t at = 0; at < text.size; at += string++->size)
        string->bytes = text.data + at;
    nd_release(scores);
    return nd_dup(&strings, ND_C, scores, ND_HOST(err));
}
