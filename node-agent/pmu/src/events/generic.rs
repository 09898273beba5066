//! The events that perf names alike on every CPU.

use perf_event_open_sys::bindings as sys;

/// Each list is in the order of the kernel's numbers. An event's canonical name comes first.
const HARDWARE: &[(&[&str], &str)] = &[
    (&["cycles", "cpu-cycles"], "core clock cycles"),
    (&["instructions"], "instructions retired"),
    (&["cache-references"], "cache accesses: L3 on Intel, L2 on AMD, L1 data on Arm"),
    (&["cache-misses"], "misses in that cache"),
    (&["branches", "branch-instructions"], "branches retired"),
    (&["branch-misses"], "branches mispredicted"),
    (&["bus-cycles"], "bus clock cycles"),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], "cycles with nothing to issue"),
    (&["stalled-cycles-backend", "idle-cycles-backend"], "cycles with no room to issue"),
    (&["ref-cycles"], "cycles of a clock that frequency scaling does not change"),
];
const SOFTWARE: &[(&[&str], &str)] = &[
    (&["cpu-clock"], "seconds on a CPU"),
    (&["task-clock"], "seconds on a CPU"),
    (&["page-faults", "faults"], "page faults"),
    (&["context-switches", "cs"], "times that a task left a CPU"),
    (&["cpu-migrations", "migrations"], "times that a task came from another CPU"),
    (&["minor-faults"], "page faults that needed no I/O"),
    (&["major-faults"], "page faults that needed I/O"),
    (&["alignment-faults"], "unaligned accesses that the kernel completed"),
    (&["emulation-faults"], "instructions that the kernel emulated"),
    (&[], "dummy"),
    (&[], "bpf-output"),
    (&["cgroup-switches"], "context switches to another cgroup"),
];

/// With each cache, what it is and the numbers of the operations that it has.
const CACHES: &[(&[&str], &str, &[usize])] = &[
    (&["L1-dcache", "l1-data", "l1-d", "l1d"], "the L1 data cache", &[0, 1, 2]),
    (&["L1-icache", "l1-instruction", "l1-i", "l1i"], "the L1 instruction cache", &[0, 2]),
    (&["LLC", "l2"], "the last-level cache", &[0, 1, 2]),
    (&["dTLB", "d-tlb", "data-tlb"], "the data TLB", &[0, 1, 2]),
    (&["iTLB", "i-tlb", "instruction-tlb"], "the instruction TLB", &[0]),
    (&["branch", "branches", "bpu", "btb", "bpc"], "the branch predictor", &[0]),
    (&["node"], "the local NUMA node", &[0, 1, 2]),
];
/// The singular, the plural, and other names.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

pub(super) struct Generic {
    pub name: String,
    pub attr_type: u32,
    pub config: u64,
}

/// Each event's names, the canonical one first, and what it counts.
pub fn descriptions() -> impl Iterator<Item = (Vec<String>, String)> {
    let plain = HARDWARE.iter().chain(SOFTWARE).filter(|(names, _)| !names.is_empty());
    let plain =
        plain.map(|&(names, what)| (names.iter().map(|&it| it.into()).collect(), what.into()));
    let caches = CACHES.iter().flat_map(|&(names, what, operations)| {
        operations.iter().flat_map(move |&operation| {
            [(0, "go to"), (1, "miss")].map(|(result, verb)| {
                let name = cache_name(names[0], operation, result);
                (vec![name], format!("{} that {verb} {what}", OPERATIONS[operation][1]))
            })
        })
    });
    plain.chain(caches)
}

pub(super) fn find(name: &str) -> Option<Generic> {
    let lists = [(sys::PERF_TYPE_HARDWARE, HARDWARE), (sys::PERF_TYPE_SOFTWARE, SOFTWARE)];
    let plain = lists.into_iter().find_map(|(attr_type, list)| {
        let number = list.iter().position(|(names, _)| names.contains(&name))?;
        Some(Generic { name: list[number].0[0].into(), attr_type, config: number as u64 })
    });
    plain.or_else(|| find_cache(name))
}

/// A cache, then an operation and a result in either order. They default to loads and accesses.
fn find_cache(name: &str) -> Option<Generic> {
    let text = format!("{name}-");
    let mut rest = text.as_str();
    let cache = take(&mut rest, CACHES.iter().map(|it| it.0))?;
    let early_result = take(&mut rest, RESULTS);
    let operation = take(&mut rest, OPERATIONS).unwrap_or(0);
    let result = early_result.or_else(|| take(&mut rest, RESULTS)).unwrap_or(0);
    let (names, _, operations) = CACHES[cache];
    (rest.is_empty() && operations.contains(&operation)).then(|| Generic {
        name: cache_name(names[0], operation, result),
        attr_type: sys::PERF_TYPE_HW_CACHE,
        config: (cache | operation << 8 | result << 16) as u64,
    })
}

/// Takes a name and its dash from the front, and says which list it is in.
fn take<'a>(text: &mut &str, lists: impl IntoIterator<Item = &'a [&'a str]>) -> Option<usize> {
    let (index, rest) = lists.into_iter().enumerate().find_map(|(index, names)| {
        let after = |name: &&str| text.strip_prefix(&format!("{}-", name.to_ascii_lowercase()));
        Some((index, names.iter().find_map(after)?))
    })?;
    *text = rest;
    Some(index)
}

fn cache_name(cache: &str, operation: usize, result: usize) -> String {
    match result {
        0 => format!("{cache}-{}", OPERATIONS[operation][1]),
        _ => format!("{cache}-{}-misses", OPERATIONS[operation][0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbers_are_the_kernels() {
        let cache = |cache: u32, operation: u32, result: u32| cache | operation << 8 | result << 16;
        let (write, miss) =
            (sys::PERF_COUNT_HW_CACHE_OP_WRITE, sys::PERF_COUNT_HW_CACHE_RESULT_MISS);
        for (name, canonical, config) in [
            ("branch-misses", "branch-misses", sys::PERF_COUNT_HW_BRANCH_MISSES),
            ("ref-cycles", "ref-cycles", sys::PERF_COUNT_HW_REF_CPU_CYCLES),
            ("cgroup-switches", "cgroup-switches", sys::PERF_COUNT_SW_CGROUP_SWITCHES),
            ("l1d", "L1-dcache-loads", cache(sys::PERF_COUNT_HW_CACHE_L1D, 0, 0)),
            ("llc-misses", "LLC-load-misses", cache(sys::PERF_COUNT_HW_CACHE_LL, 0, miss)),
            (
                "d-tlb-miss-write",
                "dTLB-store-misses",
                cache(sys::PERF_COUNT_HW_CACHE_DTLB, write, miss),
            ),
            (
                "node-speculative-read",
                "node-prefetches",
                cache(sys::PERF_COUNT_HW_CACHE_NODE, 2, 0),
            ),
        ] {
            let found = find(name).unwrap();
            assert_eq!((found.name.as_str(), found.config), (canonical, config.into()));
        }
        assert!(["itlb-stores", "l1d-loads-loads", "dummy"].iter().all(|it| find(it).is_none()));
    }

    #[test]
    fn every_listed_name_resolves_to_its_first() {
        for (names, _) in descriptions() {
            names
                .iter()
                .for_each(|it| assert_eq!(find(&it.to_lowercase()).unwrap().name, names[0]));
        }
    }
}
