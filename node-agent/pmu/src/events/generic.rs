//! The events that perf names alike on every CPU.

use perf_event_open_sys::bindings::{self as sys, PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::{Encoding, Event, Pmus};

/// The canonical name comes first.
const EVENTS: &[(&[&str], u32, u32)] = &[
    (&["cycles", "cpu-cycles"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES),
    (&["instructions"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS),
    (&["cache-references"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CACHE_REFERENCES),
    (&["cache-misses"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CACHE_MISSES),
    (
        &["branches", "branch-instructions"],
        PERF_TYPE_HARDWARE,
        sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    ),
    (&["branch-misses"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BRANCH_MISSES),
    (&["bus-cycles"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BUS_CYCLES),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        PERF_TYPE_HARDWARE,
        sys::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        PERF_TYPE_HARDWARE,
        sys::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    ),
    (&["ref-cycles"], PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_REF_CPU_CYCLES),
    (&["cpu-clock"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK),
    (&["task-clock"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_TASK_CLOCK),
    (&["page-faults", "faults"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS),
    (&["context-switches", "cs"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
    (&["cpu-migrations", "migrations"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_MIGRATIONS),
    (&["minor-faults"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (&["major-faults"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (&["alignment-faults"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    (&["emulation-faults"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_EMULATION_FAULTS),
    (&["cgroup-switches"], PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CGROUP_SWITCHES),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    EVENTS.iter().flat_map(|(names, ..)| names.iter().copied())
}

pub fn resolve(name: &str, pmus: &Pmus) -> Option<Event> {
    let &(names, pmu_type, config) = EVENTS.iter().find(|(names, ..)| names.contains(&name))?;
    let encoding = |pmu: &str, config, cpus| Encoding {
        pmu: pmu.into(),
        pmu_type,
        config: [config, 0, 0],
        cpus,
    };
    let config = u64::from(config);
    let encodings = if pmu_type == PERF_TYPE_SOFTWARE {
        vec![encoding("software", config, None)]
    } else if pmus.is_hybrid() {
        // The upper half of config says which kind of core is meant.
        let on = |pmu: &super::sysfs::Pmu| {
            encoding(&pmu.name, config | u64::from(pmu.pmu_type) << 32, pmu.cpus.clone())
        };
        pmus.cores().map(on).collect()
    } else {
        vec![encoding(pmus.cores().next().map_or("cpu", |pmu| &pmu.name), config, None)]
    };
    let scale = if name.ends_with("-clock") { 1e-9 } else { 1.0 };
    Some(Event { name: names[0].into(), generic: true, encodings, scale })
}
