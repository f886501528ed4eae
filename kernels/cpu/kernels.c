#include "kernels/cpu/kernels.h"

#include "kernels/cpu/cpu.h"

static const cpu_kernels plain = {&cpu_move_c, cpu_sum_c, cpu_apply_c, cpu_cast_c};

#ifdef __x86_64__
#include <cpuid.h>

unsigned cpu_features(void) {
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    /* The builtin also checks that the operating system saves the wide registers. */
    return f16c && __builtin_cpu_supports("avx2") ? CPU_AVX2 : 0;
}

cpu_kernels cpu_kernels_for(unsigned features) {
    return features & CPU_AVX2 ? (cpu_kernels){&cpu_move_avx2, cpu_sum_avx2, cpu_apply_avx2, cpu_cast_avx2} : plain;
}
#else
unsigned cpu_features(void) { return 0; }

cpu_kernels cpu_kernels_for(unsigned features) {
    (void)features;
    return plain;
}
#endif
