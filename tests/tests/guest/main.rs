//! The real agent on other kernels, and on an emulated PMU. `tests/lab/guests.sh` runs these, each
//! in the guests that suit it.
#![cfg(test)]

mod clock;
mod contention;
mod cpus;
mod kernels;
mod numa;
mod pmu;
mod profiling;

use podpmu_tests::Cgroups;

const BACKENDS: [&str; 2] = ["bpf", "cgroup"];
const FAULTS: &str = "{interval: 1s, counters: {events: [cpu-clock, cs, minor-faults]}}";

/// These tests take CPUs offline and pin counters, which only a throwaway machine may suffer.
fn cgroups_in_a_guest() -> Cgroups {
    let command_line = std::fs::read_to_string("/proc/cmdline").unwrap();
    assert!(command_line.contains("podpmu_guest"), "this is not a test guest");
    Cgroups::create()
}
