/* Reductions. Each is a fold: it has an `empty` State, makes a State `of` an element, can
 * `join` two, and gives the bits of a `result`. Where there are too few lines to fill the device, they are
 * cut into parts, whose States a second launch joins. */
#include "gpu/lines.cuh"

namespace gpu
{
namespace
{
constexpr int BLOCKS_PER_MULTIPROCESSOR = 4, MIN_PER_LANE_OF_PART = 32;

struct Task {
    Lines lines;
    int64_t parts;  /* of each line */
    bool is_second; /* it joins the States of the parts */
    char *states;   /* [lines, parts], if there is more than one */
};

struct Element {
    const char *x, *y;
    int64_t position;
};

/* In double, whatever the type. */
struct FloatTotal {
    using State = double;
    Type type;
    int op;
    bool is_pair;

    __device__ bool multiplies() const
    {
        return !is_pair && op == ND_REDUCE_PROD;
    }

    __device__ State empty() const
    {
        return multiplies();
    }

    __device__ State of(Element element) const
    {
        double x = type.load_double(element.x);
        if (is_pair)
            return op == ND_PAIR_DOT ? x * type.load_double(element.y)
                                     : fabs(x - type.load_double(element.y));
        return op == ND_REDUCE_L2 || op == ND_REDUCE_SUM_SQUARE ? x * x : op == ND_REDUCE_L1 ? fabs(x) : x;
    }

    __device__ State join(State a, State b) const
    {
        return multiplies() ? a * b : a + b;
    }

    __device__ uint64_t result(State total, int64_t length) const
    {
        if (!is_pair && op == ND_REDUCE_MEAN)
            total /= (double)length;
        else if (!is_pair && (op == ND_REDUCE_L2 || op == ND_REDUCE_LOG_SUM))
            total = op == ND_REDUCE_L2 ? sqrt(total) : log(total);
        return type.from_double(total);
    }
};

struct IntegerTotal {
    using State = uint64_t;
    Type type;
    int op;

    __device__ State empty() const
    {
        return op == ND_REDUCE_PROD;
    }

    __device__ State of(Element element) const
    {
        uint64_t x = type.load_integer(element.x);
        return op == ND_REDUCE_SUM_SQUARE                               ? x * x
               : op == ND_REDUCE_L1 && type.is_signed && (int64_t)x < 0 ? -x
                                                                        : x;
    }

    __device__ State join(State a, State b) const
    {
        return op == ND_REDUCE_PROD ? a * b : a + b;
    }

    __device__ uint64_t result(State total, int64_t length) const
    {
        if (op != ND_REDUCE_MEAN || length == 0)
            return total;
        return type.is_signed ? (uint64_t)((int64_t)total / length) : total / (uint64_t)length;
    }
};

struct Cosine {
    struct State {
        double xy, xx, yy;
    };
    Type type;

    __device__ State empty() const
    {
        return {};
    }

    __device__ State of(Element element) const
    {
        double x = type.load_double(element.x), y = type.load_double(element.y);
        return {x * y, x * x, y * y};
    }

    __device__ State join(State a, State b) const
    {
        return {a.xy + b.xy, a.xx + b.xx, a.yy + b.yy};
    }

    __device__ uint64_t result(State total, int64_t) const
    {
        return type.from_double(total.xy / sqrt(total.xx) / sqrt(total.yy));
    }
};

/* Welford's update, for groups of any size. */
struct Deviation {
    struct State {
        double count, mean, squares;
    };
    Type type;
    bool is_corrected;

    __device__ State empty() const
    {
        return {};
    }

    __device__ State of(Element element) const
    {
        double x = type.load_double(element.x);
        return {1, x, isfinite(x) ? 0.0 : NAN};
    }

    __device__ State join(State a, State b) const
    {
        if (a.count == 0 || b.count == 0)
            return a.count == 0 ? b : a;
        double count = a.count + b.count, gap = b.mean - a.mean, shift = gap * (b.count / count);
        return {count, a.mean + shift, a.squares + b.squares + gap * shift * a.count};
    }

    __device__ uint64_t result(State total, int64_t length) const
    {
        return type.from_double(sqrt(total.squares / (double)(length - (is_corrected && length > 0))));
    }
};

struct LogSumExp {
    struct State {
        double maximum, sum; /* of exp(x - maximum) */
    };
    Type type;

    __device__ State empty() const
    {
        return {-INFINITY, 0};
    }

    __device__ State of(Element element) const
    {
        return {type.load_double(element.x), 1};
    }

    /* A NaN makes the gap NaN, and so the sum. Equal infinities must not. */
    __device__ State join(State a, State b) const
    {
        State high = a.maximum > b.maximum ? a : b, low = a.maximum > b.maximum ? b : a;
        double gap = low.maximum == high.maximum ? 0 : low.maximum - high.maximum;
        return {high.maximum, high.sum + low.sum * exp(gap)};
    }

    __device__ uint64_t result(State total, int64_t) const
    {
        return type.from_double(log(total.sum) + total.maximum);
    }
};

/* The maximum or minimum, or its position. */
struct Extreme {
    struct State {
        uint64_t rank; /* higher is better */
        uint64_t bits;
        int64_t position; /* -1 for no element */
    };
    Type type;
    bool seeks_max, takes_last, gives_position;

    __device__ State empty() const
    {
        return {0, 0, -1};
    }

