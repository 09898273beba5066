//! The real agent on this kernel, in cgroups that each test makes and removes.
#![cfg(test)]

mod accuracy;
mod export;
mod lifetimes;
mod rdt;
mod refusals;
mod replanning;
mod sharing;
mod uncore;

const BACKENDS: [&str; 2] = ["bpf", "cgroup"];
const OS: &str = "{interval: 1s, counters: {sets: [os]}}";
