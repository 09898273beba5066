// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Each event is open once per CPU. Whenever a CPU changes hands, the differences since the last
// change are added to the row of the slot that had it.

#include "owners.h"

#define MAX_COUNTERS 64

// A row starts with the two events that need no counter. Then each counter has a column, and a
// timed one two more: time enabled, and time enabled but not running.
enum { CLOCK, SWITCHES, FIRST_COUNTER };
#define MAX_COLUMNS (FIRST_COUNTER + 3 * MAX_COUNTERS)

// Any other command is the serial number of the meter that is to count from now on.
enum { FLUSH };
const volatile __u64 serial;

// The verifier knows these, and so removes the code for whatever the plan does not use.
const volatile __u32 slot_count;
const volatile __u32 counter_count;
const volatile __u8 is_timed[MAX_COUNTERS];
const volatile __u8 wants_clock;

struct cpu_state {
    __u64 cgroup; // address, only ever compared
    // Recorded at switch-in. Asking the task at switch-out would give a container the time that
    // the task ran before it joined.
    __u32 slot;
    __u32 started;
    __u64 last[MAX_COLUMNS]; // last[SWITCHES] counts up from zero instead
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cpu_state));
    __uint(max_entries, 1);
} states SEC(".maps");

// Index: cpu * counter_count + counter.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} counters SEC(".maps");

// Index: cpu * slot_count + slot. Each CPU writes only its own rows, so no atomics are needed.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64)); // set by the loader
    __uint(max_entries, 1);            // set by the loader
} rows SEC(".maps");

// The on_command of the meter that replaces this one.
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
    __uint(max_entries, 1);
} successor SEC(".maps");

// A failed read is a small negative number, and spoils the difference on both its sides.
static __always_inline void advance(__u64 *row, __u64 *last, __u32 column, __u64 now) {
    if (row && (__s64)(now | last[column]) >= 0)
        row[column] += now - last[column];
    last[column] = now;
}

static __always_inline void read_counters(struct cpu_state *state, __u64 *row, __u32 cpu) {
    if (wants_clock)
        advance(row, state->last, CLOCK, bpf_ktime_get_ns());
    __u32 column = FIRST_COUNTER;
#pragma unroll
    for (__u32 i = 0; i < MAX_COUNTERS; i++) {
        if (i >= counter_count)
            break;
        __u32 index = cpu * counter_count + i;
        if (!is_timed[i]) {
            advance(row, state->last, column++, bpf_perf_event_read(&counters, index));
            continue;
        }
        struct bpf_perf_event_value value;
        __u64 error = bpf_perf_event_read_value(&counters, index, &value, sizeof(value));
        advance(row, state->last, column++, error | value.counter);
        advance(row, state->last, column++, error | value.enabled);
        advance(row, state->last, column++, error | (value.enabled - value.running));
    }
}

static __always_inline void hand_over(struct cpu_state *state, __u32 next_slot) {
    if (state->slot || next_slot) {
        __u32 cpu = bpf_get_smp_processor_id();
        __u32 index = cpu * slot_count + state->slot;
        __u64 *row = state->slot ? bpf_map_lookup_elem(&rows, &index) : 0;
        if (row) {
            row[SWITCHES] += state->last[SWITCHES];
            read_counters(state, row, cpu);
        } else {
            read_counters(state, 0, cpu);
        }
    }
    state->last[SWITCHES] = 0;
    state->slot = next_slot;
}

static __always_inline __u32 slot_of(__u64 cgroup, __u64 id) {
    struct owner *owner = bpf_map_lookup_elem(&owners, &id);
    // The root, where idle and kernel threads live, has ID 1 and nothing above it.
    if (!owner && id != 1)
        owner = inherited_owner(cgroup);
    __u32 slot = owner ? owner->slot : 0;
    return slot < slot_count ? slot : 0;
}

static __always_inline struct cpu_state *this_cpu(void) {
    __u32 zero = 0;
    return bpf_map_lookup_elem(&states, &zero);
}

// Settles this CPU's account, and looks again at whom its task belongs to.
static __always_inline void settle(struct cpu_state *state) {
    struct css_set *sets = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), cgroups);
    struct cgroup *cgroup;
    if (cgroup_v1) {
        struct cgroup_subsys_state *css = 0;
        bpf_probe_read_kernel(&css, sizeof(css), &sets->subsys[perf_subsystem()]);
        cgroup = BPF_CORE_READ(css, cgroup);
    } else {
        cgroup = BPF_CORE_READ(sets, dfl_cgrp);
    }
    state->cgroup = (__u64)cgroup;
    hand_over(state, state->started ? slot_of(state->cgroup, BPF_CORE_READ(cgroup, kn, id)) : 0);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *args) {
    struct cpu_state *state = this_cpu();
    if (!state || !state->started)
        return 0;
    state->last[SWITCHES]++;

    struct css_set *sets = ((struct task_struct *)args[2])->cgroups;
    struct cgroup *next = cgroup_v1 ? sets->subsys[perf_subsystem()]->cgroup : sets->dfl_cgrp;
    if ((__u64)next == state->cgroup)
        return 0;
    state->cgroup = (__u64)next;
    __u32 slot = slot_of(state->cgroup, next->kn->id);
    if (slot != state->slot)
        hand_over(state, slot);
    return 0;
}

// The mover may have moved itself.
SEC("tp_btf/cgroup_attach_task")
int on_move(__u64 *args) {
    struct cpu_state *state = this_cpu();
    if (state)
        settle(state);
    return 0;
}

// Never attached. User space runs it on each CPU, so that a task that never yields is counted.
SEC("raw_tp")
int on_command(__u64 *args) {
    struct cpu_state *state = this_cpu();
    if (!state)
        return 0;
    if (args[0] != FLUSH)
        state->started = args[0] == serial;
    settle(state);
    // In one run, so that no task gets the CPU between this meter's end and the next one's start.
    bpf_tail_call(args, &successor, 0);
    return 0;
}
