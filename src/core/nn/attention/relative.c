#include "core/nn/attention/relative.h"

static int64_t query_count(const nd_relative_terms *terms)
{
    return terms->member->q.shape.dims[2];
}

static int64_t key_count(const nd_relative_terms *terms)
{
    return terms->member->k.shape.dims[2];
}

/* `distance` is the query's position less the key's. */
static int32_t row_at(const nd_relative_positions *relative, int64_t distance)
{
    return relative->rows[relative->reach + BD_MAX(-relative->reach, BD_MIN(distance, relative->reach))];
}

int64_t nd_relative_lay_out(const nd_attention_member *member, int64_t block_queries, float *scratch,
                            nd_relative_terms *terms)
{
    *terms = (nd_relative_terms){member};
    const nd_format *f32 = nd_format_f32();
    int64_t queries = query_count(terms), keys = key_count(terms);
    terms->first_row = row_at(member->relative, 1 - keys);
    terms->row_count = row_at(member->relative, queries - 1) - terms->first_row + 1;
    terms->keys = (nd_matrix){scratch, member->q.shape.dims[3], terms->row_count, f32};
    int64_t by_query_at = terms->keys.depth * nd_padded(terms->row_count, f32->panel_width);
    int64_t by_key_at = by_query_at + BD_MIN(queries, block_queries) * terms->row_count;
    int64_t rows_at = by_key_at + terms->row_count * keys;
    if (scratch) {
        terms->by_query = scratch + by_query_at;
        terms->by_key = scratch + by_key_at;
        terms->rows = (int32_t *)(scratch + rows_at);
    }
    return rows_at + queries + keys - 1;
}

/* The head's part of one of the rows that are reached. */
static const float *row_of(const nd_relative_terms *terms, const float *table, int64_t head, int64_t row)
{
    const int64_t *dims = terms->member->q.shape.dims;
    return table + ((terms->first_row + row) * dims[1] + head) * dims[3];
}

void nd_relative_set_up(const nd_relative_terms *terms, int64_t head, const nd_matrix *keys, float scale)
{
    const nd_relative_positions *relative = terms->member->relative;
    int64_t last_query = query_count(terms) - 1;
    for (int64_t i = 0; i < last_query + key_count(terms); i++)
        terms->rows[i] = row_at(relative, last_query - i) - (int32_t)terms->first_row;

    const nd_matrix *packed = &terms->keys;
    int64_t width = terms->member->q.shape.dims[1] * packed->depth;
    if (relative->keys)
        packed->format->pack(packed, (nd_band){0, packed->depth, 0, packed->columns},
                             &(nd_source){row_of(terms, relative->keys, head, 0), 1, width, ND_F32, scale});
    for (int64_t first = 0; relative->queries && first < terms->row_count; first += ND_BLOCK_ROWS) {
        const float *rows[ND_BLOCK_ROWS];
        nd_block product = {*keys,
                            0,
                            keys->columns,
                            rows,
                            BD_MIN(terms->row_count - first, ND_BLOCK_ROWS),
                            .output = {terms->by_key + first * keys->columns, keys->columns}};
        for (int64_t i = 0; i < product.row_count; i++)
            rows[i] = row_of(terms, relative->queries, head, first + i);
        keys->format->multiply(&product);
    }
}

void nd_relative_add(const nd_relative_terms *terms, int64_t first_query, const nd_block *scores)
{
    const nd_relative_positions *relative = terms->member->relative;
    if (relative->keys)
        terms->keys.format->multiply(&(nd_block){terms->keys, 0, terms->row_count, scores->rows,
                                                 scores->row_count,
                                                 .output = {terms->by_query, terms->row_count}});
    int64_t keys = scores->matrix.columns, first = scores->first_column, count = scores->end_column - first;
    for (int64_t i = 0; i < scores->row_count; i++) {
        float *restrict out = scores->output.data + i * scores->output.stride;
        const int32_t *rows = terms->rows + query_count(terms) - 1 - (first_query + i) + first;
        const float *by_query = terms->by_query + i * terms->row_count, *by_key = terms->by_key + first;
        if (relative->keys && relative->queries)
            for (int64_t j = 0; j < count; j++)
                out[j] += by_query[rows[j]] + by_key[rows[j] * keys + j];
        else
            for (int64_t j = 0; j < count; j++)
                out[j] += relative->keys ? by_query[rows[j]] : by_key[rows[j] * keys + j];
    }
}
