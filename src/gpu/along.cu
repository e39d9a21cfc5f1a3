/* Softmax and running sums. A thread writes only the elements that it read itself, so both
 * work in place. */
#include "gpu/lines.cuh"

namespace gpu
{
namespace
{
/* The elements at the maximum are counted apart, for the digits of a logarithm near 0. */
struct Terms {
    double others, ties;
};

template <class T> struct SoftmaxSlots {
    Terms terms[THREADS];
    T maxima[THREADS];
};

template <class T>
__global__ void __launch_bounds__(THREADS) softmax(const __grid_constant__ Tasks<Lines> tasks, const int op)
{
    int64_t block;
    const Lines &lines = tasks.find(block);
    Lane lane(lines, block);
    SoftmaxSlots<T> &slots = shared<SoftmaxSlots<T>>();
    const int64_t out_step = lines.along.axes[0].steps[0], step = lines.along.axes[0].steps[1];
    auto input = [&](int64_t i) { return load(reinterpret_cast<const T *>(lane.starts[1] + i * step)); };

    T maximum = -INFINITY; /* a NaN is missed here, but it reaches the sum */
    for (int64_t i = lane.index; i < lane.length; i += lane.count)
        maximum = fmax(maximum, input(i));
    maximum = lane.join(maximum, slots.maxima, [](T a, T b) { return fmax(a, b); });

    Terms terms = {};
    for (int64_t i = lane.index; i < lane.length; i += lane.count) {
        T offset = input(i) - maximum;
        terms.others += offset == 0 ? 0 : exp(offset);
        terms.ties += offset == 0;
    }
    terms = lane.join(terms, slots.terms, [](Terms a, Terms b) {
        return Terms{a.others + b.others, a.ties + b.ties};
    });

    T sum = (T)(terms.others + terms.ties);
    T log_sum = op == ND_LOG_SOFTMAX ? log1p((T)(terms.others + (terms.ties - 1))) : 0;
    for (int64_t i = lane.index; i < lane.length; i += lane.count) {
        T offset = input(i) - maximum, s = exp(offset) / sum;
        store(reinterpret_cast<T *>(lane.starts[0] + i * out_step), op == ND_LOG_SOFTMAX ? offset - log_sum
                                                                    : op == ND_SOFTMAX   ? s
                                                                                         : s * (1 - s));
    }
}

/* Each lane has one stretch of its line. It sums that, adds the sums of the lanes before, and runs again. */
template <class T>
__global__ void __launch_bounds__(THREADS)
    cumsum(const __grid_constant__ Tasks<Lines> tasks, const Type type, const int flags)
{
    constexpr bool is_float = std::is_same_v<T, double>;
    int64_t block;
    const Lines &lines = tasks.find(block);
    Lane lane(lines, block);
    const int64_t out_step = lines.along.axes[0].steps[0], step = lines.along.axes[0].steps[1];
    int64_t stretch = (lane.length + lane.count - 1) / lane.count;
    int64_t begin = lane.index * stretch, end = BD_MIN(begin + stretch, lane.length);
    auto place = [&](int64_t i) { return flags & ND_CUMSUM_REVERSE ? lane.length - 1 - i : i; };
    auto input = [&](int64_t i) {
        const char *address = lane.starts[1] + place(i) * step;
        return is_float ? (T)type.load_double(address) : (T)type.load_integer(address);
    };

    T sum = 0, *sums = shared<T[THREADS]>();
    for (int64_t i = begin; i < end; i++)
        sum += input(i);
    sums[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (int back = lane.index; back > 0; back--)
        sum += sums[threadIdx.x - back * lane.distance];
    for (int64_t i = begin; i < end; i++) {
        T before = sum;
        sum += input(i);
        T result = flags & ND_CUMSUM_EXCLUSIVE ? before : sum;
        store_bits(lane.starts[0] + place(i) * out_step, type.size,
                   is_float ? type.from_double((double)result) : (uint64_t)result);
    }
}

TaskList<Lines> lines_of(Jobs jobs)
{
    TaskList<Lines> list;
    for (const nd_job *job : jobs) {
        Lines lines(*job);
        list.add(lines, lines.blocks());
    }
    return list;
}
} // namespace

bd_status run_softmax(Stream &stream, Jobs jobs, bd_error *err)
{
    int op = jobs.first().op;
    if (jobs.first().operands[0].dtype == ND_F32)
        return lines_of(jobs).launch<SoftmaxSlots<float>>(stream, "softmax", softmax<float>, err, op);
    return lines_of(jobs).launch<SoftmaxSlots<double>>(stream, "softmax", softmax<double>, err, op);
}

bd_status run_cumsum(Stream &stream, Jobs jobs, bd_error *err)
{
    Type type(jobs.first().operands[0].dtype);
    return lines_of(jobs).launch<uint64_t[THREADS]>(
        stream, "cumsum", type.is_float ? cumsum<double> : cumsum<uint64_t>, err, type, jobs.first().op);
}
} // namespace gpu
