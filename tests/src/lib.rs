//! What the kernel tests, the cluster tests and the benchmark share.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a harness fails by panicking"
)]

mod agent;
mod api;
mod browser;
mod cgroups;
mod collector;
mod cpu_limit;
pub mod lab;
mod maps;
mod node;
mod process;
mod profiles;
mod resctrl;
mod samples;
mod terminal;

use std::time::{Duration, Instant};

pub use agent::{Agent, agent_command, limited_agent, policy_file};
pub use api::{Cluster, Writes};
pub use browser::Browser;
pub use cgroups::Cgroups;
pub use collector::{Answer, Collector, Received, Tls};
pub use cpu_limit::CpuLimit;
pub use node::SimulatedNode;
pub use process::{Process, perf_events_of, sibling_binary};
pub use profiles::{Chain, Profiles, program};
pub use resctrl::{Model, Resctrl};
pub use samples::{Sample, Samples};
pub use terminal::Terminal;

/// `kernel.perf_event_paranoid`.
pub fn paranoid() -> i32 {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap()
}

/// Polls until `check` gives a value. The limit only ends a test that would hang.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[track_caller]
pub fn assert_close(what: &str, measured: f64, expected: f64, percent: f64) {
    let off = (measured / expected - 1.0) * 100.0;
    println!("{what}: {measured} against {expected}, {off:+.3}%");
    assert!(off.abs() <= percent, "{what}: {measured} is {off:+.3}% off {expected}");
}
