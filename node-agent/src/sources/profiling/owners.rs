//! Whose a sample is. It names its innermost cgroup, which may lie deep within a container.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::HashMap;
use podpmu_pmu::cgroup::{CgroupId, Tree};

const MAX_OTHERS: usize = 1 << 16;
/// At most this share of the time goes into searching, however many cgroups a container makes.
const SEARCH_ONE_IN: u32 = 50;

#[derive(Default)]
pub struct Owners {
    /// The sampled workloads' own cgroups.
    own: BTreeMap<CgroupId, CgroupId>,
    /// Each other one that has been met, and the own cgroup that it is a part of.
    others: HashMap<CgroupId, Option<CgroupId>>,
    has_searched: bool,
    rest_until: Option<Instant>,
}

impl Owners {
    pub fn set(&mut self, workload: CgroupId, cgroups: &[CgroupId], is_sampled: bool) {
        for &cgroup in cgroups {
            if !is_sampled {
                self.own.remove(&cgroup);
            } else if self.own.insert(cgroup, workload).is_none() {
                // Its parts may have been taken for nobody's. They are younger than it.
                self.others.retain(|&id, owner| id < cgroup || owner.is_some());
            }
        }
    }

    pub fn start_round(&mut self) {
        self.has_searched = false;
    }

    pub fn of(&mut self, cgroup: CgroupId, tree: &Tree) -> Option<CgroupId> {
        if let Some(&workload) = self.own.get(&cgroup) {
            return Some(workload);
        }
        if !tree.contains(cgroup) && !self.others.contains_key(&cgroup) {
            self.search(tree);
            self.others.extend(
                (self.has_searched && !self.others.contains_key(&cgroup)).then_some((cgroup, None)),
            );
        }
        self.own.get(self.others.get(&cgroup)?.as_ref()?).copied()
    }

    fn search(&mut self, tree: &Tree) {
        let start = Instant::now();
        if self.has_searched || self.rest_until.is_some_and(|it| start < it) {
            return;
        }
        if self.others.len() > MAX_OTHERS {
            self.others.clear();
        }
        for &own in self.own.keys() {
            self.others
                .extend(tree.extent(own).parts().take(MAX_OTHERS).map(|part| (part, Some(own))));
        }
        (self.has_searched, self.rest_until) =
            (true, Some(start + start.elapsed() * SEARCH_ONE_IN));
    }
}