    __device__ State of(Element element) const
    {
        constexpr uint64_t SIGN = 1ULL << 63;
        uint64_t bits = load_bits(element.x, type.size),
                 rank = type.widen(bits) ^ (type.is_signed ? SIGN : 0);
        if (type.is_float) {
            double x = type.to_double(bits);
            if (isnan(x))
                return {UINT64_MAX, bits, element.position};
            uint64_t magnitude = same_bits<uint64_t>(x) & ~SIGN;
            rank = x < 0 ? SIGN - magnitude : SIGN + magnitude;
        }
        return {seeks_max ? rank : ~rank, bits, element.position};
    }

    __device__ State join(State a, State b) const
    {
        if (a.position < 0 || b.position < 0)
            return a.position < 0 ? b : a;
        return (a.rank == b.rank ? (a.position > b.position) == takes_last : a.rank > b.rank) ? a : b;
    }

    __device__ uint64_t result(State best, int64_t length) const
    {
        if (length > 0)
            return gives_position ? (uint64_t)best.position : best.bits;
        if (type.is_float)
            return type.from_double(seeks_max ? -INFINITY : INFINITY);
        uint64_t lowest = type.is_signed ? 1ULL << (8 * type.size - 1) : 0;
        return seeks_max ? lowest : type.dtype == ND_BOOL ? 1 : ~lowest;
    }
};

template <class Fold> using Slots = typename Fold::State[THREADS];

template <class Fold>
__global__ void __launch_bounds__(THREADS)
    reduce(const __grid_constant__ Tasks<Task> tasks, const Fold fold, const int result_size)
{
    using State = typename Fold::State;
    int64_t block;
    const Task &task = tasks.find(block);
    int64_t parts = task.is_second ? 1 : task.parts, part = block % parts;
    Lane lane(task.lines, block / parts);
    State *states = task.states && lane.has_line
                        ? reinterpret_cast<State *>(task.states) + lane.line * task.parts
                        : nullptr;
    State state = fold.empty();
    if (task.is_second)
        for (int64_t i = lane.index; states && i < task.parts; i += lane.count)
            state = fold.join(state, load(states + i));
    else
        for (int64_t i = part * lane.count + lane.index; i < lane.length; i += parts * lane.count) {
            Walk<3>::Offsets at = task.lines.along.at(i);
            state = fold.join(state, fold.of({lane.starts[1] + at.of[1], lane.starts[2] + at.of[2], i}));
        }
    state = lane.join(state, shared<Slots<Fold>>(), [&](State a, State b) { return fold.join(a, b); });
    if (!lane.has_line || lane.index != 0)
        return;
    if (parts > 1)
        store(states + part, state);
    else
        store_bits(lane.starts[0], result_size, fold.result(state, lane.length));
}

int64_t parts_for(const Stream &stream, const Lines &lines, size_t job_count)
{
    int64_t wanted =
        stream.multiprocessors * BLOCKS_PER_MULTIPROCESSOR / (lines.blocks() * (int64_t)job_count);
    return BD_MAX(1, BD_MIN(wanted, lines.along.count / (lines.lanes * MIN_PER_LANE_OF_PART)));
}

template <class Fold>
bd_status run_fold(Stream &stream, const char *name, Jobs jobs, Fold fold, bd_error *err)
{
    std::vector<Task> tasks;
    int64_t state_count = 0;
    for (const nd_job *job : jobs) {
        Lines lines(*job);
        tasks.push_back({lines, parts_for(stream, lines, jobs.count)});
        state_count += tasks.back().parts > 1 ? lines.starts.count * tasks.back().parts : 0;
    }
    Memory<typename Fold::State> states;
    if (state_count > 0)
        BD_TRY(states.allocate(stream, state_count, err));
    TaskList<Task> first, second;
    typename Fold::State *next = states.data();
    for (Task &task : tasks) {
        task.states = task.parts > 1 ? reinterpret_cast<char *>(next) : nullptr;
        first.add(task, task.lines.blocks() * task.parts);
        if (!task.states)
            continue;
        next += task.lines.starts.count * task.parts;
        task.is_second = true;
        second.add(task, task.lines.blocks());
    }
    int result_size = (int)nd_dtype_size(jobs.first().operands[0].dtype);
    for (const TaskList<Task> *list : {&first, &second})
        if (!list->is_empty())
            BD_TRY(list->template launch<Slots<Fold>>(stream, name, reduce<Fold>, err, fold, result_size));
    return BD_OK;
}
} // namespace

bd_status run_reduce(Stream &stream, Jobs jobs, bd_error *err)
{
    const nd_job &job = jobs.first();
    Type type(job.operands[1].dtype);
    int op = job.op;
    auto run = [&](const char *name, auto fold) { return run_fold(stream, name, jobs, fold, err); };
    if (job.kind == ND_JOB_PAIR)
        return op == ND_COSINE ? run("cosine", Cosine{type}) : run("total", FloatTotal{type, op, true});
    if (job.kind == ND_JOB_ARG_REDUCE)
        return run("extreme", Extreme{type, op == ND_ARGMAX || op == ND_ARGMAX_LAST,
                                      op == ND_ARGMAX_LAST || op == ND_ARGMIN_LAST, true});
    if (op == ND_REDUCE_MAX || op == ND_REDUCE_MIN)
        return run("extreme", Extreme{type, op == ND_REDUCE_MAX, false, false});
    if (op == ND_REDUCE_STD || op == ND_REDUCE_STD_POPULATION)
        return run("deviation", Deviation{type, op == ND_REDUCE_STD});
    if (op == ND_REDUCE_LOG_SUM_EXP)
        return run("log_sum_exp", LogSumExp{type});
    if (type.is_float || op == ND_REDUCE_L2 || op == ND_REDUCE_LOG_SUM)
        return run("total", FloatTotal{type, op, false});
    return run("integer_total", IntegerTotal{type, op});
}
} // namespace gpu
