/* The three gathers. In each, a piece of the output comes from a place in x that is partly
 * given by its own coordinates and partly by a run of indices. */
#include "gpu/elements.cuh"
#include "gpu/launch.cuh"

namespace gpu
{
namespace
{
struct Level {
    int64_t extent, step; /* of the axis that one index of a run points along */
};

struct Task {
    Walk<2> pieces; /* in the output's order, through x and the indices, in bytes */
    int piece_size;
    char *out;
    const char *x, *indices;
    int first_axis, depth;
    Level levels[ND_MAX_RANK];
    int32_t site;
    nd_fault *fault;
};

__device__ void report(const Task &task, int level, int64_t index)
{
    if (atomicCAS(&task.fault->site, 0, task.site) != 0)
        return;
    store(&task.fault->axis, task.first_axis + level);
    store(&task.fault->index, index);
    store(&task.fault->extent, task.levels[level].extent);
}

__global__ void __launch_bounds__(THREADS)
    take(const __grid_constant__ Tasks<Task> tasks, const Type index_type)
{
    int64_t block;
    const Task &task = tasks.find(block);
    int64_t piece = block * THREADS + threadIdx.x;
    if (piece >= task.pieces.count)
        return;
    Walk<2>::Offsets at = task.pieces.at(piece);
    char *to = task.out + piece * task.piece_size;
    for (int level = 0; level < task.depth; level++) {
        int64_t index = (int64_t)index_type.load_integer(task.indices + at.of[1] + level * index_type.size);
        int64_t extent = task.levels[level].extent;
        if (index < -extent || index >= extent) {
            report(task, level, index);
            return move_piece(to, nullptr, task.piece_size);
        }
        at.of[0] += (index < 0 ? index + extent : index) * task.levels[level].step;
    }
    move_piece(to, task.x + at.of[0], task.piece_size);
}

/* The bytes under one index of the axes before `axis`. */
int64_t block_size(const nd_array &a, int axis)
{
    return nd_shape_span(&a.shape, axis, a.shape.rank) * (int64_t)nd_dtype_size(a.dtype);
}

Task task_of(const nd_job &job)
{
    const nd_array &x = job.operands[1], &indices = job.operands[2];
    const int axis = job.index.axis, last = indices.shape.rank - 1;
    const int depth = job.kind == ND_JOB_TAKE_AT ? (int)indices.shape.dims[last] : 1;
    Task task = {{},
                 16,
                 static_cast<char *>(job.operands[0].data),
                 static_cast<const char *>(x.data),
                 static_cast<const char *>(indices.data),
                 axis,
                 depth,
                 {},
                 job.index.site,
                 job.index.fault};
    for (int level = 0; level < depth; level++)
        task.levels[level] = {x.shape.dims[axis + level], block_size(x, axis + level + 1)};
    if (job.kind == ND_JOB_TAKE_ALONG) {
        task.piece_size = (int)nd_dtype_size(x.dtype);
        for (int i = last; i >= 0; i--)
            task.pieces.add(indices.shape.dims[i],
                            {i == axis ? 0 : block_size(x, i + 1), block_size(indices, i + 1)});
        return task;
    }
    int64_t picked_size = block_size(x, axis + depth),
            run_size = depth * (int64_t)nd_dtype_size(indices.dtype);
    int64_t runs = job.kind == ND_JOB_TAKE ? nd_count(&indices) : nd_shape_span(&indices.shape, axis, last);
    while (!are_multiples(task.piece_size, picked_size, task.out, task.x))
        task.piece_size /= 2;
    task.pieces.add(picked_size / task.piece_size, {task.piece_size, 0});
    task.pieces.add(runs, {0, run_size});
    task.pieces.add(nd_shape_span(&x.shape, 0, axis),
                    {block_size(x, axis), job.kind == ND_JOB_TAKE ? 0 : runs * run_size});
    return task;
}
} // namespace

bd_status run_take(Stream &stream, Jobs jobs, bd_error *err)
{
    TaskList<Task> list;
    for (const nd_job *job : jobs) {
        Task task = task_of(*job);
        list.add(task, grid_for(task.pieces.count).blocks);
    }
    return list.launch(stream, "take", take, err, Type(jobs.first().operands[2].dtype));
}
} // namespace gpu
