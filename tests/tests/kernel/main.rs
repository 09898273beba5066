//! The real agent on this kernel, in cgroups that each test makes and removes.
#![cfg(test)]

mod accuracy;
mod contention;
mod export;
mod lifetimes;
mod profiles;
mod rdt;
mod refusals;
mod regions;
mod replanning;
mod sampling;
mod sharing;
mod uncore;

const BACKENDS: [&str; 2] = ["bpf", "cgroup"];
const OS: &str = "{interval: 1s, counters: {sets: [os]}}";
