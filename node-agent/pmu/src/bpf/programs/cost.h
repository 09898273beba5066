// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// The hooks time some of their own runs. The kernel's statistics would time every run of every
// program on the node, and take CAP_SYS_ADMIN.
#pragma once

#include "kernel.h"

// A prime, so that threads that take turns are timed alike.
#define RUNS_PER_SAMPLE 61
// A run that seems longer has lost its CPU to the hypervisor.
#define LONGEST_RUN 200000
// The kernel's way into a hook and out again, which the hook cannot time.
#define UNTIMED_NANOS 150

struct cost {
    __u64 runs, nanos;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cost));
    __uint(max_entries, 1);
} costs SEC(".maps");

// Gives 0 for a run that is not timed.
static __always_inline __u64 start_timing(__u32 *runs) {
    if (++*runs < RUNS_PER_SAMPLE)
        return 0;
    *runs = 0;
    return bpf_ktime_get_ns();
}

static __always_inline int stop_timing(__u64 start) {
    if (!start)
        return 0;
    __u64 nanos = bpf_ktime_get_ns() - start;
    __u32 zero = 0;
    struct cost *cost = bpf_map_lookup_elem(&costs, &zero);
    if (cost) {
        cost->runs += RUNS_PER_SAMPLE;
        cost->nanos +=
            RUNS_PER_SAMPLE * (UNTIMED_NANOS + (nanos < LONGEST_RUN ? nanos : LONGEST_RUN));
    }
    return 0;
}
