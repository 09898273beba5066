// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Each event is open once per CPU. Whenever a CPU changes hands, the differences since the last
// change are added to the row of the slot that had it.
//
// Rows for each CPU would take CPUs times slots of memory, and CPUs that wrote to shared ones would
// fight over them. So each CPU gathers its counts in a few lines, as in a direct-mapped cache.

#include "cost.h"
#include "counters.h"
#include "owners.h"

#define LINES 128

// Tells this meter from the one before and the one after it.
const volatile __u64 serial;

struct command {
    __u64 serial; // of the meter that is to count
    __u64 level;
    __u64 zone;
};

struct cpu_state {
    __u64 cgroup; // address, only ever compared
    // Recorded at switch-in. Asking the task at switch-out would give a container the time that
    // the task ran before it joined.
    __u32 slot;
    __u32 level; // the tiers below it are counted
    __u32 zone;
    __u32 runs;
    __u64 last[MAX_COLUMNS]; // last[SWITCHES] counts up from zero instead
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cpu_state));
    __uint(max_entries, 1);
} states SEC(".maps");

struct line {
    __u64 row; // 0: it is empty
    __u64 columns[];
};

// Index: cpu * LINES + slot % LINES. Not per CPU, since an offline CPU's are emptied by another.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64)); // set by the loader
    __uint(max_entries, LINES);        // multiplied by the loader
} lines SEC(".maps");

// Index: zone * slot_count + slot.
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

static __always_inline void spill(struct line *line) {
    __u32 index = line->row;
    __u64 *row = index ? bpf_map_lookup_elem(&rows, &index) : 0;
    for (__u32 column = 0; row && column < MAX_COLUMNS && column < width; column++) {
        add_atomically(row + column, line->columns[column]);
        line->columns[column] = 0;
    }
    line->row = 0;
}

static __always_inline void hand_over(struct cpu_state *state, __u32 next_slot) {
    __u32 cpu = bpf_get_smp_processor_id(), index = cpu * LINES + state->slot % LINES;
    struct line *line = state->slot ? bpf_map_lookup_elem(&lines, &index) : 0;
    if (line) {
        __u32 row = state->zone * slot_count + state->slot;
        if (line->row != row) {
            spill(line);
            line->row = row;
        }
        line->columns[SWITCHES] += state->last[SWITCHES];
        read_counters(line->columns, state->last, cpu, state->level);
    } else if (next_slot) {
        read_counters(0, state->last, cpu, state->level);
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
    hand_over(state, slot_of(state->cgroup, BPF_CORE_READ(cgroup, kn, id), state->level));
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *args) {
    struct cpu_state *state = this_cpu();
    if (!state || !state->level)
        return 0;
    __u64 start = start_timing(&state->runs);
    state->last[SWITCHES]++;

    struct cgroup *next = cgroup_of((struct task_struct *)args[2]);
    if ((__u64)next != state->cgroup) {
        state->cgroup = (__u64)next;
        __u32 slot = slot_of(state->cgroup, next->kn->id, state->level);
        if (slot != state->slot)
            hand_over(state, slot);
    }
    return stop_timing(start);
}

// The mover may have moved itself.
SEC("tp_btf/cgroup_attach_task")
int on_move(__u64 *args) {
    struct cpu_state *state = this_cpu();
    if (state)
        settle(state);
    return 0;
}

// The last two are never attached. User space runs them on a CPU of its choice.

SEC("raw_tp")
int on_command(struct command *command) {
    struct cpu_state *state = this_cpu();
    if (!state)
        return 0;
    hand_over(state, 0);
    state->level = command->serial == serial ? command->level : 0;
    state->zone = command->zone;
    settle(state);
    // In one run, so that no task gets the CPU between this meter's end and the next one's start.
    bpf_tail_call(command, &successor, 0);
    return 0;
}

// It is global so that the verifier checks it once, and not for each line.
__noinline int empty_line(__u32 index) {
    struct line *line = bpf_map_lookup_elem(&lines, &index);
    if (line)
        spill(line);
    return 0;
}

// Brings all of a CPU's counts into the rows, even those of a task that never yields.
SEC("raw_tp")
int on_flush(__u64 *args) {
    __u32 cpu = args[0];
    struct cpu_state *state = this_cpu();
    if (state && cpu == bpf_get_smp_processor_id())
        settle(state);
    for (__u32 line = 0; line < LINES; line++)
        empty_line(cpu * LINES + line);
    return 0;
}
