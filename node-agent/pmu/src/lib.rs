//! All of podpmu that touches the kernel, and all of its `unsafe`.
//!
//! [`events`] turns names into encodings, [`cgroup`] follows the cgroup tree, and [`counters`]
//! counts the one in the other. [`machine`], [`privileges`] and [`confinement`] say what is
//! possible here.
//! [`resctrl`] monitors caches and memory by thread, and [`topology`] says where CPUs and caches sit.
//! [`sampling`] records call chains, and the [`inspector`] looks into a [`process`] for their names.
//! [`threads`] counts in single threads, and [`regions`] between two functions. [`waits`] times the run queues.
#![allow(unsafe_code)]

mod bpf;
pub mod cgroup;
pub mod confinement;
pub mod counters;
pub mod cpu_model;
pub mod cpus;
pub mod events;
pub mod inspector;
pub mod machine;
mod perf;
pub mod privileges;
mod problem;
pub mod process;
pub mod regions;
pub mod resctrl;
pub mod sampling;
pub mod threads;
pub mod topology;
pub mod waits;

pub use bpf::Cost;
pub use perf::lacks_descriptors;
pub use problem::{Problem, Reason};

/// Nanoseconds on the clock that the BPF programs read.
pub fn monotonic_nanos() -> u64 {
    nanos_on(rustix::time::ClockId::Monotonic)
}

/// The CPU time of all this process's threads, with their system calls.
pub fn process_cpu_nanos() -> u64 {
    nanos_on(rustix::time::ClockId::ProcessCPUTime)
}

fn nanos_on(clock: rustix::time::ClockId) -> u64 {
    let now = rustix::time::clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The content of a sysfs or procfs file, without its newline.
fn read_trimmed(path: impl AsRef<std::path::Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// In order. A folder that cannot be read has none.
fn file_names(folder: &std::path::Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// A folder that cannot be read has none.
fn subfolders(
    entries: std::io::Result<std::fs::ReadDir>,
) -> impl Iterator<Item = std::fs::DirEntry> {
    entries.into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
}

/// A file with the ID of a process or a thread on each line.
fn read_ids(path: impl AsRef<std::path::Path>) -> Option<Vec<u32>> {
    Some(std::fs::read_to_string(path).ok()?.lines().filter_map(|line| line.parse().ok()).collect())
}
