// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Each event is open once per CPU. Whenever a CPU changes hands, the differences since the last
// change are added to the row of the slot that had it.

#include "counters.h"
#include "owners.h"

// Any other command is the serial number of the meter that is to count from now on.
enum { FLUSH };
const volatile __u64 serial;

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

// A failed read spoils the difference on both its sides.
static __always_inline void advance(__u64 *row, __u64 *last, __u32 column, __u64 now) {
    if (row && (__s64)(now | last[column]) >= 0)
        row[column] += now - last[column];
    last[column] = now;
}

static __always_inline void hand_over(struct cpu_state *state, __u32 next_slot) {
    if (state->slot || next_slot) {
        __u32 cpu = bpf_get_smp_processor_id();
        __u32 index = cpu * slot_count + state->slot;
        __u64 *row = state->slot ? bpf_map_lookup_elem(&rows, &index) : 0;
        if (row) {
            row[SWITCHES] += state->last[SWITCHES];
            read_counters(row, state->last, cpu);
        } else {
            read_counters(0, state->last, cpu);
        }
    }
    state->last[SWITCHES] = 0;
    state->slot = next_slot;
}

static __always_inline struct cpu_state *this_cpu(void) {
    __u32 zero = 0;
    return bpf_map_lookup_elem(&states, &zero);
}

// Settles this CPU's account, and looks again at whom its task belongs to.
static __always_inline void settle(struct cpu_state *state) {
    struct cgroup *cgroup = current_cgroup();
    state->cgroup = (__u64)cgroup;
    hand_over(state, state->started ? slot_of(state->cgroup, BPF_CORE_READ(cgroup, kn, id)) : 0);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *args) {
    struct cpu_state *state = this_cpu();
    if (!state || !state->started)
        return 0;
    state->last[SWITCHES]++;

    struct cgroup *next = cgroup_of((struct task_struct *)args[2]);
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
