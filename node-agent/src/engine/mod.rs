//! Joins cgroups, pods and policies, keeps the totals, and reports them when they are due.

mod blame;
mod overhead;
mod reconcile;
mod report;
mod sessions;
mod status;
mod verdict;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use podpmu_crds::checks::Check;
use podpmu_crds::{Abilities, Labels};
use podpmu_pmu::cgroup::{CgroupId, Change};
use podpmu_pmu::counters::TIERS;

use self::overhead::Overhead;
use self::workloads::{Origin, Workloads};
use crate::discovery::{Place, Pod, Pods, classify};
use crate::export::{Health, NodeIdentity, Output};
use crate::plan::{Rule, SessionId};
use crate::session::{History, Session};
use crate::sources::contention::Contention;
use crate::sources::counters::CounterSource;
use crate::sources::profiling::Profiler;
use crate::sources::{NODE, Sources};

/// How long after a change the counters are read, so that a burst of changes costs one read.
const SETTLE: Duration = Duration::from_millis(250);

/// How long the wall clock may go unchecked while a policy has an end, since it can be set.
const EXPIRY_CHECK: Duration = Duration::from_secs(60);

/// What the cluster says of this node.
#[derive(Clone, Default, PartialEq)]
pub struct NodeState {
    pub labels: Labels,
    pub paused: bool,
    /// One socket's memory bandwidth, in bytes a second.
    pub peak_bandwidth: Option<f64>,
}

/// News from the cluster, of the CPUs, or of the sessions.
pub enum Update {
    Cpus,
    Sessions,
    /// Shared, since a burst of changes queues many lists.
    Rules(Vec<Arc<Rule>>),
    Node(NodeState),
    Pod(Box<Pod>),
    AllPods(Vec<Pod>),
}

pub struct Engine {
    source: CounterSource,
    others: Sources,
    contention: Contention,
    profiler: Profiler,
    pub overhead: Overhead,
    /// For a node that states none.
    pub peak_bandwidth: Option<f64>,
    pub abilities: Abilities,
    pub checks: Vec<Check>,
    /// NAMESPACE/NAME, if it takes sessions.
    pub own_pod: String,
    sessions: BTreeMap<SessionId, Session>,
    history: History,
    node_due: Option<Instant>,
    pub output: Output,
    node: NodeIdentity,
    health: Health,
    /// Absent without a cluster.
    pods: Option<Pods>,
    node_state: Option<NodeState>,
    /// Absent until the cluster has listed them.
    all_rules: Option<Vec<Arc<Rule>>>,
    has_listed_pods: bool,
    /// How often the policies or the node have changed.
    pub revision: u64,
    /// The rules that select this node, in the order in which they are served.
    rules: Vec<Rule>,
    workloads: Workloads,
    /// Workloads to decide on again.
    stale: BTreeSet<CgroupId>,
    /// Intervals count from here, so that workloads with the same one share a read and a request.
    epoch: Instant,
    settle_at: Option<Instant>,
    /// When to choose the rules again, because one expires or its last pod has gone.
    choose_at: Option<Instant>,
    status_is_stale: bool,
}

impl Engine {
    /// With `rules` it runs without a cluster.
    pub fn new(
        source: CounterSource,
        profiler: Profiler,
        output: Output,
        node: NodeIdentity,
        rules: Option<Vec<Rule>>,
        budget_percent: f64,
    ) -> Self {
        let mut engine = Self {
            others: Sources::new(&source.settings),
            contention: Contention::default(),
            overhead: Overhead::new(budget_percent, Instant::now()),
            peak_bandwidth: None,
            abilities: Abilities::default(),
            checks: Vec::new(),
            own_pod: String::new(),
            sessions: BTreeMap::new(),
            history: History::default(),
            node_due: None,
            source,
            profiler,
            output,
            node,
            health: Health::new(),
            pods: rules.is_none().then(Pods::default),
            node_state: rules.as_ref().map(|_| NodeState::default()),
            has_listed_pods: rules.is_some(),
            all_rules: rules.map(|all| all.into_iter().map(Arc::new).collect()),
            revision: 0,
            rules: Vec::new(),
            workloads: Workloads::default(),
            stale: BTreeSet::new(),
            epoch: Instant::now(),
            settle_at: None,
            choose_at: None,
            status_is_stale: true,
        };
        engine.absorb([]);
        engine.epoch = Instant::now();
        engine.schedule_all(engine.epoch);
        engine
    }

