/* tests/gpu/emulation/blocks.cpp: runs a kernel, a block at a time.
 *
 * A thread runs until it must wait, and a warp until all its threads are at a barrier, so that a missing
 * barrier lets one run as far ahead as it can. The order of threads reverses from block to block, and that of
 * blocks from launch to launch. */
#include <cstdlib>
#include <cstring>
#include <gpu/access.cuh>

#include "emulation/fiber.h"
#include "emulation/machine.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation
{
namespace
{
constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t MAX_SHARED_BYTES = 48 << 10, MAX_PARAMETER_BYTES = 4096; /* without asking for more */

enum class State {
    NEW,
    READY,
    AT_EXCHANGE,
    AT_BARRIER,
    DONE,
};

struct Thread {
    State state;
    int line;
    unsigned lane_difference;
    uint64_t given, received;
    Fiber *fiber;
};

struct {
    const std::function<void()> *kernel;
    unsigned size;
    bool is_reversed;
    Thread threads[MAX_THREADS];
    unsigned turn; /* the running thread's place in the order */
    void *shared;
    size_t shared_bytes;
} block;

Fiber *idle_fibers[MAX_THREADS];
unsigned idle_count;

unsigned index_at(unsigned turn)
{
    return block.is_reversed ? block.size - 1 - turn : turn;
}

Thread &take_turn(unsigned turn)
{
    unsigned index = index_at(turn);
    block.turn = turn;
    if (blockDim.x == block.size)
        threadIdx = {index, 0, 0};
    else
        threadIdx = {index % blockDim.x, index / blockDim.x % blockDim.y, index / blockDim.x / blockDim.y};
    return block.threads[index];
}

/* A thread that ends without having waited hands its fiber to the next of its warp, with no switch. */
void run_threads()
{
    for (;;) {
        Thread &thread = block.threads[index_at(block.turn)];
        (*block.kernel)();
        thread.state = State::DONE;
        unsigned next = block.turn + 1;
        if (next % WARP != 0 && block.threads[index_at(next)].state == State::NEW) {
            take_turn(next).fiber = thread.fiber;
            continue;
        }
        idle_fibers[idle_count++] = thread.fiber;
        thread.fiber->suspend();
    }
}

Thread &wait_at(State state, int line)
{
    Thread &thread = block.threads[index_at(block.turn)];
    thread.state = state;
    thread.line = line;
    thread.fiber->suspend();
    return thread;
}

/* Returns whether they wait at `state`; if one does, all must, in one place. */
bool all_wait_at(State state, const Thread *threads, unsigned count, const char *what)
{
    const Thread *waiter = threads;
    while (waiter < threads + count && waiter->state != state)
        waiter++;
    if (waiter == threads + count)
        return false;
    for (unsigned i = 0; i < count; i++)
        if (threads[i].state != state || threads[i].line != waiter->line)
            fault("threads diverge at the %s of line %d", what, waiter->line);
    return true;
}

void run_warp(unsigned first_turn)
{
    Thread *lanes = &block.threads[index_at(first_turn) / WARP * WARP];
    for (;;) {
        for (unsigned turn = first_turn; turn < first_turn + WARP; turn = block.turn + 1) {
            Thread &thread = take_turn(turn);
            if (thread.state == State::NEW)
                thread.fiber = idle_count ? idle_fibers[--idle_count] : new Fiber(run_threads);
            thread.fiber->resume();
        }
        if (!all_wait_at(State::AT_EXCHANGE, lanes, WARP, "shuffle"))
            return;
        for (unsigned lane = 0; lane < WARP; lane++) {
            lanes[lane].received = lanes[lane ^ lanes[lane].lane_difference].given;
            lanes[lane].state = State::READY;
        }
    }
}

void run_block()
{
    block.is_reversed = !block.is_reversed;
    memset(block.shared, 0xff, block.shared_bytes);
    for (unsigned i = 0; i < block.size; i++)
        block.threads[i].state = State::NEW;
    do
        for (unsigned turn = 0; turn < block.size; turn += WARP)
            run_warp(turn);
    while (all_wait_at(State::AT_BARRIER, block.threads, block.size, "barrier"));
}

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &kernel)
{
    static bool is_reversed;
    is_reversed = !is_reversed;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    block.kernel = &kernel;
    block.size = blockDim.x * blockDim.y * blockDim.z;
    block.shared_bytes = config.dynamicSmemBytes;
    if (posix_memalign(&block.shared, 16, block.shared_bytes) != 0 || !block.shared)
        fault("there is no memory for a block");
    uint64_t count = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
    for (uint64_t turn = 0; turn < count; turn++) {
        uint64_t index = is_reversed ? count - 1 - turn : turn;
        blockIdx = dim3(index % gridDim.x, index / gridDim.x % gridDim.y, index / gridDim.x / gridDim.y);
        run_block();
    }
    free(block.shared);
}

bool fits(dim3 size, dim3 most)
{
    return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z;
}
} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, size_t parameter_bytes, std::function<void()> thread)
{
    auto held = enter();
    uint64_t size = (uint64_t)config.blockDim.x * config.blockDim.y * config.blockDim.z;
    if (!fits(config.gridDim, {INT32_MAX, 65535, 65535}) || !fits(config.blockDim, {1024, 1024, 64}) ||
        size > MAX_THREADS)
        return answer(cudaErrorInvalidConfiguration);
    if (config.dynamicSmemBytes > MAX_SHARED_BYTES || parameter_bytes > MAX_PARAMETER_BYTES)
        return answer(cudaErrorInvalidValue);
    if (settings.capability < 80)
        return answer(cudaErrorNoKernelImageForDevice);
    if (size % WARP != 0)
        fault("a block must be made of whole warps");
    counts.kernels++;
    return enqueue_launch(config.stream, [config, thread = std::move(thread)] { run_grid(config, thread); });
}

void wait_for_block(int line)
{
    wait_at(State::AT_BARRIER, line);
}

uint64_t exchange(unsigned mask, uint64_t value, unsigned lane_difference, int line)
{
    if (mask != ~0U || lane_difference >= WARP)
        fault("the shuffle of line %d must be among all the lanes of a warp", line);
    Thread &thread = block.threads[index_at(block.turn)];
    thread.given = value;
    thread.lane_difference = lane_difference;
    return wait_at(State::AT_EXCHANGE, line).received;
}

void *shared_memory(size_t bytes)
{
    if (bytes > block.shared_bytes)
        fault("a kernel uses %zu bytes of shared memory, but its launch asked for %zu", bytes,
              block.shared_bytes);
    return block.shared;
}
} // namespace emulation
