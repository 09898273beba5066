// split ROUNDS: spends three quarters of its time in hot, and a quarter in cold. It is C++ too.

#include <stdlib.h>

#ifdef __cplusplus
namespace shop {
#endif

static volatile unsigned long sink;

// Each step waits for the last, so a step takes as long wherever the loop lies in memory.
static inline __attribute__((always_inline)) void work(long steps) {
    unsigned long value = sink;
    for (long step = 0; step < steps; step++)
        value = (value ^ value >> 7) * 0x9e3779b97f4a7c15 + 1;
    sink = value;
}

__attribute__((noinline)) void hot(void) {
    work(9000000);
}
__attribute__((noinline)) void cold(void) {
    work(3000000);
}

__attribute__((noinline)) void serve(long rounds) {
    for (long round = 0; round < rounds; round++) {
        hot();
        cold();
    }
}

#ifdef __cplusplus
}
using shop::serve;
#endif

int main(int count, char **arguments) {
    serve(count > 1 ? atol(arguments[1]) : 1);
    return 0;
}