    /// They become readable when cgroups have changed, and when samples must be collected.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.source.counters.descriptor(), self.profiler.descriptor()]
    }

    /// Whether it has heard all that the cluster had to say. Until then its status is no news.
    pub fn is_informed(&self) -> bool {
        self.node_state.is_some() && self.all_rules.is_some() && self.has_listed_pods
    }

    /// Whether the status may have changed since the last call.
    pub fn take_status_change(&mut self) -> bool {
        std::mem::take(&mut self.status_is_stale)
    }

    /// Takes in the updates, the kernel's changes and the passing of time.
    pub fn absorb(&mut self, updates: impl IntoIterator<Item = Update>) {
        let mut changed = self.absorb_cgroups();
        let has_come = |time: Option<Instant>| time.is_some_and(|it| it <= Instant::now());
        let mut must_plan = has_come(self.source.replan_at);
        let mut rules_may_differ =
            has_come(self.choose_at) || (self.pods.is_none() && self.rules.is_empty());
        for update in updates {
            changed = true;
            rules_may_differ |= !matches!(update, Update::Cpus);
            self.revision += u64::from(matches!(update, Update::Rules(_) | Update::Node(_)));
            match (update, &mut self.pods) {
                (Update::Rules(rules), _) => self.all_rules = Some(rules),
                (Update::Node(state), _) => self.node_state = Some(state),
                (Update::Cpus, _) => must_plan = true,
                (Update::Pod(pod), Some(pods)) => {
                    let containers = self.workloads.of_pod(&pod.key);
                    if pods.update(*pod) {
                        self.stale.extend(containers);
                    }
                }
                (Update::AllPods(all), Some(pods)) => {
                    pods.replace(all);
                    self.has_listed_pods = true;
                    self.stale.extend(self.workloads.all.keys());
                }
                (Update::Sessions, _) | (_, None) => {}
            }
        }
        // New cgroups first get the series that the old plan has been counting for them.
        self.reconcile();
        let rules = rules_may_differ.then(|| self.choose_rules()).filter(|it| *it != self.rules);
        if must_plan || rules.is_some() {
            changed = true;
            // Events may change tiers, which only time that all tiers count can bridge.
            self.source.counters.set_level(TIERS, false);
            self.read(&Vec::from_iter(
                [NODE].into_iter().chain(self.workloads.all.keys().copied()),
            ));
            if rules
                .as_ref()
                .is_some_and(|it| !Rule::of_policies(it).eq(Rule::of_policies(&self.rules)))
            {
                self.report_node(true);
            }
            self.rules = rules.unwrap_or_else(|| std::mem::take(&mut self.rules));
            self.source.apply(&self.rules);
            self.others.apply(&self.rules, &self.source);
            self.contention.apply(&self.rules, &self.source);
            self.profiler.apply(&self.rules, &self.source);
            self.schedule_node(Instant::now());
            self.overhead.due = Instant::now();
            self.stale.extend(self.workloads.all.keys());
            self.reconcile();
        }
        if changed {
            self.status_is_stale = true;
            self.settle_at.get_or_insert(Instant::now() + SETTLE);
        }
    }

    fn absorb_cgroups(&mut self) -> bool {
        let had_problem = self.source.counters.watch_problem().is_some();
        let changes = self.source.counters.changes();
        self.status_is_stale |= self.source.counters.watch_problem().is_some() != had_problem;
        let (any, now) = (!changes.is_empty(), Instant::now());
        for cgroup in self.source.counters.take_entered() {
            self.workloads.of_cgroup_mut(cgroup).inspect(|it| self.others.entered(it.cgroups[0]));
        }
        for change in changes {
            match change {
                Change::Appeared { id, path, born } => {
                    // Without a cluster its parent is a workload too, and has just gained a child.
                    if self.pods.is_none() {
                        self.stale.extend(self.source.counters.cgroups().parent(id));
                    }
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

    fn choose_rules(&mut self) -> Vec<Rule> {
        self.choose_at = None;
        let (Some(node), Some(all)) = (&self.node_state, &self.all_rules) else {
            return Vec::new();
        };
        let now = Timestamp::now();
        let rules = Rule::for_node(
            all.iter().map(Arc::as_ref).chain(self.sessions.values().map(|it| &it.rule)),
            &node.labels,
            node.paused,
            self.pods.as_ref(),
            now,
        );
        let soonest = rules.iter().filter_map(|rule| rule.expires_in(now)).min();
        self.choose_at = soonest.map(|left| Instant::now() + left.min(EXPIRY_CHECK));
        rules
    }

    /// When [`Self::collect_samples`] is next needed.
    pub fn samples_due(&self) -> Option<Instant> {
        self.profiler.due
    }

    /// Profiles that have grown too large leave before their interval is over.
    pub fn collect_samples(&mut self, to_the_end: bool) {
        let outcome = self.profiler.collect(self.source.counters.cgroups(), to_the_end);
        if outcome.status_may_differ {
            self.status_is_stale = true;
            self.settle_at.get_or_insert(Instant::now() + SETTLE);
        }
        for key in outcome.full {
            self.hand_out_samples(key);
            match self.workloads.all.get(&key).and_then(|it| it.identity.as_ref()) {
                Some(identity) => {
                    self.output.add_profiles(identity, &self.profiler.take_profiles(key, None))
                }
                None => self.profiler.abandon(key),
            }
        }
    }

    /// Books the counts of these workloads, whose keys are sorted.
    fn read(&mut self, keys: &[CgroupId]) {
        if !keys.is_empty() {
            self.collect_samples(true);
        }
        if !keys.is_empty() || self.contention.due.is_some_and(|it| it <= Instant::now()) {
            self.read_waits();
        }
        let keys = self.others.widen(keys);
        let mut cgroups: Vec<_> = keys
            .iter()
            .filter_map(|key| self.workloads.all.get(key))
            .flat_map(|it| &it.cgroups)
            .copied()
            .collect();
        cgroups.sort_unstable();
        self.read_counters(|cgroup| cgroups.binary_search(&cgroup).is_ok());
        self.status_is_stale |= self.others.read(&keys, &self.source);
    }

    fn read_counters(&mut self, wanted: impl Fn(CgroupId) -> bool) {
        let clock = self.source.isolation.as_ref().map(|it| it.0);
        self.status_is_stale |= self.source.read(wanted, |cgroup, event, delta| {
            if let Some(workload) = self.workloads.of_cgroup_mut(cgroup) {
                workload.account.add(event, delta);
                if workload.wants.zones() {
                    self.others.observe(workload.cgroups[0], event, delta);
                }
                if clock == Some(event) {
                    workload.audit.add(delta);
                }
                for tab in &mut workload.tabs {
                    tab.account.add(event, delta);
                    if clock == Some(event) {
                        tab.audit.add(delta);
                    }
                    if self.others.is_cpu_time(event) {
                        *tab.clock.entry(delta.zone).or_default() += delta.count;
                    }
                }
            }
        });
    }
}
