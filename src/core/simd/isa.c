#include "core/simd/isa.h"

#include <stdatomic.h>
#include <strings.h>
#if defined(__x86_64__)
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

static _Atomic nd_isa current = ND_ISA_COUNT; /* not chosen yet */

const char *nd_isa_name(nd_isa isa)
{
    static const char *const names[ND_ISA_COUNT] = {"baseline", "neon", "avx2", "avx512", "amx"};
    return names[isa];
}

#if defined(__x86_64__)
/* Linux lets a process use the registers once it has asked for them. */
static bool obtain_amx(void)
{
    enum {
        FEATURES_LEAF = 7,
        BF16_TILE_AND_INT8 = 1 << 22 | 1 << 24 | 1 << 25,
        TILE_DATA_STATE = 18,
    };
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bf16") &&
           __get_cpuid_count(FEATURES_LEAF, 0, &eax, &ebx, &ecx, &edx) &&
           (edx & BF16_TILE_AND_INT8) == BF16_TILE_AND_INT8 &&
           syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, TILE_DATA_STATE) == 0;
}
#endif

bool nd_isa_available(nd_isa isa)
{
#if defined(__x86_64__)
    if (isa == ND_ISA_AMX)
        return nd_isa_available(ND_ISA_AVX512) && obtain_amx();
    if (isa == ND_ISA_AVX2)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == ND_ISA_AVX512)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (isa == ND_ISA_NEON)
        return true;
#endif
    return isa == ND_ISA_BASELINE;
}

bool nd_isa_use(nd_isa isa)
{
    if (!nd_isa_available(isa))
        return false;
    atomic_store_explicit(&current, isa, memory_order_relaxed);
    return true;
}

static void use_best_up_to(nd_isa cap)
{
    while (!nd_isa_use(cap))
        cap--;
}

nd_isa nd_isa_current(void)
{
    if (atomic_load_explicit(&current, memory_order_relaxed) == ND_ISA_COUNT)
        use_best_up_to(ND_ISA_COUNT - 1);
    return atomic_load_explicit(&current, memory_order_relaxed);
}

bool nd_isa_has_vnni(void)
{
#if defined(__x86_64__)
    return nd_isa_current() >= ND_ISA_AVX512 && __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

bool nd_isa_has_bf16(void)
{
#if defined(__x86_64__)
    return nd_isa_current() >= ND_ISA_AVX512 && __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

bool nd_isa_has_fused_pairs(void)
{
#if defined(__x86_64__)
    enum {
        FEATURES_LEAF = 7,
        AVX_VNNI = 1 << 4,
    };
    unsigned eax, ebx, ecx, edx;
    if (nd_isa_current() == ND_ISA_AVX2)
        return __get_cpuid_count(FEATURES_LEAF, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI);
#endif
    return nd_isa_has_vnni();
}

bool nd_isa_has_fast_pairs(void)
{
#if defined(__x86_64__)
    /* The addition needs a unit beside two multipliers. AVX-512 has only two units in all, and these CPUs
     * have one multiplier of integers. */
    if (nd_isa_current() == ND_ISA_AVX2)
        return !__builtin_cpu_is("haswell") && !__builtin_cpu_is("broadwell") &&
               !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
#endif
    return nd_isa_has_vnni();
}

bd_status nd_isa_cap(const char *name, bd_error *err)
{
    for (nd_isa isa = 0; isa < ND_ISA_COUNT; isa++) {
        if (strcasecmp(name, nd_isa_name(isa)) == 0) {
            use_best_up_to(isa);
            return BD_OK;
        }
    }
    if (strcasecmp(name, "auto") != 0)
        return bd_fail(err, BD_INVALID, "\"%s\" is not one of auto, baseline, avx2, avx512, amx and neon",
                       name);
    use_best_up_to(ND_ISA_COUNT - 1);
    return BD_OK;
}
