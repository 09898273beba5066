//! Joins cgroups, pods and policies, keeps the totals, and reports them when they are due.

mod account;
mod reconcile;
mod report;
mod source;
mod status;
mod verdict;
mod workloads;

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use podpmu_crds::Labels;
use podpmu_pmu::cgroup::{CgroupId, Change};

pub use self::source::CounterSource;
use self::workloads::{Origin, Workloads};
use crate::discovery::{Place, Pod, Pods, classify};
use crate::export::{Health, NodeIdentity, Output};
use crate::plan::Rule;

/// How long after a change the counters are read, so that a burst of changes costs one read.
const SETTLE: Duration = Duration::from_millis(250);

/// News from the cluster.
pub enum Update {
    Rules(Vec<Rule>),
    NodeLabels(Labels),
    Pod(Box<Pod>),
    AllPods(Vec<Pod>),
}

pub struct Engine {
    source: CounterSource,
    pub output: Output,
    node: NodeIdentity,
    health: Health,
    /// Absent without a cluster.
    pods: Option<Pods>,
    node_labels: Option<Labels>,
    all_rules: Vec<Rule>,
    /// The rules that select this node, in the order in which they are served.
    rules: Vec<Rule>,
    workloads: Workloads,
    /// Workloads to decide on again.
    stale: BTreeSet<CgroupId>,
    /// Intervals count from here, so that workloads with the same one share a read and a request.
    epoch: Instant,
    settle_at: Option<Instant>,
}

impl Engine {
    /// With `rules` it runs without a cluster.
    pub fn new(
        source: CounterSource,
        output: Output,
        node: NodeIdentity,
        rules: Option<Vec<Rule>>,
    ) -> Self {
        let mut engine = Self {
            source,
            output,
            node,
            health: Health::new(),
            pods: rules.is_none().then(Pods::default),
            node_labels: rules.as_ref().map(|_| Labels::new()),
            all_rules: rules.unwrap_or_default(),
            rules: Vec::new(),
            workloads: Workloads::default(),
            stale: BTreeSet::new(),
            epoch: Instant::now(),
            settle_at: None,
        };
        engine.absorb([]);
        engine.epoch = Instant::now();
        engine.schedule_all(engine.epoch);
        engine
    }

    /// Becomes readable when cgroups have changed.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.source.counters.descriptor()
    }

    /// Takes in the updates and the kernel's changes, and says whether the status may differ.
    pub fn absorb(&mut self, updates: impl IntoIterator<Item = Update>) -> bool {
        let mut changed = self.absorb_cgroups();
        let mut rules_may_differ = self.pods.is_none() && self.rules.is_empty();
        for update in updates {
            changed = true;
            rules_may_differ |= matches!(update, Update::Rules(_) | Update::NodeLabels(_));
            match (update, &mut self.pods) {
                (Update::Rules(rules), _) => self.all_rules = rules,
                (Update::NodeLabels(labels), _) => self.node_labels = Some(labels),
                (Update::Pod(pod), Some(pods)) => {
                    let containers = self.workloads.of_pod(&pod.key);
                    if pods.update(*pod) {
                        self.stale.extend(containers);
                    }
                }
                (Update::AllPods(all), Some(pods)) => {
                    pods.replace(all);
                    self.stale.extend(self.workloads.all.keys());
                }
                (_, None) => {}
            }
        }
        // New cgroups first get the series that the old plan has been counting for them.
        self.reconcile();
        if rules_may_differ && self.choose_rules() {
            self.source.apply(&self.rules);
            self.stale.extend(self.workloads.all.keys());
            self.reconcile();
        }
        if changed {
            self.settle_at.get_or_insert(Instant::now() + SETTLE);
        }
        changed
    }

    fn absorb_cgroups(&mut self) -> bool {
        let changes = self.source.counters.changes();
        let (any, now) = (!changes.is_empty(), Instant::now());
        for change in changes {
            match change {
                Change::Appeared { id, path, born } => {
                    let origin = match classify(&path) {
                        Place::Container { pod, id } => Origin::Container { pod, id },
                        Place::Other if self.pods.is_none() => Origin::Cgroup(path),
                        _ => continue,
                    };
                    self.stale.insert(self.workloads.appeared(id, origin, born));
                }
                Change::Vanished(id) => self.workloads.vanished(id, now),
            }
        }
        any
    }

    /// Says whether the rules for this node have changed. If so, all counts so far are booked.
    fn choose_rules(&mut self) -> bool {
        let Some(labels) = &self.node_labels else { return false };
        let mut rules: Vec<_> =
            self.all_rules.iter().filter(|rule| rule.selects_node(labels)).cloned().collect();
        // A cluster policy has no namespace, and so comes first.
        rules.sort_by(|a, b| a.spec.policy.cmp(&b.spec.policy));
        if rules == self.rules {
            return false;
        }
        self.read(&self.workloads.all.keys().copied().collect::<Vec<_>>());
        self.rules = rules;
        true
    }

    /// Books the counts of these workloads, whose keys are sorted.
    fn read(&mut self, keys: &[CgroupId]) {
        let mut cgroups: Vec<_> = keys
            .iter()
            .filter_map(|key| self.workloads.all.get(key))
            .flat_map(|it| &it.cgroups)
            .copied()
            .collect();
        cgroups.sort_unstable();
        self.source.counters.read(
            |cgroup| cgroups.binary_search(&cgroup).is_ok(),
            |cgroup, event, delta| {
                if let Some(workload) = self.workloads.of_cgroup_mut(cgroup) {
                    workload.account.add(event, delta);
                }
            },
        );
    }
}
