/* Attention for members of any lengths in one launch, with no matrix of scores.
 *
 * A block has 64 queries of one head, and takes its keys 32 at a time. Each query keeps the largest score so
 * far, and rescales its sums when that grows. A thread has 4 queries, and for each 4 keys of a round and an
 * eighth of the values. Heads deeper than WIDTH take more than one pass over q and k, and more blocks for v.
 * A block takes only the keys that one of its queries sees.
 */
#include "core/nn/attention/attention.h"
#include "gpu/elements.cuh"
#include "gpu/launch.cuh"

namespace gpu
{
namespace
{
constexpr int BLOCK_THREADS = 128, QUERIES = 64, KEYS = 32;
constexpr int TEAM = 8; /* the threads that share their queries */
constexpr int OWN = 4;  /* a thread's queries, and its keys */
constexpr int WARP_QUERIES = WARP / TEAM * OWN;

/* A matrix for each example and head. Steps count elements. */
template <class T> struct View {
    T *data;
    int64_t example_step, head_step, row_step, column_step;
    int64_t sharers; /* the heads of q that use one of these */
    bool has_quads;  /* each row is made of aligned quads */

    View(const nd_array &a, int64_t heads)
        : data(static_cast<T *>(a.data)), example_step(step(a, 0)), head_step(step(a, 1)),
          row_step(step(a, 2)), column_step(step(a, 3)), sharers(a.data ? heads / a.shape.dims[1] : 1),
          has_quads(column_step == 1 &&
                    are_multiples(4, a.shape.dims[3], example_step, head_step, row_step) &&
                    are_multiples(16, data))
    {
    }

    static int64_t step(const nd_array &a, int axis)
    {
        return a.shape.dims[axis] > 1 ? a.strides[axis] : 0;
    }

    __device__ __forceinline__ T *matrix(int64_t example, int64_t head) const
    {
        return data + example * example_step + (sharers == 1 ? head : head / sharers) * head_step;
    }
};

struct Task {
    View<float> out, q, k, v, masks[ND_ATTENTION_MASKS];
    View<uint8_t> hidden;
    const int64_t *key_counts;
    nd_key_window window;
    float softcap;
    bool averages_masked_rows;
    int64_t queries, keys, depth, value_depth;
    Divisor query_blocks, value_blocks, heads;
};

__device__ __forceinline__ int64_t clamped(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

/* IS_PLAIN marks the code for launches whose tasks have no window, key counts, softcap or second mask, and do
 * not average. It needs fewer registers. */

/* Where a block stands among the scores of its task. Its query i sees those of the example's `keys` that are
 * from i + first to i + last. */
template <bool IS_PLAIN> struct Place {
    int64_t example, head, query;
    int64_t keys, first, last;

    __device__ __forceinline__ Place(const Task &task, int64_t example, int64_t head, int64_t query)
        : example(example), head(head), query(query), keys(task.keys), first(-ND_FAR_KEY), last(ND_FAR_KEY)
    {
        int64_t offset = 0;
        if (!IS_PLAIN && task.key_counts) {
            offset = clamped(load(task.key_counts + example), -ND_FAR_OFFSET, ND_FAR_OFFSET);
            keys = clamped(offset, 0, keys);
        }
        if (!IS_PLAIN && task.window.is_set) {
            first = query + offset + task.window.first;
            last = query + offset + task.window.last;
        }
    }

    __device__ __forceinline__ int64_t begin(int64_t row) const
    {
        return IS_PLAIN ? 0 : clamped(row + first, 0, keys);
    }

    __device__ __forceinline__ int64_t end(int64_t row) const
    {
        return IS_PLAIN ? keys : clamped(row + last + 1, 0, keys);
    }
};

/* The keys that a block takes at once. Its query i sees their key j if j - i is from `first` to `last`. */
template <bool IS_PLAIN> struct Round {
    int64_t start;
    int keys, first, last;

    __device__ __forceinline__ Round(const Place<IS_PLAIN> &at, int64_t start, int64_t end)
        : start(start), keys((int)clamped(end - start, 0, KEYS)),
          first((int)clamped(at.first - start, -QUERIES, KEYS)),
          last((int)clamped(at.last - start, -QUERIES, KEYS))
    {
    }

    __device__ __forceinline__ bool sees(int row, int key) const
    {
        return IS_PLAIN || (key - row >= first && key - row <= last);
    }

    __device__ __forceinline__ bool hides_some() const
    {
        return !sees(QUERIES - 1, 0) || !sees(0, KEYS - 1);
    }
};

/* Whether the masks add -infinity for every key that a query of the block sees. */
template <bool IS_PLAIN>
__device__ __forceinline__ bool is_masked_out(const Task &task, const Place<IS_PLAIN> &at, int row)
{
#pragma unroll 1
    for (int64_t key = at.begin(row); key < at.end(row); key++) {
        float term = 0;
        for (const View<float> &mask : task.masks)
            if (mask.data)
                term += load(mask.matrix(at.example, at.head) + (at.query + row) * mask.row_step +
                             key * mask.column_step);
        if (term != -INFINITY)
            return false;
    }
    return true;
}

/* What the jobs of a launch agree on. */
struct Options {
    float scale, fill;
    nd_zeroed_rows zeroed;
};

/* The spare quad of each row puts neighbouring rows in different banks. */
template <int WIDTH> struct Tiles {
    Floats<4> q[QUERIES][WIDTH / 4 + 1], k[KEYS][WIDTH / 4 + 1], v[KEYS][WIDTH / 4 + 1];
    Floats<4> weights[QUERIES][KEYS / 4 + 2];
};

/* A thread's part of a tile, on its way from `corner`. Past the matrix's last row and column it is zeros. */
template <int ROWS, int WIDTH> struct Fetch {
    static constexpr int QUADS = WIDTH / 4, ROWS_AT_ONCE = BLOCK_THREADS / QUADS, TURNS = ROWS / ROWS_AT_ONCE;

    const int first_row = (int)threadIdx.x / QUADS, quad = (int)threadIdx.x % QUADS;
    Floats<4> values[TURNS] = {};

    __device__ __forceinline__ Fetch(const View<float> &view, const float *corner, int64_t rows,
                                     int64_t columns)
    {
        const int64_t row_step = view.row_step, column_step = view.column_step;
        const float *from = corner + first_row * row_step + quad * 4 * column_step;
        if (view.has_quads) {
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++)
                if (first_row + turn * ROWS_AT_ONCE < rows && quad * 4 < columns)
                    values[turn] = load_floats<4>(from + turn * ROWS_AT_ONCE * row_step);
            return;
        }
#pragma unroll
        for (int i = 0; i < TURNS * 4; i++)
            if (first_row + i / 4 * ROWS_AT_ONCE < rows && quad * 4 + i % 4 < columns)
                values[i / 4].at[i % 4] = load(from + i / 4 * ROWS_AT_ONCE * row_step + i % 4 * column_step);
    }

    __device__ __forceinline__ void deliver(Floats<4> (&tile)[ROWS][QUADS + 1]) const
    {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            tile[first_row + turn * ROWS_AT_ONCE][quad] = values[turn];
    }
};

/* One thread's part. */
template <int WIDTH, bool IS_PLAIN> struct Queries {
    static constexpr int VALUE_QUADS = WIDTH / 4 / TEAM;

    float scores[OWN][OWN];
    float maxima[OWN] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    float totals[OWN] = {}; /* of this thread's keys alone */
    Floats<4> sums[OWN][VALUE_QUADS] = {};

    /* Within the block's. */
    static __device__ __forceinline__ int query(int i)
    {
        return (int)threadIdx.x / WARP * WARP_QUERIES + (int)threadIdx.x % WARP / TEAM + i * (WARP / TEAM);
    }

    /* Within the round's keys, or the quads of a value. */
    static __device__ __forceinline__ int share(int i)
    {
        return (int)threadIdx.x % TEAM + i * TEAM;
    }

    __device__ __forceinline__ void add_scores(const Tiles<WIDTH> &tiles, bool is_first)
    {
        for (int n = 0; is_first && n < OWN * OWN; n++)
            scores[n / OWN][n % OWN] = 0;
#pragma unroll 4
        for (int quad = 0; quad < WIDTH / 4; quad++) {
            Floats<4> q[OWN], k[OWN];
#pragma unroll
            for (int i = 0; i < OWN; i++) {
                q[i] = tiles.q[query(i)][quad];
                k[i] = tiles.k[share(i)][quad];
            }
#pragma unroll
            for (int n = 0; n < 4 * OWN * OWN; n++)
                scores[n / OWN % OWN][n % OWN] +=
                    q[n / OWN % OWN].at[n / (OWN * OWN)] * k[n % OWN].at[n / (OWN * OWN)];
        }
    }

    /* Calls visit(a score, its element of `view`) for each that exists, unless the view is absent. */
    template <class T, class Visit>
    __device__ __forceinline__ void each_score(const Task &task, const View<T> &view,
                                               const Place<IS_PLAIN> &at, const Round<IS_PLAIN> &round,
                                               Visit visit)
    {
        if (!view.data)
            return;
        const int64_t row_step = view.row_step, key_step = view.column_step;
        const int64_t queries = task.queries - at.query;
        const T *corner = view.matrix(at.example, at.head) + at.query * row_step + round.start * key_step;
#pragma unroll
        for (int n = 0; n < OWN * OWN; n++) {
            int row = query(n / OWN), key = share(n % OWN);
            if (row < queries && key < round.keys)
                visit(scores[n / OWN][n % OWN], load(corner + row * row_step + key * key_step));
        }
    }

    __device__ __forceinline__ void scale_and_mask(const Task &task, const Place<IS_PLAIN> &at,
                                                   const Round<IS_PLAIN> &round, const Options &options)
    {
        const float softcap = task.softcap;
#pragma unroll
        for (int n = 0; n < OWN * OWN; n++)
            scores[n / OWN][n % OWN] *= options.scale;
        if (!IS_PLAIN && softcap > 0) {
#pragma unroll
            for (int n = 0; n < OWN * OWN; n++)
                scores[n / OWN][n % OWN] = softcap * tanhf(scores[n / OWN][n % OWN] / softcap);
        }
#pragma unroll 1
        for (int i = 0; i < (IS_PLAIN ? 1 : ND_ATTENTION_MASKS); i++)
            each_score(task, task.masks[i], at, round, [](float &score, float term) { score += term; });
        each_score(task, task.hidden, at, round,
                   [&](float &score, uint8_t is_hidden) { score = is_hidden ? options.fill : score; });
        if (round.keys == KEYS && !round.hides_some())
            return;
#pragma unroll
        for (int n = 0; n < OWN * OWN; n++)
            if (share(n % OWN) >= round.keys || !round.sees(query(n / OWN), share(n % OWN)))
                scores[n / OWN][n % OWN] = -INFINITY;
    }

    /* A NaN is missed by the maximum, but it reaches the total. */
    __device__ __forceinline__ void weigh(Tiles<WIDTH> &tiles)
    {
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            float maximum = fmaxf(fmaxf(scores[i][0], scores[i][1]), fmaxf(scores[i][2], scores[i][3]));
            maximum =
                across_lanes<TEAM>(fmaxf(maximum, maxima[i]), [](float a, float b) { return fmaxf(a, b); });
            float shift = maximum == -INFINITY ? 0 : maximum; /* while every key is masked */
            float rescale = expf(maxima[i] - shift);
            maxima[i] = maximum;
            totals[i] *= rescale;
#pragma unroll
            for (int n = 0; n < 4 * VALUE_QUADS; n++)
                sums[i][n / 4].at[n % 4] *= rescale;
#pragma unroll
            for (int j = 0; j < OWN; j++) {
                float weight = expf(scores[i][j] - shift);
                totals[i] += weight;
                tiles.weights[query(i)][share(j) / 4].at[share(j) % 4] = weight;
            }
        }
        __syncwarp();
    }

