//! What each column shows.

use podpmu_crds::session::{Thread, Usage};

use crate::units;

pub struct Column<T> {
    /// For `--sort-by` and JSON.
    pub key: &'static str,
    pub title: &'static str,
    pub format: fn(f64) -> String,
    pub value: Value<T>,
}

/// How a row gets its value from its members.
pub enum Value<T> {
    Sum(fn(&T) -> Option<f64>),
    /// Of the members that have both parts.
    Ratio(fn(&T) -> Option<[f64; 2]>),
}

const fn column<T>(
    key: &'static str,
    title: &'static str,
    format: fn(f64) -> String,
    value: Value<T>,
) -> Column<T> {
    Column { key, title, format, value }
}

fn cpus(number: f64) -> String {
    format!("{number:.3}")
}

fn ratio(number: f64) -> String {
    format!("{number:.2}")
}

#[rustfmt::skip]
pub const OF_CONTAINERS: [Column<Usage>; 8] = [
    column("cpu", "CPU", cpus, Value::Sum(|it| it.event("cpu-clock"))),
    column("wait", "WAIT", cpus, Value::Sum(|it| it.waits.as_ref().map(|it| it.for_others() + it.own))),
    column("throttled", "THROTTLED", cpus, Value::Sum(|it| Some(it.waits.as_ref()?.throttled))),
    column("ipc", "IPC", ratio, Value::Ratio(|it| Some([it.event("instructions")?, it.event("cycles")?]))),
    column("mpki", "MPKI", ratio, Value::Ratio(|it| Some([it.event("llc-misses")?, it.event("instructions")? / 1e3]))),
    column("cache", "CACHE", units::bytes, Value::Sum(|it| it.occupancy)),
    column("bandwidth", "BANDWIDTH", units::bandwidth, Value::Sum(|it| it.traffic)),
    column("switches", "SWITCHES", units::count, Value::Sum(|it| it.event("context-switches"))),
];

#[rustfmt::skip]
pub const OF_THREADS: [Column<Thread>; 5] = [
    column("cpu", "CPU", cpus, Value::Sum(|it| Some(it.cpu))),
    column("wait", "WAIT", cpus, Value::Sum(|it| it.wait)),
    column("ipc", "IPC", ratio, Value::Ratio(|it| it.ipc.map(|[cycles, instructions]| [instructions, cycles]))),
    column("switches", "SWITCHES", units::count, Value::Sum(|it| it.switches)),
    column("faults", "FAULTS", units::count, Value::Sum(|it| Some(it.faults))),
];

pub const NAME: &str = "name";

/// What the table of threads, or of containers, or either can be sorted by.
pub fn keys(of_threads: Option<bool>) -> Vec<&'static str> {
    let containers = OF_CONTAINERS.iter().map(|it| it.key).filter(|_| of_threads != Some(true));
    let mut keys = Vec::from_iter([NAME].into_iter().chain(containers));
    for column in OF_THREADS.iter().filter(|_| of_threads != Some(false)) {
        keys.extend((!keys.contains(&column.key)).then_some(column.key));
    }
    keys
}
