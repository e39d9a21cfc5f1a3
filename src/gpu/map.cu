/* The element-wise jobs. Threads follow the output through memory, and take up to 16 bytes
 * of it at a time where every operand lies suitably. */
#include <algorithm>

#include "gpu/elements.cuh"
#include "gpu/functions.cuh"
#include "gpu/launch.cuh"

namespace gpu
{
namespace
{
constexpr int OPERANDS = 4, ITEMS_PER_THREAD = 4;

struct Task {
    Walk<OPERANDS> walk; /* over items, in bytes */
    int width;           /* the elements in an item */
    char *data[OPERANDS];
    uint64_t numbers[OPERANDS];
};

struct Item {
    const Task &task;
    Walk<OPERANDS>::Offsets offsets;

    __device__ __forceinline__ char *address(int operand) const
    {
        return task.data[operand] + offsets.of[operand];
    }

    __device__ __forceinline__ uint64_t bits(int operand, int size) const
    {
        return task.data[operand] ? load_bits(address(operand), size) : task.numbers[operand];
    }

    __device__ __forceinline__ Floats<4> floats(int operand) const
    {
        if (task.width == 4 && task.walk.axes[0].steps[operand] != 0)
            return load_floats<4>(address(operand));
        float value = float_from_bits((uint32_t)bits(operand, sizeof(float)));
        return {{value, value, value, value}};
    }
};

/* What the jobs of a launch agree on. */
struct Operation {
    nd_job_kind kind;
    int op;
    double alpha, beta;
    Type in, out;
};

using Function = void(const Operation &operation, const Item &item);

__device__ __forceinline__ void copy(const Operation &operation, const Item &item)
{
    int size = operation.out.size * item.task.width;
    if (item.task.data[1])
        move_piece(item.address(0), item.address(1), size);
    else
        store_bits(item.address(0), size, item.task.numbers[1]);
}

__device__ __forceinline__ void choose(const Operation &operation, const Item &item)
{
    int size = operation.out.size;
    store_bits(item.address(0), size, (uint8_t)item.bits(1, 1) ? item.bits(2, size) : item.bits(3, size));
}

__device__ __forceinline__ void convert(const Operation &operation, const Item &item)
{
    const Type &in = operation.in, &out = operation.out;
    uint64_t bits = item.bits(1, in.size), integer = in.widen(bits);
    if (!in.is_float && out.dtype == ND_F32) /* by way of a double it would round twice */
        bits = same_bits<uint32_t>(in.is_signed ? (float)(int64_t)integer : (float)integer);
    else if (in.is_float || out.is_float || out.dtype == ND_BOOL)
        bits = out.from_double(in.to_double(bits));
    else
        bits = integer;
    store_bits(item.address(0), out.size, bits);
}

template <nd_job_kind kind>
__device__ __forceinline__ void on_float32(const Operation &operation, const Item &item)
{
    Floats<4> x = item.floats(1);
    Floats<4> y = kind == ND_JOB_UNARY ? x : item.floats(2), z = kind == ND_JOB_CLIP ? item.floats(3) : x;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (i > 0 && item.task.width == 1)
            return store_floats<1>(item.address(0), {{x.at[0]}});
        if (kind == ND_JOB_UNARY)
            x.at[i] = float_unary(operation.op, x.at[i], (float)operation.alpha, (float)operation.beta);
        else if (kind == ND_JOB_BINARY)
            x.at[i] = float_binary(operation.op, x.at[i], y.at[i]);
        else
            x.at[i] = scalar_clamp(x.at[i], y.at[i], z.at[i]);
    }
    store_floats(item.address(0), x);
}

__device__ __forceinline__ void on_doubles(const Operation &operation, const Item &item)
{
    auto input = [&](int operand) { return operation.in.to_double(item.bits(operand, operation.in.size)); };
    double x = input(1);
    if (operation.kind == ND_JOB_UNARY)
        x = double_unary(operation.op, x, operation.alpha, operation.beta);
    else if (operation.kind == ND_JOB_BINARY)
        x = double_binary(operation.op, x, input(2));
    else
        x = scalar_clamp(x, input(2), input(3));
    store_bits(item.address(0), operation.out.size, operation.out.from_double(x));
}

__device__ __forceinline__ void on_integers(const Operation &operation, const Item &item)
{
    auto input = [&](int operand) { return operation.in.widen(item.bits(operand, operation.in.size)); };
    bool is_signed = operation.in.is_signed;
    uint64_t x = input(1);
    if (operation.kind == ND_JOB_UNARY)
        x = integer_unary(operation.op, x, is_signed);
    else if (operation.kind == ND_JOB_BINARY)
        x = integer_binary(operation.op, x, input(2), is_signed);
    else
        x = integer_binary(ND_MIN, integer_binary(ND_MAX, x, input(2), is_signed), input(3), is_signed);
    store_bits(item.address(0), operation.out.size, x);
}

template <Function function>
__global__ void __launch_bounds__(THREADS)
    map(const __grid_constant__ Tasks<Task> tasks, const Operation operation)
{
    int64_t block;
    const Task &task = tasks.find(block);
    int64_t first = block * THREADS * ITEMS_PER_THREAD;
    int64_t end = BD_MIN(first + THREADS * ITEMS_PER_THREAD, task.walk.count);
#pragma unroll 1
    for (int64_t index = first + threadIdx.x; index < end; index += THREADS)
        function(operation, {task, task.walk.at(index)});
}

int operand_count(nd_job_kind kind)
{
    return kind == ND_JOB_CLIP || kind == ND_JOB_WHERE ? 4 : kind == ND_JOB_BINARY ? 3 : 2;
}

Task task_of(const nd_job &job)
{
    const nd_array &out = job.operands[0];
    int count = operand_count(job.kind), order[ND_MAX_RANK];
    for (int axis = 0; axis < out.shape.rank; axis++) {
        int *place = std::upper_bound(order, order + axis, axis, [&](int a, int b) {
            return labs(out.strides[a]) < labs(out.strides[b]);
        });
        std::copy_backward(place, order + axis, order + axis + 1);
        *place = axis;
    }
    Task task = {{}, 1};
    for (int i = 0; i < count; i++) {
        task.data[i] = static_cast<char *>(job.operands[i].data);
        task.numbers[i] = job.numbers[i];
    }
    for (int turn = 0; turn < out.shape.rank; turn++) {
        std::array<int64_t, OPERANDS> steps = {};
        for (int i = 0; i < count; i++)
            steps[i] = task.data[i] ? byte_step(job.operands[i], order[turn]) : 0;
        task.walk.add(out.shape.dims[order[turn]], steps);
    }
    return task;
}

/* Makes an item of `width` neighbours, if in each operand they are one aligned piece or, where that is
 * allowed, one repeated element. */
bool widen(Task &task, const Operation &operation, int width, bool may_repeat)
{
    Walk<OPERANDS>::Axis &inner = task.walk.axes[0];
    int size = operation.out.size;
    bool suits = inner.extent.value % width == 0;
    for (int i = 0; i < operand_count(operation.kind); i++) {
        if (may_repeat && inner.steps[i] == 0)
            continue;
        suits &= inner.steps[i] == size && are_multiples(size * width, task.data[i]);
        for (int axis = 1; axis < task.walk.rank; axis++)
            suits &= are_multiples(size * width, task.walk.axes[axis].steps[i]);
    }
    if (!suits)
        return false;
    task.width = width;
    task.walk.count /= width;
    inner.extent = Divisor(inner.extent.value / width);
    for (int64_t &step : inner.steps)
        step *= width;
    return true;
}
} // namespace

