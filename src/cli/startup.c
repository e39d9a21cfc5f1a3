
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

#include "base/program.h"
#include "base/resources.h"
#include "cli/cli.h"
#include "core/ops/blas.h"
#include "core/simd/isa.h"

/* OpenBLAS reads its settings as it is loaded, so changing them takes a second start. Without this one it
 * starts a thread for each core, which batchd never uses. A short command can ignore those, unless address
 * space is limited: they then hang in mapping their buffers, or end the process for want of stacks. */
static void avoid_blas_threads(int argc, char **argv, char **environment)
{
    if ((argc > 1 && strcmp(argv[1], "serve") == 0) || bd_memory_mappable() != SIZE_MAX)
        bd_program_restart_with(argv, environment, "OPENBLAS_NUM_THREADS=1");
}

/* OpenBLAS 0.3.29 maps a buffer of 128 MiB as it is loaded, and retries for ever if that fails. */
static void require_room_for_blas(void)
{
    const size_t least_mib = 136, mappable_mib = bd_memory_mappable() >> 20;
    if (mappable_mib >= least_mib)
        return;
    dprintf(STDERR_FILENO,
            "batchd: needs %zu MiB of address space to start, and has %zu; raise ulimit -v and ulimit -d\n",
            least_mib, mappable_mib);
    _exit(BD_EXIT_FAILURE);
}

static void prepare_for_blas(int argc, char **argv, char **environment)
{
    require_room_for_blas();
    avoid_blas_threads(argc, argv, environment);
}

/* ELF runs these before the constructors of libraries. */
__attribute__((section(".preinit_array"), used)) static __typeof__(prepare_for_blas) *const before_libraries =
    prepare_for_blas;

/* OpenBLAS takes any CPU that is newer than itself for a Pentium 4. If this fails, only speed is lost. */
static void choose_blas_kernels(char **argv)
{
    if (!getenv("OPENBLAS_CORETYPE") && strcmp(nd_blas_core_name(), "Prescott") == 0 &&
        nd_isa_available(ND_ISA_AVX2))
        bd_program_restart_with(argv, environ,
                                nd_isa_available(ND_ISA_AVX512) ? "OPENBLAS_CORETYPE=SkylakeX"
                                                                : "OPENBLAS_CORETYPE=Haswell");
}

/* glibc gives each thread an arena, which takes 64 MiB of address space however little it holds. Under a
 * limit the threads share arenas, so that those take a sixteenth of it at most. The first arena reserves
 * nothing. */
static void limit_malloc_arenas(void)
{
    const size_t arena_bytes = (size_t)64 << 20;
    size_t mappable = bd_memory_mappable();
    if (mappable != SIZE_MAX)
        mallopt(M_ARENA_MAX, (int)BD_MIN(1 + mappable / 16 / arena_bytes, INT_MAX));
}

/* Once it has freed a large block, glibc keeps up to 64 MiB in each arena for the next, outside max_memory.
 * Setting its thresholds turns that off. */
static void return_large_blocks(void)
{
    mallopt(M_MMAP_THRESHOLD, 512 << 10);
    mallopt(M_TRIM_THRESHOLD, 512 << 10);
}

void bd_cli_set_up_libraries(char **argv)
{
    choose_blas_kernels(argv);
    limit_malloc_arenas();
    return_large_blocks();
    nd_blas_set_up();
}
