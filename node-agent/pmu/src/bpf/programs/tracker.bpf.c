// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
// Gives each new cgroup a slot before a task can enter it, and tells user space what changed.
// A container is therefore counted whole, and named, even if it is gone before the agent wakes.

#include "owners.h"

enum { CREATED, REMOVED, MOVED };
#define ANY_CPU 0xffffffff

struct notice {
    __u32 kind;
    __u32 number; // CREATED: the slot. MOVED: the task's CPU.
    __u64 id;
    // Only CREATED goes on past here.
    __u64 parent;
    __u64 time;
    char name[256]; // sent up to its end
};
#define SHORT_NOTICE 16

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 256 << 10);
} notices SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(value_size, sizeof(__u32));
    __uint(max_entries, 1); // set by the loader
} spare_slots SEC(".maps");

// Set when a notice found no room. User space then walks the tree again.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, __u32);
    __uint(max_entries, 1);
} overflow SEC(".maps");

static __always_inline void note_overflow(void) {
    __u32 zero = 0, one = 1;
    bpf_map_update_elem(&overflow, &zero, &one, BPF_ANY);
}

static __always_inline void send_short(__u32 kind, __u32 number, __u64 id) {
    __u64 notice[2] = {kind | (__u64)number << 32, id};
    if (bpf_ringbuf_output(&notices, notice, SHORT_NOTICE, 0))
        note_overflow();
}

// Each hierarchy numbers its cgroups by itself, so IDs from the others would collide.
static __always_inline int in_our_hierarchy(struct cgroup *cgroup) {
    if (cgroup_v1)
        return cgroup->root->subsys_mask & (1 << perf_subsystem());
    return cgroup->root->hierarchy_id == 0;
}

SEC("tp_btf/cgroup_mkdir")
int on_mkdir(__u64 *args) {
    struct cgroup *cgroup = (void *)args[0];
    if (!in_our_hierarchy(cgroup) || cgroup->level > MAX_LEVEL)
        return 0;
    __u64 id;
    struct owner *above = inherited_owner(args[0], &id);
    if (!above || above->leaf)
        return 0;

    struct owner owner = {0};
    bpf_map_pop_elem(&spare_slots, &owner.slot);
    id = cgroup->kn->id;
    long refused = bpf_map_update_elem(&owners, &id, &owner, BPF_ANY);

    struct notice notice = {.kind = CREATED, .number = owner.slot, .id = id};
    notice.parent = cgroup->self.parent->cgroup->kn->id;
    notice.time = refused || !owner.slot ? 0 : bpf_ktime_get_ns();
    __u64 length = bpf_probe_read_kernel_str(notice.name, sizeof(notice.name),
                                             BPF_CORE_READ(cgroup, kn, name));
    if (length > sizeof(notice.name) ||
        bpf_ringbuf_output(&notices, &notice, offsetof(struct notice, name) + length, 0)) {
        // A slot that user space never hears of would be lost for good.
        bpf_map_delete_elem(&owners, &id);
        if (owner.slot)
            bpf_map_push_elem(&spare_slots, &owner.slot, 0);
        note_overflow();
    }
    return 0;
}

SEC("tp_btf/cgroup_rmdir")
int on_rmdir(__u64 *args) {
    struct cgroup *cgroup = (void *)args[0];
    __u64 id = cgroup->kn->id;
    if (in_our_hierarchy(cgroup) && bpf_map_lookup_elem(&owners, &id))
        send_short(REMOVED, 0, id);
    return 0;
}

// A task that is moved while it runs on another CPU causes no switch there, and a program cannot
// reach that CPU. User space can.
SEC("tp_btf/cgroup_attach_task")
int on_move(__u64 *args) {
    struct task_struct *task = (void *)args[2];
    struct cgroup *into = (void *)args[0];
    if (!in_our_hierarchy(into))
        return 0;
    if (args[3] && task->signal->nr_threads > 1)
        send_short(MOVED, ANY_CPU, into->kn->id);
    else if (args[2] != bpf_get_current_task())
        send_short(MOVED, task->wake_cpu, into->kn->id);
    return 0;
}