    /* A weight of 0 would not hide a value that is NaN or infinite, so at a window's edge those are skipped.
     */
    template <bool IS_EDGE>
    __device__ __forceinline__ void add_values(const Tiles<WIDTH> &tiles, const Round<IS_PLAIN> &round)
    {
        int quads = (round.keys + 3) / 4;
#pragma unroll 2
        for (int quad = 0; quad < quads; quad++) {
            Floats<4> weights[OWN];
#pragma unroll
            for (int i = 0; i < OWN; i++)
                weights[i] = tiles.weights[query(i)][quad];
#pragma unroll
            for (int n = 0; n < 4 * VALUE_QUADS; n++) {
                int key = n / VALUE_QUADS, part = n % VALUE_QUADS;
                Floats<4> v = tiles.v[quad * 4 + key][share(part)];
#pragma unroll
                for (int m = 0; m < 4 * OWN; m++)
                    if (!IS_EDGE || round.sees(query(m / 4), quad * 4 + key))
                        sums[m / 4][part].at[m % 4] += weights[m / 4].at[key] * v.at[m % 4];
            }
        }
    }

    /* Gives the mean of all the values to each query with no score above `fill`. `v` is at the block's first
     * column. */
    __device__ __forceinline__ void average_masked_rows(const View<float> &view, const float *v, int64_t keys,
                                                        int64_t columns, float fill)
    {
        auto is_closed = [&](int i) { return maxima[i] <= fill && totals[i] >= 0; };
        if (!is_closed(0) && !is_closed(1) && !is_closed(2) && !is_closed(3))
            return;
        float all[4 * VALUE_QUADS] = {};
#pragma unroll 2
        for (int64_t key = 0; key < keys; key++) {
#pragma unroll
            for (int n = 0; n < 4 * VALUE_QUADS; n++) {
                int column = share(n / 4) * 4 + n % 4;
                if (column < columns)
                    all[n] += load(v + key * view.row_step + column * view.column_step);
            }
        }
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (!is_closed(i))
                continue;
            totals[i] = (float)keys;
#pragma unroll
            for (int n = 0; n < 4 * VALUE_QUADS; n++)
                sums[i][n / 4].at[n % 4] = all[n];
        }
    }

