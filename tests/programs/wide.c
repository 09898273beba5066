// For the benchmark: 10,000 functions, called for ever in chains of up to 24 that seldom repeat.
// Like a server's, its time is spread unevenly: half of the calls go to 1% of the functions.

typedef unsigned long Function(unsigned long seed, int depth);
extern Function *const functions[];

static inline __attribute__((always_inline)) unsigned long step(unsigned long seed, int depth) {
    for (int round = 0; round < 500; round++)
        seed = (seed ^ seed >> 7) * 0x9e3779b97f4a7c15 + 1;
    unsigned long choice = (seed >> 32) % (seed >> 20 & 1 ? 100 : 10000);
    return depth ? functions[choice](seed, depth - 1) + 1 : seed;
}

// clang-format off
#define TEN(DO, n) DO(n##0) DO(n##1) DO(n##2) DO(n##3) DO(n##4) DO(n##5) DO(n##6) DO(n##7) DO(n##8) DO(n##9)
#define TENS(DO, n) TEN(DO, n##0) TEN(DO, n##1) TEN(DO, n##2) TEN(DO, n##3) TEN(DO, n##4) \
    TEN(DO, n##5) TEN(DO, n##6) TEN(DO, n##7) TEN(DO, n##8) TEN(DO, n##9)
#define HUNDREDS(DO, n) TENS(DO, n##0) TENS(DO, n##1) TENS(DO, n##2) TENS(DO, n##3) TENS(DO, n##4) \
    TENS(DO, n##5) TENS(DO, n##6) TENS(DO, n##7) TENS(DO, n##8) TENS(DO, n##9)
#define ALL(DO) HUNDREDS(DO, 0) HUNDREDS(DO, 1) HUNDREDS(DO, 2) HUNDREDS(DO, 3) HUNDREDS(DO, 4) \
    HUNDREDS(DO, 5) HUNDREDS(DO, 6) HUNDREDS(DO, 7) HUNDREDS(DO, 8) HUNDREDS(DO, 9)
#define DEFINE(n) unsigned long handle_request_##n(unsigned long seed, int depth) { return step(seed, depth); }
#define LIST(n) handle_request_##n,

ALL(DEFINE)
Function *const functions[] = {ALL(LIST)};
// clang-format on

int main(void) {
    for (volatile unsigned long seed = 1;;)
        seed = functions[0](seed, 23);
}
