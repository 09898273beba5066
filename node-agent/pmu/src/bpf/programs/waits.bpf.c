// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Times each wait for a CPU, and charges it to whoever had that CPU meanwhile. Each CPU logs its
// last changes of hands, and a wait that ends is laid over that log.

#include "cost.h"
#include "owners.h"

#define REIGNS 1024
#define BOUNDS 15
#define MAX_GROUP_DEPTH 16
#define IDLE 0

// The upper ends of the histogram's buckets.
const volatile __u64 bounds[BOUNDS];

// A CPU whose waits are never timed can still wake a thread on another, so its log cannot say this.
__u32 is_paused;

// A stretch of time in which one cgroup had the CPU. It lasts until the next one starts.
struct reign {
    __u64 holder, start;
};

struct cpu_log {
    // Which ledger this CPU writes to, from 1. With 0, waits here are not timed.
    __u32 ledger;
    __u32 latest;
    __u64 timed_since;
    __u32 runs;
    struct reign reigns[REIGNS];
};

// Not per CPU, since a waiting thread is moved by another. The run queue's lock guards each log.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cpu_log));
    __uint(max_entries, 1); // set by the loader
} logs SEC(".maps");

struct row {
    __u64 watched_since;
    __u64 throttled;
    __u64 unexplained; // further back than the log, or no room in the ledger
    __u64 sum;
    __u64 buckets[BOUNDS + 1];
};

// The cgroups whose waits are timed.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct row));
    __uint(max_entries, 1); // set by the loader
} rows SEC(".maps");

struct wait {
    __u64 since;     // 0: it is not waiting
    __u64 elsewhere; // what it has waited on other CPUs
    __u64 throttled_time;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(key_size, sizeof(__u32)); // thread ID
    __uint(value_size, sizeof(struct wait));
    __uint(max_entries, 1); // set by the loader
} threads SEC(".maps");

// Nanoseconds by who waited and who had the CPU. User space empties one while the other fills.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(key_size, 2 * sizeof(__u64));
    __uint(value_size, sizeof(__u64));
    __uint(max_entries, 1); // set by the loader
} first_ledger SEC(".maps"), second_ledger SEC(".maps");

static __always_inline struct cpu_log *log_of(__u32 cpu) {
    return bpf_map_lookup_elem(&logs, &cpu);
}

// Turns the ID of a cgroup inside a container into the container's. Gives its row, if it has one.
static __always_inline struct row *resolve(__u64 cgroup, __u64 *id) {
    if (*id == ROOT_ID)
        return 0;
    struct row *row = bpf_map_lookup_elem(&rows, id);
    if (row || bpf_map_lookup_elem(&owners, id))
        return row;
    if (inherited_owner(cgroup, id))
        return bpf_map_lookup_elem(&rows, id);
    *id = ROOT_ID;
    return 0;
}

static __always_inline struct row *row_of(struct task_struct *task, __u64 *id) {
    *id = IDLE;
    if (!task->pid)
        return 0;
    struct cgroup *cgroup = cgroup_of(task);
    *id = cgroup->kn->id;
    return resolve((__u64)cgroup, id);
}

// It grows whenever a CPU limit of the task's, or of a cgroup above, lets go.
static __always_inline __u64 throttled_time(struct task_struct *task) {
    if (!bpf_core_field_exists(struct cfs_bandwidth, throttled_time))
        return 0;
    __u64 sum = 0;
    struct task_group *group = task->sched_task_group;
    for (int depth = 0; depth < MAX_GROUP_DEPTH && group; depth++) {
        sum += group->cfs_bandwidth.throttled_time;
        group = group->parent;
    }
    return sum;
}

static __always_inline void begin_wait(struct task_struct *task, __u64 now) {
    struct wait new = {now, 0, throttled_time(task)};
    __u32 thread = task->pid;
    struct wait *wait = bpf_map_lookup_elem(&threads, &thread);
    if (wait)
        *wait = new;
    else
        bpf_map_update_elem(&threads, &thread, &new, BPF_ANY);
}

// One from before its cgroup was watched, or from before a pause, may have ended unseen.
static __always_inline struct wait *wait_of(struct task_struct *task, struct row *row,
                                            struct cpu_log *log) {
    __u32 thread = task->pid;
    struct wait *wait = bpf_map_lookup_elem(&threads, &thread);
    return wait && wait->since > row->watched_since && wait->since > log->timed_since ? wait : 0;
}

static __always_inline int book(void *ledger, __u64 *pair, __u64 nanos) {
    __u64 *total = bpf_map_lookup_elem(ledger, pair);
    if (!total && !bpf_map_update_elem(ledger, pair, &nanos, BPF_NOEXIST))
        return 1;
    total = total ?: bpf_map_lookup_elem(ledger, pair);
    if (total)
        add_atomically(total, nanos);
    return total != 0;
}

// Charges the part of a wait that lies in the reign `back` steps before the latest. Says whether
// the wait began earlier still. It is global so that the verifier checks it once, not each step.
__noinline int charge(__u32 cpu, __u32 back, __u64 waiter, __u64 since, __u64 now) {
    struct cpu_log *log = log_of(cpu), *own = log_of(bpf_get_smp_processor_id());
    if (!log || !own)
        return 0;
    struct reign *reign = &log->reigns[(log->latest - back) % REIGNS];
    __u64 end = back ? log->reigns[(log->latest - back + 1) % REIGNS].start : now;
    int is_past_the_log = back == REIGNS;
    __u64 start = is_past_the_log || reign->start < since ? since : reign->start;
    if (start < end && (is_past_the_log || reign->holder != IDLE)) {
        __u64 pair[2] = {waiter, reign->holder};
        int is_booked = 0;
        if (!is_past_the_log && own->ledger == 1)
            is_booked = book(&first_ledger, pair, end - start);
        else if (!is_past_the_log && own->ledger == 2)
            is_booked = book(&second_ledger, pair, end - start);
        struct row *row = is_booked ? 0 : bpf_map_lookup_elem(&rows, pair);
        if (row)
            add_atomically(&row->unexplained, end - start);
    }
    return start > since;
}

