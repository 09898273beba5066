//! What the sources know of each workload, and what they have measured in it.

use std::collections::BTreeMap;

use podpmu_pmu::Problem;
use podpmu_pmu::cgroup::CgroupId;

use crate::export::{Ledger, Metrics};
use crate::plan::Wants;

pub struct Books {
    pub workloads: BTreeMap<CgroupId, Book>,
    pub node: Ledger,
    pub metrics: Metrics,
}

pub struct Book {
    pub wants: Wants,
    pub cgroups: Vec<CgroupId>,
    pub container_id: Option<String>,
    pub ledger: Ledger,
    /// Why a source measures nothing here, or less than was asked.
    pub rdt_problem: Option<Problem>,
    pub numa_problem: Option<Problem>,
    /// What is not booked yet: CPU time and misses by zone, and MBM's bytes by cache domain.
    pub clock: BTreeMap<usize, u64>,
    pub misses: BTreeMap<usize, u64>,
    pub flows: Option<BTreeMap<u32, Flow>>,
}

/// Bytes of memory traffic from one cache domain. Each is absent if it was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flow {
    pub local: Option<u64>,
    pub remote: Option<u64>,
    /// Where only the total is known.
    pub anywhere: Option<u64>,
}

impl Flow {
    pub fn by_locality(self) -> impl Iterator<Item = (&'static str, u64)> {
        let all = [("local", self.local), ("remote", self.remote), ("", self.anywhere)];
        all.into_iter().filter_map(|(locality, bytes)| Some((locality, bytes?)))
    }

    pub fn add(&mut self, other: Self) {
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        *self = Self {
            local: sum(self.local, other.local),
            remote: sum(self.remote, other.remote),
            anywhere: sum(self.anywhere, other.anywhere),
        };
    }
}

impl Books {
    /// How many series the node and these workloads have.
    pub fn series(&self, keys: &[CgroupId]) -> usize {
        let ledgers = keys.iter().filter_map(|key| self.workloads.get(key)).map(|it| &it.ledger);
        ledgers.chain([&self.node]).map(|it| it.count(|_, _| true)).sum()
    }
}

impl Book {
    pub fn new(now: u64) -> Self {
        Self {
            wants: Wants::default(),
            cgroups: Vec::new(),
            container_id: None,
            ledger: Ledger::new(now),
            rdt_problem: None,
            numa_problem: None,
            clock: BTreeMap::new(),
            misses: BTreeMap::new(),
            flows: None,
        }
    }
}