    __device__ __forceinline__ void finish(const Task &task, const Place<IS_PLAIN> &at, int64_t first_value,
                                           const Options &options)
    {
        const View<float> &view = task.out;
        const int64_t queries = task.queries - at.query, columns = task.value_depth - first_value;
        float *corner =
            view.matrix(at.example, at.head) + at.query * view.row_step + first_value * view.column_step;
#pragma unroll
        for (int i = 0; i < OWN; i++)
            totals[i] = sum_of_lanes<TEAM>(totals[i]);
        if (!IS_PLAIN && task.averages_masked_rows)
            average_masked_rows(task.v, task.v.matrix(at.example, at.head) + first_value * task.v.column_step,
                                at.keys, columns, options.fill);
        const nd_zeroed_rows zeroed = options.zeroed;
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (query(i) >= queries)
                continue;
            float total = totals[i], factor = 1 / total;
            bool is_zero =
                !(total > 0) &&
                (zeroed == ND_ZERO_NAN_ROWS || at.begin(query(i)) == at.end(query(i)) ||
                 (zeroed == ND_ZERO_MASKED_ROWS && (total == 0 || is_masked_out(task, at, query(i)))));
#pragma unroll
            for (int part = 0; part < VALUE_QUADS; part++) {
                int column = share(part) * 4;
                if (column >= columns)
                    continue;
                Floats<4> results = sums[i][part];
                float *to = corner + query(i) * view.row_step + column * view.column_step;
                for (float &result : results.at)
                    result = is_zero ? 0 : result * factor;
                if (view.has_quads)
                    store_floats(to, results);
                for (int j = 0; j < 4; j++)
                    if (!view.has_quads && column + j < columns)
                        store(to + j * view.column_step, results.at[j]);
            }
        }
    }
};

