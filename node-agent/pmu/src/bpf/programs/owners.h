// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Which slot each cgroup's work is charged to. All but the regions share the tracker's map.
#pragma once

#include "kernel.h"

// No cgroup deeper than this has an entry; it belongs to its ancestor.
#define MAX_LEVEL 32

// The root, where idle and kernel threads live. It has nothing above it.
#define ROOT_ID 1

struct owner {
    __u32 slot; // 0: not counted
    __u16 leaf; // cgroups below it have no entries, and belong to it
    __u16 tier; // it is counted while this is below the level
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(key_size, sizeof(__u64)); // cgroup ID
    __uint(value_size, sizeof(struct owner));
    __uint(max_entries, 1); // set by the loader
} owners SEC(".maps");

// The v1 perf_event hierarchy, or else the v2 hierarchy.
const volatile __u8 cgroup_v1;
const volatile __u32 slot_count;

static __always_inline __u32 perf_subsystem(void) {
    return bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id);
}

// Where a cgroup lists its ancestors: as IDs before Linux 6.1, and as pointers since.
static __always_inline __u64 ancestors_offset(int as_ids) {
    __u64 offset;
    // The barriers keep each relocation in its branch; only one of the two can be resolved.
    if (as_ids) {
        offset = bpf_core_field_offset(struct cgroup___ids, ancestor_ids);
        barrier_var(offset);
    } else {
        offset = bpf_core_field_offset(struct cgroup, ancestors);
        barrier_var(offset);
    }
    return offset;
}

// The entry of the nearest ancestor that has one, and its ID. The walk starts no deeper than
// MAX_LEVEL, so a container cannot escape its owner by nesting cgroups.
static __always_inline struct owner *inherited_owner(__u64 address, __u64 *id) {
    struct cgroup *cgroup = (void *)address;
    __u32 level = BPF_CORE_READ(cgroup, level);
    if (level > MAX_LEVEL + 1)
        level = MAX_LEVEL + 1;
    int as_ids = bpf_core_field_exists(struct cgroup___ids, ancestor_ids);
    void *ancestors = (void *)address + ancestors_offset(as_ids);
    for (__u32 step = 1; step <= MAX_LEVEL + 1 && step <= level; step++) {
        bpf_probe_read_kernel(id, sizeof(*id), ancestors + (level - step) * sizeof(*id));
        if (!as_ids)
            *id = BPF_CORE_READ((struct cgroup *)*id, kn, id);
        struct owner *owner = bpf_map_lookup_elem(&owners, id);
        if (owner)
            return owner;
    }
    return 0;
}

static __always_inline __u32 slot_of(__u64 cgroup, __u64 id, __u32 level) {
    struct owner *owner = bpf_map_lookup_elem(&owners, &id);
    if (!owner && id != ROOT_ID)
        owner = inherited_owner(cgroup, &id);
    __u32 slot = owner && owner->tier < level ? owner->slot : 0;
    return slot < slot_count ? slot : 0;
}

static __always_inline struct cgroup *cgroup_of(struct task_struct *task) {
    return cgroup_v1 ? task->cgroups->subsys[perf_subsystem()]->cgroup : task->cgroups->dfl_cgrp;
}

static __always_inline struct cgroup *current_cgroup(void) {
    struct css_set *sets = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), cgroups);
    if (!cgroup_v1)
        return BPF_CORE_READ(sets, dfl_cgrp);
    struct cgroup_subsys_state *css = 0;
    bpf_probe_read_kernel(&css, sizeof(css), &sets->subsys[perf_subsystem()]);
    return BPF_CORE_READ(css, cgroup);
}
