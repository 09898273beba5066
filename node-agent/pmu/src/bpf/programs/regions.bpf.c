// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// While a thread is in a region, it has counts of its own, which move on only while it has a CPU.
// The start marker notes them, and the end marker adds the difference to its container's row.

#include "counters.h"
#include "owners.h"

#define MAX_REGIONS 8

const volatile __u32 region_count;

// A row has these, and then the counters' columns.
enum { CALLS, UNMATCHED_STARTS, UNMATCHED_ENDS, SKIPPED, FIRST_EVENT };

// Each of a thread's lines has the counters' columns. Off a CPU, OWN holds the thread's counts. On
// one it holds the CPU's less those, so `now - OWN` gives the counts, and also makes either change.
enum { OWN, AT_END, FIRST_START };

struct thread {
    __u8 open;    // a bit for each region
    __u8 spoiled; // those of them whose counts are not to be believed
    __u8 on_cpu;
    __u8 generation[MAX_REGIONS]; // at each one's start
    __u64 lines[];
};

// It moves on when probes come back, since a thread that was within a region has missed its end.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, __u8);
    __uint(max_entries, MAX_REGIONS);
} generations SEC(".maps");

// The loader sets the sizes that these three leave open.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(key_size, sizeof(__u64)); // the task's address
    __uint(max_entries, 4096);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(max_entries, 1);
} blank_thread SEC(".maps");

// Index: slot * region_count + region.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
} rows SEC(".maps");

static __always_inline void advance(__u64 *row, __u64 *last, __u32 column, __u64 now) {
    row[column] = now - last[column];
}

static __always_inline __u64 *line(struct thread *thread, __u32 number) {
    return thread->lines + number * width;
}

static __noinline void read_into(struct thread *thread, __u32 number) {
    read_counters(line(thread, number), line(thread, OWN), bpf_get_smp_processor_id(), 1);
}

// A marker's program can be preempted, and then OWN changes under it.
static __always_inline int note_counts(struct thread *thread, __u32 number) {
    volatile __u64 *switches = line(thread, OWN) + SWITCHES;
    for (int attempt = 0; attempt < 2; attempt++) {
        __u64 before = *switches;
        read_into(thread, number);
        line(thread, number)[SWITCHES] = before;
        if (*switches == before)
            return thread->on_cpu;
    }
    return 0;
}

static __noinline __u64 row_index(__u32 region) {
    struct cgroup *cgroup = current_cgroup();
    return slot_of((__u64)cgroup, BPF_CORE_READ(cgroup, kn, id), 1) * region_count + region;
}

static __always_inline void count(__u32 region, __u32 column) {
    __u32 index = row_index(region);
    __u64 *row = bpf_map_lookup_elem(&rows, &index);
    if (row)
        add_atomically(row + column, 1);
}

static __always_inline __u8 generation_of(__u32 region) {
    __u8 *generation = bpf_map_lookup_elem(&generations, &region);
    return generation ? *generation : 0;
}

static __noinline int start(__u32 region) {
    __u64 task = bpf_get_current_task();
    struct thread *thread = bpf_map_lookup_elem(&threads, &task);
    if (!thread) {
        __u32 zero = 0;
        void *blank = bpf_map_lookup_elem(&blank_thread, &zero);
        if (blank)
            bpf_map_update_elem(&threads, &task, blank, BPF_ANY);
        thread = bpf_map_lookup_elem(&threads, &task);
        if (!thread) {
            count(region, SKIPPED);
            return 0;
        }
        thread->on_cpu = 1;
    }
    // It starts anew. Counting depth would keep it open for good after one exception.
    if (thread->open & 1 << region)
        count(region, UNMATCHED_STARTS);
    thread->open |= 1 << region;
    thread->generation[region] = generation_of(region);
    thread->spoiled &= ~(1 << region);
    if (!note_counts(thread, FIRST_START + region))
        thread->spoiled |= 1 << region;
    return 0;
}

static __noinline int end(__u32 region) {
    __u64 task = bpf_get_current_task();
    struct thread *thread = bpf_map_lookup_elem(&threads, &task);
    if (!thread || !(thread->open & 1 << region)) {
        count(region, UNMATCHED_ENDS);
        return 0;
    }
    int is_sound = note_counts(thread, AT_END) && !(thread->spoiled & 1 << region) &&
                   thread->generation[region] == generation_of(region);
    __u32 index = row_index(region);
    __u64 *row = bpf_map_lookup_elem(&rows, &index);
    if (row && is_sound) {
        __u64 *from = line(thread, FIRST_START + region), *to = line(thread, AT_END);
        for (__u32 column = 0; column < MAX_COLUMNS && column < width; column++)
            add_atomically(row + FIRST_EVENT + column, to[column] - from[column]);
        add_atomically(row + CALLS, 1);
    } else {
        count(region, SKIPPED);
    }
    thread->open &= ~(1 << region);
    if (!thread->open)
        bpf_map_delete_elem(&threads, &task);
    return 0;
}

// Before Linux 5.15 a program cannot tell which probe it runs for, so each marker has its own.
#define MARKERS(region)                                                                            \
    SEC("uprobe") int start_##region(void *context) {                                              \
        return start(region);                                                                      \
    }                                                                                              \
    SEC("uprobe") int end_##region(void *context) {                                                \
        return end(region);                                                                        \
    }

MARKERS(0)
MARKERS(1)
MARKERS(2)
MARKERS(3)
MARKERS(4)
MARKERS(5)
MARKERS(6)
MARKERS(7)

static __always_inline void turn(__u64 task, __u8 on_cpu) {
    struct thread *thread = bpf_map_lookup_elem(&threads, &task);
    if (!thread)
        return;
    // Some kernels do not report every switch.
    if (thread->on_cpu == on_cpu)
        thread->spoiled = thread->open;
    thread->on_cpu = on_cpu;
    line(thread, OWN)[SWITCHES] += !on_cpu;
    read_into(thread, OWN);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *args) {
    turn(args[1], 0);
    turn(args[2], 1);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *args) {
    __u64 task = args[0];
    struct thread *thread = bpf_map_lookup_elem(&threads, &task);
    if (!thread)
        return 0;
    for (__u32 region = 0; region < region_count; region++)
        if (thread->open & 1 << region)
            count(region, UNMATCHED_STARTS);
    bpf_map_delete_elem(&threads, &task);
    return 0;
}
