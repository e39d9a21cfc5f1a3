#include "core/nn/attention/relative.h"

#include "base/util.h"

static int64_t query_count(const nd_relative_terms *terms)
{
    return terms->member->q.shape.dims[2];
}

static int64_t all_keys(const nd_relative_terms *terms)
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
    int64_t queries = query_count(terms), keys = all_keys(terms);
    terms->first_row = row_at(member->relative, 1 - keys);
    terms->row_count = row_at(member->relative, queries - 1) - terms->first_row + 1;
    int64_t by_query_at = nd_panels_floats(nd_panel_current(), member->q.shape.dims[3], terms->row_count);
    int64_t by_key_at = by_query_at + BD_MIN(queries, block_queries) * terms->row_count;
    int64_t rows_at = by_key_at + terms->row_count * keys;
    if (scratch) {
        terms->key_room = scratch;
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

void nd_relative_set_up(nd_relative_terms *terms, int64_t head, const nd_panels *keys, int64_t key_count,
                        float scale)
{
    const nd_relative_positions *relative = terms->member->relative;
    int64_t last_query = query_count(terms) - 1;
    for (int64_t i = 0; i < last_query + all_keys(terms); i++)
        terms->rows[i] = row_at(relative, last_query - i) - (int32_t)terms->first_row;

    const nd_panel_kernels *products = nd_panel_current();
    int64_t depth = terms->member->q.shape.dims[3], width = terms->member->q.shape.dims[1] * depth;
    if (relative->keys)
        terms->keys = products->pack(&(nd_strided){row_of(terms, relative->keys, head, 0), 1, width}, depth,
                                     terms->row_count, terms->key_room);
    if (relative->queries)
        products->multiply(&(nd_panel_product){.rows = terms->row_count,
                                               .depth = depth,
                                               .end_column = key_count,
                                               .left = row_of(terms, relative->queries, head, 0),
                                               .left_stride = width,
                                               .right = *keys,
                                               .factors = &scale,
                                               .out = terms->by_key,
                                               .out_stride = all_keys(terms)});
}

void nd_relative_add(const nd_relative_terms *terms, int64_t first_query, const nd_panel_product *scores)
{
    const nd_relative_positions *relative = terms->member->relative;
    if (relative->keys)
        nd_panel_current()->multiply(&(nd_panel_product){.rows = scores->rows,
                                                         .depth = scores->depth,
                                                         .end_column = terms->row_count,
                                                         .left = scores->left,
                                                         .left_stride = scores->left_stride,
                                                         .right = terms->keys,
                                                         .factors = scores->factors,
                                                         .out = terms->by_query,
                                                         .out_stride = terms->row_count});
    int64_t keys = all_keys(terms), first = scores->first_column, count = scores->end_column - first;
    for (int64_t i = 0; i < scores->rows; i++) {
        float *restrict out = scores->out + i * scores->out_stride;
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
