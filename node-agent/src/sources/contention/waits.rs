//! What one workload's threads have waited, and for whom.

use std::rc::Rc;

use foldhash::HashMap;
use podpmu_pmu::waits::{BUCKETS, Delays};

/// Who had the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A thread of the same pod.
    Own,
    /// The kernel, or a process outside all pods.
    System,
    Neighbour(Rc<Neighbour>),
    /// One that is not known, or may not be named.
    Rest,
}

/// A pod. Without a cluster it has only its UID, or is some other cgroup.
#[derive(Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Neighbour {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub cgroup: String,
}

/// In nanoseconds.
#[derive(Default)]
pub struct Waits {
    pub throttled: u64,
    pub own: u64,
    pub system: u64,
    pub rest: u64,
    pub neighbours: HashMap<Rc<Neighbour>, u64>,
    pub delay_sum: u64,
    pub delay_buckets: [u64; BUCKETS],
}

/// A piece of a read.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Delays(&'a Delays),
    Held(&'a Holder, u64),
}

impl Waits {
    /// The entry stands for `weight` times as much.
    pub fn add(&mut self, entry: Entry<'_>, weight: f64) {
        let add = |sum: &mut u64, more: u64| *sum += (more as f64 * weight).round() as u64;
        match entry {
            Entry::Held(Holder::Own, nanos) => add(&mut self.own, nanos),
            Entry::Held(Holder::System, nanos) => add(&mut self.system, nanos),
            Entry::Held(Holder::Rest, nanos) => add(&mut self.rest, nanos),
            Entry::Held(Holder::Neighbour(it), nanos) => {
                add(self.neighbours.entry(Rc::clone(it)).or_default(), nanos)
            }
            Entry::Delays(delays) => {
                add(&mut self.throttled, delays.throttled);
                add(&mut self.rest, delays.unexplained);
                add(&mut self.delay_sum, delays.sum);
                self.delay_buckets.iter_mut().zip(delays.buckets).for_each(|it| add(it.0, it.1));
            }
        }
    }

    /// Takes the neighbours out, the worst first.
    pub fn take_neighbours(&mut self) -> Vec<(Rc<Neighbour>, u64)> {
        let mut all = Vec::from_iter(std::mem::take(&mut self.neighbours));
        all.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        all
    }
}
