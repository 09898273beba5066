// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// The few kernel types that the programs use. libbpf fits their offsets to the running kernel.
#pragma once

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef unsigned int __u32, __be32, __wsum;
typedef unsigned long long __u64;
typedef int __s32;
typedef long long __s64;

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PROG_ARRAY = 3,
    BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_QUEUE = 22,
    BPF_MAP_TYPE_RINGBUF = 27,
};
enum { BPF_ANY = 0, BPF_NOEXIST = 1, BPF_F_MMAPABLE = 1 << 10 };

struct bpf_perf_event_value {
    __u64 counter, enabled, running;
};

enum cgroup_subsys_id { perf_event_cgrp_id };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node {
    const char *name;
    __u64 id;
};

struct cgroup_root {
    unsigned int subsys_mask;
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
    struct cgroup *ancestors[];
};

// Before Linux 6.1.
struct cgroup___ids {
    __u64 ancestor_ids[1];
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct signal_struct {
    int nr_threads;
};

struct cfs_bandwidth {
    __u64 throttled_time;
};

struct task_group {
    struct task_group *parent;
    struct cfs_bandwidth cfs_bandwidth;
};

struct cfs_rq {
    int throttle_count;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct task_struct {
    unsigned int __state;
    int pid;
    int wake_cpu;
    struct sched_entity se;
    struct task_group *sched_task_group;
    struct signal_struct *signal;
    struct css_set *cgroups;
};

// Before Linux 5.14.
struct task_struct___state {
    long state;
};

#pragma clang attribute pop

#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>

// The helpers that read counters and kernel memory are only for GPL-compatible programs.
char LICENSE[] SEC("license") = "GPL v2";

// From clang 20 on, __sync_fetch_and_add takes an instruction that Linux 5.10 lacks.
static __always_inline void add_atomically(__u64 *sum, __u64 more) {
    __atomic_fetch_add(sum, more, __ATOMIC_RELAXED);
}
