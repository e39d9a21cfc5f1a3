/* Stands in for the compiler's header in core/simd/isa.c. The CPU has every feature if EMULATE_AMX is set.
 * Otherwise it lacks VNNI, and so AMX, and takes the byte products of older CPUs. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define __builtin_cpu_supports(name) (strcmp(name, "avx512vnni") != 0 || getenv("EMULATE_AMX"))
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (*(a) = *(b) = *(c) = *(d) = ~0U)
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define syscall(...) 0