template <int WIDTH, bool IS_PLAIN>
__global__ void __launch_bounds__(BLOCK_THREADS, 3)
    attend(const __grid_constant__ Tasks<Task> tasks, const Options options)
{
    Tiles<WIDTH> &tiles = shared<Tiles<WIDTH>>();
    int64_t example;
    const Task &task = tasks.find(example);
    const int64_t first_query = task.query_blocks.split(example) * QUERIES;
    const int64_t first_value = task.value_blocks.split(example) * WIDTH, head = task.heads.split(example);
    const int64_t queries = task.queries - first_query;
    const float *q = task.q.matrix(example, head) + first_query * task.q.row_step;
    const float *k = task.k.matrix(example, head);
    const float *v = task.v.matrix(example, head) + first_value * task.v.column_step;
    /* A warp that has none only helps to fetch. */
    const bool has_queries = threadIdx.x / WARP * WARP_QUERIES < queries;
    const Place<IS_PLAIN> place(task, example, head, first_query);
    const int64_t begin = place.begin(0), end = place.end((queries < QUERIES ? queries : QUERIES) - 1);

    Queries<WIDTH, IS_PLAIN> own;
    for (int64_t key = begin; key < end; key += KEYS) {
        const int64_t keys = end - key;
        auto fetch_keys = [&](int64_t at) {
            return Fetch<KEYS, WIDTH>(task.k, k + key * task.k.row_step + at * task.k.column_step, keys,
                                      task.depth - at);
        };
        auto multiply = [&](int64_t at) {
            if (key == begin || task.depth > WIDTH)
                Fetch<QUERIES, WIDTH>(task.q, q + at * task.q.column_step, queries, task.depth - at)
                    .deliver(tiles.q);
            __syncthreads();
            if (has_queries)
                own.add_scores(tiles, at == 0);
        };
        Fetch<KEYS, WIDTH> values(task.v, v + key * task.v.row_step, keys, task.value_depth - first_value);
        Fetch<KEYS, WIDTH> first_keys = fetch_keys(0);
        __syncthreads();
        values.deliver(tiles.v);
        first_keys.deliver(tiles.k);
        multiply(0);
        for (int64_t at = WIDTH; at < task.depth; at += WIDTH) {
            __syncthreads();
            fetch_keys(at).deliver(tiles.k);
            multiply(at);
        }
        if (!has_queries)
            continue;
        const Round<IS_PLAIN> round(place, key, end);
        own.scale_and_mask(task, place, round, options);
        own.weigh(tiles);
        if (round.hides_some())
            own.template add_values<true>(tiles, round);
        else
            own.template add_values<false>(tiles, round);
    }
    if (has_queries)
        own.finish(task, place, first_value, options);
}

