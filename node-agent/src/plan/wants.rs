//! What a workload gets from the sources other than the counters.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wants {
    pub occupancy: bool,
    pub bandwidth: bool,
    pub numa: bool,
    pub contention: bool,
    /// Its part of each socket's memory traffic.
    pub estimate: bool,
    /// Samples, or regions.
    pub profiling: bool,
    /// The position of the first rule that wants RDT. RMIDs go to the lowest first.
    pub rank: usize,
    /// If that rule is a tenant's: its namespace's hash, and the most RMIDs for that.
    pub rmid_ceiling: Option<(u64, u32)>,
}

impl Wants {
    pub fn of(rule: &Rule, rank: usize) -> Self {
        let spec = &rule.spec;
        let wants = Self {
            occupancy: spec.cache_occupancy,
            bandwidth: spec.memory_bandwidth,
            numa: spec.sets.iter().any(|it| it == "numa"),
            contention: rule.times_waits(),
            estimate: spec.uncore_sets.iter().any(|it| it == "memory"),
            profiling: rule.profiles(),
            rank,
            rmid_ceiling: spec
                .max_rmids
                .map(|it| (FixedState::default().hash_one(&spec.policy.namespace), it)),
        };
        Self::default().and(if rule.idle.is_none() { wants } else { Self::default() })
    }

    pub fn and(self, later: Self) -> Self {
        let first = if !self.rdt() && later.rdt() { later } else { self };
        Self {
            occupancy: self.occupancy || later.occupancy,
            bandwidth: self.bandwidth || later.bandwidth,
            numa: self.numa || later.numa,
            contention: self.contention || later.contention,
            estimate: self.estimate || later.estimate,
            profiling: self.profiling || later.profiling,
            ..first
        }
    }

    /// Whether the two differ at most in their claim to an RMID.
    pub fn has_same_series(self, other: Self) -> bool {
        Self { rank: other.rank, rmid_ceiling: other.rmid_ceiling, ..self } == other
    }

    pub fn rdt(self) -> bool {
        self.occupancy || self.bandwidth
    }

    /// Whether the counters must tell sockets and NUMA nodes apart.
    pub fn zones(self) -> bool {
        self.numa || self.estimate
    }

    pub fn any(self) -> bool {
        self.rdt() || self.zones() || self.contention || self.profiling
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixture::rule;

    #[test]
    fn a_tenants_ceiling_binds_only_an_rmid_that_no_earlier_policy_wants() {
        let tenant = rule(
            json!({"policy": {"namespace": "a", "name": "p"}, "cacheOccupancy": true, "maxRmids": 4}),
        );
        let most = |cluster| {
            Wants::of(&rule(cluster), 0).and(Wants::of(&tenant, 1)).rmid_ceiling.map(|it| it.1)
        };
        assert_eq!(most(json!({"sets": ["numa"]})), Some(4));
        assert_eq!(most(json!({"memoryBandwidth": true})), None);
    }
}
