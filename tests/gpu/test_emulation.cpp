/* That the emulation catches the mistakes that it is there for. */
#include <csignal>
#include <cstdlib>
#include <cublas_v2.h>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#include "emulation/control.h"
#include "gpu/access.cuh"
#include "gpu/walk.cuh"

extern "C" {
#include "support/check.h"
}

using namespace gpu;

namespace
{
#define OK(call) assert_int_equal((call), 0)

constexpr int COUNT = 64;
using Row = float[COUNT];

cudaStream_t stream;
cublasHandle_t blas;
float *row; /* on the device */

int set_up(void **)
{
    return cudaSetDevice(0) || cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
           cublasCreate(&blas) || cublasSetStream(blas, stream) ||
           cudaMalloc(reinterpret_cast<void **>(&row), sizeof(Row));
}

int tear_down(void **)
{
    return cudaFree(row) || cublasDestroy(blas) || cudaStreamDestroy(stream);
}

template <class Kernel>
cudaError_t launch(Kernel kernel, float *data = row, cudaLaunchConfig_t config = {1, COUNT})
{
    config.stream = stream;
    config.dynamicSmemBytes += sizeof(Row);
    return cudaLaunchKernelEx(&config, +kernel, data);
}

std::vector<float> read_row()
{
    std::vector<float> values(COUNT);
    OK(cudaMemcpyAsync(values.data(), row, sizeof(Row), cudaMemcpyDeviceToHost, stream));
    return values;
}

/* c [2, 2] = a [2, 3] b [3, 2], all within `row`. */
cublasStatus_t multiply(const float *a, int64_t leading_a)
{
    const float one = 1, zero = 0;
    return cublasGemmEx_64(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 3, &one, a, CUDA_R_32F, leading_a, row + 8,
                           CUDA_R_32F, 3, &zero, row + 16, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F,
                           CUBLAS_GEMM_DEFAULT);
}

void number(float *out)
{
    store(out + threadIdx.x, (float)threadIdx.x);
}

/* The mistake is made in a child process, which must die of it and print `complaint`. */
template <class Mistake> void assert_dies(const char *complaint, Mistake mistake)
{
    int ends[2], status = 0;
    OK(pipe(ends));
    pid_t child = fork();
    if (child == 0) {
        const rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        dup2(ends[1], STDERR_FILENO);
        mistake();
        cudaStreamSynchronize(stream);
        _exit(0);
    }
    close(ends[1]);
    std::string output;
    for (char byte; read(ends[0], &byte, 1) == 1;)
        output += byte;
    close(ends[0]);
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status == 0 || output.find(complaint) == std::string::npos)
        fail_msg("status %#x and \"%s\", not \"%s\"", status, output.c_str(), complaint);
}

template <class Kernel> void assert_kernel_dies(const char *complaint, Kernel kernel)
{
    assert_dies(complaint, [=] { launch(kernel); });
}

void barriers_and_shuffles_pass_values_between_threads(void **)
{
    OK(launch([](float *out) {
        shared<Row>()[threadIdx.x] = __shfl_xor_sync(~0U, (float)threadIdx.x, 5);
        __syncthreads();
        store(out + threadIdx.x, shared<Row>()[COUNT - 1 - threadIdx.x]);
    }));

    std::vector<float> values = read_row();
    for (int i = 0; i < COUNT; i++)
        assert_close(values[i], (COUNT - 1 - i) ^ 5, 0);
}

void a_missing_barrier_reads_poison_whichever_thread_should_have_waited(void **)
{
    OK(launch(
        [](float *out) {
            shared<Row>()[threadIdx.x] = 1;
            if (threadIdx.x % (COUNT - 1) == 0)
                store(out + 2 * blockIdx.x + threadIdx.x % 2, shared<Row>()[COUNT - 1 - threadIdx.x]);
        },
        row, {2, COUNT}));

    std::vector<float> values = read_row();
    assert_true(isnan(values[0] + values[2]) && isnan(values[1] + values[3]));
    assert_true(isnan(values[4])); /* as is device memory that nothing wrote */
}

void divergence_aborts(void **)
{
    assert_kernel_dies("diverge at the barrier", [](float *) {
        if (threadIdx.x < 32)
            __syncthreads();
    });
    assert_kernel_dies("diverge at the barrier", [](float *) {
        if (threadIdx.x % 2)
            return __syncthreads();
        __syncthreads();
    });
    assert_kernel_dies("diverge at the shuffle", [](float *) {
        if (threadIdx.x != 40)
            __shfl_xor_sync(~0U, 1, 1);
    });
}

void a_bad_access_aborts(void **)
{
    static Row on_host;
    assert_kernel_dies("out of bounds", [](float *x) { load(x + threadIdx.x + 1); });
    assert_kernel_dies("out of bounds", [](float *x) { store(x - 1, 0.0F); });
    assert_kernel_dies("misaligned", [](float *x) { load(reinterpret_cast<float4 *>(x + 2)); });
    assert_kernel_dies("shared memory", [](float *) { shared<Row[2]>(); });
    assert_dies("not device memory", [] { launch(number, on_host); });
    assert_dies("not device memory", [] { multiply(on_host, 2); });
    assert_dies("out of bounds", [] { multiply(row, COUNT); });
    assert_dies("freed", [] { cudaFree(row) || launch(number); });
    assert_dies("direction", [] { cudaMemcpyAsync(on_host, row, 4, cudaMemcpyHostToDevice, stream); });
#ifdef __SANITIZE_ADDRESS__
    assert_kernel_dies("heap-buffer-overflow", [](float *) { (+shared<Row>())[threadIdx.x + 1] = 0; });
#endif
}

