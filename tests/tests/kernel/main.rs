//! The real agent on this kernel, in cgroups that each test makes and removes.
#![cfg(test)]

mod accuracy;
mod budget;
mod churn;
mod contention;
mod exhaustion;
mod export;
mod lifetimes;
mod profiles;
mod rdt;
mod refusals;
mod regions;
mod replanning;
mod restarts;
mod sampling;
mod sharing;
mod uncore;

const BACKENDS: [&str; 2] = ["bpf", "cgroup"];
const FAULTS: &str = "{interval: 1s, counters: {events: [minor-faults]}}";
const LOOPBACK: [u8; 4] = [127, 0, 0, 1];
const OS: &str = "{interval: 1s, counters: {sets: [os]}}";

/// What a workload's own start and exit can add to the faults that it is asked for.
const OWN_FAULTS: f64 = 40.0;

#[track_caller]
fn assert_faults(samples: &podpmu_tests::Samples, pages: usize, processes: usize) {
    let extra = samples.event("minor_faults").total() - pages as f64;
    assert!(
        (0.0..OWN_FAULTS * processes as f64).contains(&extra),
        "{extra} more faults than {pages}"
    );
}