bd_status run_map(Stream &stream, Jobs jobs, bd_error *err)
{
    const nd_job &job = jobs.first();
    Operation operation = {
        job.kind, job.op, job.alpha, job.beta, Type(job.operands[1].dtype), Type(job.operands[0].dtype)};
    bool moves = job.kind == ND_JOB_CAST || job.kind == ND_JOB_WHERE;
    bool is_copy = job.kind == ND_JOB_CAST && operation.in.dtype == operation.out.dtype;
    bool is_float32 = !moves && operation.in.dtype == ND_F32 && has_float32_form(job.kind, job.op);
    TaskList<Task> list;
    for (const nd_job *member : jobs) {
        Task task = task_of(*member);
        for (int width = 16 / operation.out.size;
             is_copy && width > 1 && !widen(task, operation, width, false);)
            width /= 2;
        if (is_float32)
            widen(task, operation, 4, true);
        list.add(task, bd_ceil_div(task.walk.count, THREADS * ITEMS_PER_THREAD));
    }
    auto run = [&](const char *name, auto kernel) {
        return list.launch(stream, name, kernel, err, operation);
    };
    if (job.kind == ND_JOB_WHERE)
        return run("where", map<choose>);
    if (job.kind == ND_JOB_CAST)
        return is_copy ? run("copy", map<copy>) : run("cast", map<convert>);
    if (!is_float32)
        return operation.in.is_float ? run("map_doubles", map<on_doubles>)
                                     : run("map_integers", map<on_integers>);
    if (job.kind == ND_JOB_UNARY)
        return run("unary", map<on_float32<ND_JOB_UNARY>>);
    if (job.kind == ND_JOB_BINARY)
        return run("binary", map<on_float32<ND_JOB_BINARY>>);
    return run("clip", map<on_float32<ND_JOB_CLIP>>);
}
} // namespace gpu