template <int WIDTH> bd_status run_with_width(Stream &stream, Jobs jobs, bd_error *err)
{
    TaskList<Task> list;
    bool is_plain = true;
    for (const nd_job *job : jobs) {
        const nd_array *operands = job->operands;
        const int64_t *out = operands[0].shape.dims, *k = operands[2].shape.dims, heads = out[1];
        auto view = [&](int i) { return View<float>(operands[i], heads); };
        Divisor query_blocks(bd_ceil_div(out[2], QUERIES)), value_blocks(bd_ceil_div(out[3], WIDTH));
        Task task = {view(0),
                     view(1),
                     view(2),
                     view(3),
                     {view(4), view(5)},
                     {operands[6], heads},
                     static_cast<const int64_t *>(operands[7].data),
                     job->attention.window,
                     job->attention.softcap,
                     job->attention.averages_masked_rows,
                     out[2],
                     k[2],
                     k[3],
                     out[3],
                     query_blocks,
                     value_blocks,
                     Divisor(heads)};
        is_plain &= !task.window.is_set && !task.key_counts && !(task.softcap > 0) && !task.masks[1].data &&
                    !task.averages_masked_rows;
        list.add(task, out[0] * heads * query_blocks.value * value_blocks.value);
    }
    const nd_job &job = jobs.first();
    Options options = {(float)job.alpha, (float)job.beta, (nd_zeroed_rows)job.op};
    return list.template launch<Tiles<WIDTH>, BLOCK_THREADS>(
        stream, "attention", is_plain ? attend<WIDTH, true> : attend<WIDTH, false>, err, options);
}
} // namespace

bd_status run_attention(Stream &stream, Jobs jobs, bd_error *err)
{
    for (const nd_job *job : jobs)
        if (job->operands[1].shape.dims[3] > 32 || job->operands[3].shape.dims[3] > 32)
            return run_with_width<64>(stream, jobs, err);
    return run_with_width<32>(stream, jobs, err);
}
} // namespace gpu
