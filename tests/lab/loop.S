// An arm64 program of known length: 100 million instructions for each of its arguments.
        .globl  _start
_start: ldr     x0, [sp]
        sub     x0, x0, #1
        ldr     x1, =50000000
        mul     x0, x0, x1
1:      subs    x0, x0, #1
        b.ne    1b
        mov     x8, #93 // exit, with the 0 in x0
        svc     #0
