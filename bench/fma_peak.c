/* Prints the GFLOP/s of one core that does nothing but multiply and add in its widest registers. */
#include <stdio.h>
#include <time.h>

enum {
    CHAINS = 12, /* more than the pipes of any CPU times their latency */
    REPEATS = 50000000,
};

typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

static volatile float opaque = 0.5F;

int main(void)
{
    vector sums[CHAINS], factor = (vector){0} + opaque;
    for (int i = 0; i < CHAINS; i++)
        sums[i] = (vector){0} + opaque;
    clock_t start = clock();
    for (int repeat = 0; repeat < REPEATS; repeat++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    }
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    size_t lanes = sizeof(vector) / sizeof(float);
    for (int i = 0; i < CHAINS; i++)
        for (size_t lane = 0; lane < lanes; lane++)
            opaque = sums[i][lane];
    printf("%.1f\n", 2.0 * (double)lanes * CHAINS * REPEATS / seconds / 1e9);
    return 0;
}
