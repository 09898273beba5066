//! What a workload gets from the sources other than the counters.

use super::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wants {
    pub occupancy: bool,
    pub bandwidth: bool,
    pub numa: bool,
    /// Its part of each socket's memory traffic.
    pub estimate: bool,
    /// The position of the first rule that wants RDT. RMIDs go to the lowest first.
    pub rank: usize,
}

impl Wants {
    pub fn of(rule: &Rule, rank: usize) -> Self {
        let spec = &rule.spec;
        let wants = Self {
            occupancy: spec.cache_occupancy,
            bandwidth: spec.memory_bandwidth,
            numa: spec.sets.iter().any(|it| it == "numa"),
            estimate: spec.uncore_sets.iter().any(|it| it == "memory"),
            rank,
        };
        Self::default().and(if rule.idle.is_none() { wants } else { Self::default() })
    }

    pub fn and(self, later: Self) -> Self {
        Self {
            occupancy: self.occupancy || later.occupancy,
            bandwidth: self.bandwidth || later.bandwidth,
            numa: self.numa || later.numa,
            estimate: self.estimate || later.estimate,
            rank: if !self.rdt() && later.rdt() { later.rank } else { self.rank },
        }
    }

    pub fn rdt(self) -> bool {
        self.occupancy || self.bandwidth
    }

    /// Whether the counters must tell sockets and NUMA nodes apart.
    pub fn zones(self) -> bool {
        self.numa || self.estimate
    }

    pub fn any(self) -> bool {
        self.rdt() || self.zones()
    }
}