void the_host_cannot_touch_device_memory(void **)
{
    assert_dies("", [] { *static_cast<volatile float *>(row) = 1; });
}

void devices_keep_their_memory_and_streams_apart(void **)
{
    emulation_set("devices=2");
    OK(cudaSetDevice(1));
    void *other = nullptr;
    OK(cudaMalloc(&other, sizeof(Row)));

    assert_int_equal(launch(number), cudaErrorInvalidResourceHandle);
    assert_dies("another device was current", [] { multiply(row, 2); });
    OK(cudaSetDevice(0));
    assert_dies("memory of device 1", [=] { launch(number, static_cast<float *>(other)); });
    OK(cudaFree(other));
}

void launches_have_the_limits_of_a_device(void **)
{
    struct Large {
        char bytes[5000];
    };
    cudaLaunchConfig_t config = {1, 32, 0, stream};
    assert_int_equal(launch(number, row, {0, 32}), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(number, row, {{1, 65536}, 32}), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(number, row, {1, {64, 32}}), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(number, row, {1, 32, 48 << 10}), cudaErrorInvalidValue);
    assert_int_equal(cudaLaunchKernelEx(
                         &config, +[](Large) {}, Large{}),
                     cudaErrorInvalidValue);
}

void copies_through_pinned_memory_happen_at_the_wait(void **)
{
    float *pinned = nullptr;
    OK(cudaHostAlloc(reinterpret_cast<void **>(&pinned), 2 * sizeof(float), cudaHostAllocPortable));
    pinned[0] = 1;
    OK(cudaMemcpyAsync(row, pinned, sizeof(float), cudaMemcpyHostToDevice, stream));
    OK(cudaMemcpyAsync(pinned + 1, row, sizeof(float), cudaMemcpyDeviceToHost, stream));

    pinned[0] = 2; /* too soon */
    assert_true(isnan(pinned[1]));
    OK(cudaStreamSynchronize(stream));

    assert_close(pinned[1], 2, 0);
    OK(cudaFreeHost(pinned));
}

void a_stream_does_not_wait_for_another(void **)
{
    cudaStream_t other = nullptr;
    OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    emulation_counts before = emulation_count();
    OK(launch(number));
    float value = 7;

    OK(cudaMemcpyAsync(row, &value, sizeof value, cudaMemcpyHostToDevice, other));
    OK(cudaMemcpyAsync(&value, row + 1, sizeof value, cudaMemcpyDeviceToHost, other));

    assert_true(isnan(value));
    emulation_counts after = emulation_count();
    assert_int_equal(after.kernels - before.kernels, 1);
    assert_int_equal(after.overlapped_uploads - before.overlapped_uploads, 1);
    assert_int_equal(after.pageable_copies - before.pageable_copies, 2);
    OK(cudaStreamDestroy(other));
}

void products_are_column_major(void **)
{
    OK(launch(number));
    assert_int_equal(multiply(row, 1), CUBLAS_STATUS_INVALID_VALUE);

    OK(multiply(row, 2));

    std::vector<float> values = read_row();
    assert_close(values[16 + 1], 1 * 8 + 3 * 9 + 5 * 10, 0);
    assert_close(values[16 + 2], 0 * 11 + 2 * 12 + 4 * 13, 0);
}

/* The kernels' division, at sizes that no emulated launch could reach. */
void a_divisor_divides_numbers_of_any_size(void **)
{
    uint64_t seed = 1;
    auto any_size = [&] {
        int64_t power = 1LL << random_int(&seed, 1, 40);
        return random_int(&seed, 0, 1) ? power + random_int(&seed, -1, 1) : random_int(&seed, 1, power);
    };
    for (int round = 0; round < 200000; round++) {
        int64_t divisor = any_size(), number = any_size(), quotient = number;
        assert_int_equal(Divisor(divisor).split(quotient), number % divisor);
        assert_int_equal(quotient, number / divisor);
    }
}
} // namespace

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main()
{
    const CMUnitTest tests[] = {
        TEST(barriers_and_shuffles_pass_values_between_threads),
        TEST(a_missing_barrier_reads_poison_whichever_thread_should_have_waited),
        TEST(divergence_aborts),
        TEST(a_bad_access_aborts),
        TEST(the_host_cannot_touch_device_memory),
        TEST(devices_keep_their_memory_and_streams_apart),
        TEST(launches_have_the_limits_of_a_device),
        TEST(copies_through_pinned_memory_happen_at_the_wait),
        TEST(a_stream_does_not_wait_for_another),
        TEST(products_are_column_major),
        TEST(a_divisor_divides_numbers_of_any_size),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