// Books a wait so far. The kernel does not say which part of it a CPU limit has caused, so if any
// has, none of it is blamed on anyone. Says whether it was an ordinary wait.
static __always_inline int settle(struct row *row, struct wait *wait, int is_throttled, __u32 cpu,
                                  __u64 waiter, __u64 now) {
    __u64 since = wait->since;
    if (is_throttled) {
        add_atomically(&row->throttled, now - since);
        return 0;
    }
    for (__u32 back = 0; back <= REIGNS && charge(cpu, back, waiter, since, now); back++)
        ;
    return 1;
}

static __always_inline void note_holder(struct cpu_log *log, __u64 holder, __u64 now) {
    if (log->reigns[log->latest % REIGNS].holder != holder)
        log->reigns[++log->latest % REIGNS] = (struct reign){holder, now};
}

static __always_inline int is_runnable(struct task_struct *task) {
    if (bpf_core_field_exists(task->__state))
        return task->__state == 0;
    return ((struct task_struct___state *)task)->state == 0;
}

static __always_inline int woken(struct task_struct *task) {
    if (is_paused)
        return 0;
    struct cpu_log *own = log_of(bpf_get_smp_processor_id());
    __u64 id, start = own ? start_timing(&own->runs) : 0;
    if (row_of(task, &id))
        begin_wait(task, bpf_ktime_get_ns());
    return stop_timing(start);
}

SEC("tp_btf/sched_wakeup")
int on_wakeup(__u64 *args) {
    return woken((void *)args[0]);
}

SEC("tp_btf/sched_wakeup_new")
int on_first_wakeup(__u64 *args) {
    return woken((void *)args[0]);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *args) {
    struct task_struct *previous = (void *)args[1], *next = (void *)args[2];
    __u32 cpu = bpf_get_smp_processor_id();
    struct cpu_log *log = log_of(cpu);
    if (!log || !log->ledger)
        return 0;
    __u64 id, start = start_timing(&log->runs), now = bpf_ktime_get_ns();
    if (row_of(previous, &id)) {
        __u32 thread = previous->pid;
        struct wait *wait;
        if ((__u8)args[0] || is_runnable(previous))
            begin_wait(previous, now);
        // It was woken before it had fallen asleep.
        else if ((wait = bpf_map_lookup_elem(&threads, &thread)))
            wait->since = 0;
    }

    struct row *row = row_of(next, &id);
    struct wait *wait = row ? wait_of(next, row, log) : 0;
    if (wait && now >= wait->since) {
        if (settle(row, wait, throttled_time(next) != wait->throttled_time, cpu, id, now)) {
            __u64 delay = wait->elsewhere + now - wait->since;
            __u32 bucket = 0;
            while (bucket < BOUNDS && delay > bounds[bucket])
                bucket++;
            add_atomically(&row->buckets[bucket], 1);
            add_atomically(&row->sum, delay);
        }
        wait->since = 0;
    }
    note_holder(log, id, now);
    return stop_timing(start);
}

// What it has waited so far is the doing of those on the CPU that it leaves.
SEC("tp_btf/sched_migrate_task")
int on_migrate(__u64 *args) {
    if (is_paused)
        return 0;
    struct task_struct *task = (void *)args[0];
    __u64 id;
    struct row *row = row_of(task, &id);
    __u32 cpu = task->wake_cpu;
    struct cpu_log *log = log_of(cpu) ?: log_of(0);
    struct wait *wait = row && log ? wait_of(task, row, log) : 0;
    if (!wait)
        return 0;
    __u64 now = bpf_ktime_get_ns(), released = throttled_time(task);
    if (!log_of(cpu) || !log->ledger || now < wait->since) {
        wait->since = 0;
        return 0;
    }
    int is_throttled = released != wait->throttled_time;
    if (bpf_core_field_exists(struct cfs_rq, throttle_count))
        is_throttled |= task->se.cfs_rq->throttle_count != 0;
    if (settle(row, wait, is_throttled, cpu, id, now))
        wait->elsewhere += now - wait->since;
    wait->since = now;
    wait->throttled_time = released;
    return 0;
}

// Never attached. User space runs it on each CPU, to choose the ledger. The others run with
// interrupts off, so once it has returned none of them is using the old one.
SEC("raw_tp")
int on_command(__u64 *args) {
    struct cpu_log *log = log_of(bpf_get_smp_processor_id());
    if (!log)
        return 0;
    if (!log->ledger) {
        struct cgroup *cgroup = current_cgroup();
        __u64 id = BPF_CORE_READ(cgroup, kn, id);
        resolve((__u64)cgroup, &id);
        note_holder(log, (__u32)bpf_get_current_pid_tgid() ? id : IDLE, 0);
        log->timed_since = bpf_ktime_get_ns();
    }
    log->ledger = args[0];
    is_paused = !args[0];
    return 0;
}
