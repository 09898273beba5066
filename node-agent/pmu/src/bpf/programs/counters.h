// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Reads this CPU's counters, for the meter and for the regions.
#pragma once

#include "kernel.h"

#define MAX_COUNTERS 64
// Unrolled code runs faster, but the kernel takes 100 ms at each load to cut it down from all 64.
#define UNROLLED 8

// A row starts with the two events that need no counter. Then each counter has a column, and a
// timed one two more: time enabled, and time enabled but not running.
enum { CLOCK, SWITCHES, FIRST_COUNTER };
#define MAX_COLUMNS (FIRST_COUNTER + 3 * MAX_COUNTERS)

// The verifier knows these, and so removes the code for whatever the plan does not use.
const volatile __u32 counter_count;
const volatile __u8 is_timed[MAX_COUNTERS];
const volatile __u8 tiers[MAX_COUNTERS];
const volatile __u32 width;

// Index: cpu * counter_count + counter.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} counters SEC(".maps");

// What to do with each reading. A failed one is a small negative number.
static __always_inline void advance(__u64 *row, __u64 *last, __u32 column, __u64 now);

// Gives the column of the next counter.
static __always_inline __u32 read_counter(__u64 *row, __u64 *last, __u32 cpu, __u32 level,
                                          __u32 counter, __u32 column) {
    __u32 index = cpu * counter_count + counter;
    if (tiers[counter] && tiers[counter] >= level)
        return column + (is_timed[counter] ? 3 : 1);
    if (!is_timed[counter]) {
        advance(row, last, column, bpf_perf_event_read(&counters, index));
        return column + 1;
    }
    struct bpf_perf_event_value value;
    __u64 error = bpf_perf_event_read_value(&counters, index, &value, sizeof(value));
    advance(row, last, column, error | value.counter);
    advance(row, last, column + 1, error | value.enabled);
    advance(row, last, column + 2, error | (value.enabled - value.running));
    return column + 3;
}

// Leaves out the counters whose tier is not below the level, which is at least 1.
static __always_inline void read_counters(__u64 *row, __u64 *last, __u32 cpu, __u32 level) {
    advance(row, last, CLOCK, bpf_ktime_get_ns());
    __u32 column = FIRST_COUNTER;
#pragma unroll
    for (__u32 i = 0; i < UNROLLED; i++) {
        if (i >= counter_count)
            return;
        column = read_counter(row, last, cpu, level, i, column);
    }
#pragma nounroll
    for (__u32 i = UNROLLED; i < MAX_COUNTERS && i < counter_count; i++)
        column = read_counter(row, last, cpu, level, i, column);
}
