//! Which code is responsible: call chains, load latency and regions.
//!
//! ```text
//! samplers ─► owners ─► recording ─► profile
//!    └─► processes ─► names ─► files ─► symbols
//!             └─────► regions ───┘
//! ```

mod bin;
mod chain;
mod collect;
mod files;
mod maps;
mod names;
mod owners;
mod processes;
mod recording;
mod regions;
mod samplers;

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use podpmu_crds::Gap;
use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::events::Catalog;
use podpmu_pmu::inspector::Inspector;
use podpmu_pmu::sampling::MemoryNodes;
use podpmu_pmu::{Problem, Reason, monotonic_nanos};

use self::files::{Door, Files};
use self::names::Names;
use self::owners::Owners;
use self::processes::Processes;
use self::recording::Recording;
use self::regions::Regions;
pub use self::regions::uprobe_type;
use self::samplers::Samplers;
use super::counters::CounterSource;
use super::kinds::{LOAD_LATENCY, SAMPLES};
use crate::export::profile::Profile;
use crate::export::{Ledger, Metrics, Point, SeriesId, unix_nanos};
use crate::plan::sampling::{self, Grant, Measure, View};
use crate::plan::{Rule, SessionId, gap};

/// The kinds of data source that a histogram of load latency may have.
const SOURCES: usize = 8;

struct Container {
    cgroups: Vec<CgroupId>,
    views: Vec<Rc<View>>,
    recordings: Vec<Recording>,
    door: Door,
    /// Its `read_at` is where the next profile starts.
    ledger: Ledger,
}

pub struct Profiler {
    /// Absent where the agent may not look into other processes.
    files: Option<Files>,
    samplers: Samplers,
    /// One for each rule.
    grants: Vec<Grant>,
    regions: Regions,
    containers: HashMap<CgroupId, Container>,
    owners: Owners,
    processes: Processes,
    names: Names,
    nodes: MemoryNodes,
    metrics: Metrics,
    rounds: u64,
    /// When to empty the rings, if none fills up before.
    pub due: Option<Instant>,
    /// How often the node's own series are due.
    pub interval: Option<Duration>,
}

impl Profiler {
    pub fn new(inspector: Option<Inspector>) -> Result<Self, Problem> {
        Ok(Self {
            files: inspector.map(Files::new),
            samplers: Samplers::new()?,
            grants: Vec::new(),
            regions: Regions::default(),
            containers: HashMap::default(),
            owners: Owners::default(),
            processes: Processes::default(),
            names: Names::default(),
            nodes: MemoryNodes::default(),
            metrics: Metrics::default(),
            rounds: 0,
            due: None,
            interval: None,
        })
    }

    /// Becomes readable when it is time to [`Self::collect`].
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.samplers.waker.descriptor()
    }

    /// Call it after the counters have had the same rules, and then select each workload again.
    pub fn apply(&mut self, rules: &[Rule], counters: &CounterSource) {
        let is_on = |rule: &Rule| rule.profiles() && rule.idle.is_none();
        let ready = match self.files {
            None => Err(switched_off()),
            Some(_) if rules.iter().any(Rule::samples) => {
                counters.settings.hierarchy.check_for_samples()
            }
            Some(_) => Ok(()),
        };
        let (watched, cpus) = (rules.iter().any(is_on) && ready.is_ok(), &counters.cpus);
        let catalog = watched.then(|| Catalog::read(&counters.settings.roots));
        let mut old = self.samplers.close_all(cpus);
        self.grants = match &catalog {
            Some(catalog) => {
                sampling::plan(rules, catalog, |it| self.samplers.open(it, &mut old, catalog))
            }
            None => rules.iter().map(|_| Grant::default()).collect(),
        };
        drop(old);
        self.regions.apply(rules, catalog.as_ref(), counters);

        let is_busy = self.samplers.any() || self.regions.any();
        let with_data = self.samplers.any_has_addresses();
        let ready =
            ready.and_then(|()| self.samplers.watch_processes(is_busy.then_some(with_data)));
        match &ready {
            Ok(false) => {}
            Ok(true) => {
                self.processes.forget_all();
                self.processes.with_data = with_data;
                self.nodes = MemoryNodes::read(&counters.settings.roots.sys);
            }
            Err(problem) => {
                self.samplers.close_all(cpus);
                for (grant, rule) in self.grants.iter_mut().zip(rules) {
                    *grant = Grant {
                        views: Vec::new(),
                        gaps: Vec::from_iter(
                            is_on(rule).then(|| gap(problem, Some("profiling".into()))),
                        ),
                    };
                }
            }
        }
        let mut views = self.grants.iter().flat_map(|it| &it.views);
        match &mut self.files {
            // Now, so that the status can say if they are hidden.
            Some(files) if views.any(|it| it.kernel_frames) => drop(self.names.read_kernel(files)),
            _ if !is_busy => self.names = Names::default(),
            _ => {}
        }
        self.due = (is_busy && ready.is_ok()).then(Instant::now);
        let sampling =
            rules.iter().zip(&self.grants).filter(|it| exported(&it.1.views).next().is_some());
        self.interval = sampling.map(|it| it.0.interval()).min();
    }

    fn views_of(&self, rules: &[usize]) -> Vec<Rc<View>> {
        rules
            .iter()
            .filter_map(|&it| self.grants.get(it))
            .flat_map(|it| it.views.iter().cloned())
            .collect()
    }

    /// Whether the rules at these positions would end a profile or a series that a workload has.
    pub fn would_change(&self, key: CgroupId, rules: &[usize]) -> bool {
        let Some(container) = self.containers.get(&key) else { return false };
        let (old, new) = (&container.views, self.views_of(rules));
        let is_same = |(a, b): (&Rc<View>, &Rc<View>)| Rc::ptr_eq(&a.measure, &b.measure) && a == b;
        exported(old).count() != exported(&new).count()
            || !exported(old).zip(exported(&new)).all(is_same)
            || self.regions.would_lose(key, rules)
    }

    /// A workload whose name is not known yet is sampled, and gets no markers.
    pub fn select(
        &mut self,
        key: CgroupId,
        rules: &[usize],
        cgroups: &[CgroupId],
        tree: &Tree,
        is_named: bool,
    ) {
        let views = self.views_of(rules);
        let has_regions = self.regions.select(key, if is_named { rules } else { &[] }, cgroups);
        if views.is_empty() && !has_regions && !self.containers.contains_key(&key) {
            return;
        }
        let container = self.containers.entry(key).or_insert_with(|| Container {
            cgroups: Vec::new(),
            views: Vec::new(),
            recordings: Vec::new(),
            door: Door::default(),
            ledger: Ledger::new(unix_nanos()),
        });
        if exported(&container.views).next().is_none() {
            container.ledger.read_at = unix_nanos();
        }
        let is_over =
            |it: &mut Recording| !views.iter().any(|view| Rc::ptr_eq(&view.measure, &it.measure));
        for recording in container.recordings.extract_if(.., is_over) {
            // Its name had not come yet. That is a loss only if the event is still wanted.
            let successor = views.iter().find(|it| it.measure.is_like(&recording.measure));
            successor.inspect(|it| self.samplers.count_as_lost(&it.measure, recording.len()));
        }
        if views.is_empty() && !has_regions {
            container.door = Door::default();
        }
        container.door.extent = tree.extent(key);
        self.owners.set(key, cgroups, !views.is_empty());
        (container.views, container.cgroups) = (views, cgroups.into());
    }

    pub fn forget(&mut self, key: CgroupId) {
        if let Some(container) = self.containers.remove(&key) {
            self.owners.set(key, &container.cgroups, false);
            self.regions.forget(key);
        }
    }

    pub fn has_samples(&self, key: CgroupId) -> bool {
        self.containers.get(&key).is_some_and(|it| !it.recordings.is_empty())
    }

    pub fn has_sampler(&self, rule: usize) -> bool {
        self.grants.get(rule).is_some_and(|it| !it.views.is_empty())
    }

    /// A session's samples that have found no room, since the last call.
    pub fn take_lost(&mut self, session: SessionId) -> u64 {
        self.samplers.take_lost(session)
    }

    /// The workload's samples since the last call: those of a session, or else those to export.
    pub fn take_profiles(&mut self, key: CgroupId, session: Option<SessionId>) -> Vec<Profile> {
        let Some(Container { views, recordings, ledger, .. }) = self.containers.get_mut(&key)
        else {
            return Vec::new();
        };
        let (now, mut profiles) = (unix_nanos(), Vec::new());
        // A session's profile starts with its first sample.
        let start = if session.is_some() { now } else { ledger.read_at };
        let offset = now.wrapping_sub(monotonic_nanos());
        for view in views.iter().filter(|it| it.measure.session == session) {
            let taken =
                recordings.extract_if(.., |it| Rc::ptr_eq(&it.measure, &view.measure)).next();
            let profile = taken.and_then(|it| it.into_profile(views, start, now, offset));
            if session.is_none() {
                book(ledger, &mut self.metrics, &view.measure, profile.as_ref());
            }
            profiles.extend(profile);
        }
        if session.is_none() {
            ledger.read_at = now;
        }
        profiles
    }

    /// Call it after [`Self::take_profiles`].
    pub fn close_interval(&mut self, key: CgroupId, time: u64) -> Vec<Point<'_>> {
        let own =
            self.containers.get_mut(&key).into_iter().flat_map(|it| it.ledger.close_interval(time));
        own.chain(self.regions.close_interval(key, time)).collect()
    }

    pub fn close_node_interval(&mut self, time: u64) -> impl Iterator<Item = Point<'_>> {
        self.samplers.close_interval(&mut self.metrics, time)
    }

    pub fn is_busy(&self) -> bool {
        self.due.is_some()
    }

    /// Whether a workload is measured: for one rule, or for any.
    pub fn measures(&self, key: CgroupId, rule: Option<usize>) -> bool {
        let is_granted = rule.is_none_or(|it| self.has_sampler(it));
        (is_granted && self.containers.get(&key).is_some_and(|it| !it.views.is_empty()))
            || self.regions.measures(key, rule)
    }

    /// The most series that the rule at this position makes for each container, and for the node.
    pub fn series(&self, rule: usize) -> (usize, usize) {
        let views = self.grants.get(rule).map_or(&[][..], |it| &it.views);
        let events = BTreeSet::from_iter(views.iter().map(|it| it.measure.name.label())).len();
        // A histogram has a last bucket, a sum and a count as well.
        let histograms = usize::from(views.iter().any(|it| it.measure.is_latency()))
            * SOURCES
            * (LOAD_LATENCY.bounds.len() + 3);
        (events + histograms + self.regions.series(rule), 2 * events)
    }

    /// What no container gets of the rule at this position.
    pub fn gaps(&self, rule: usize) -> Vec<Gap> {
        let Some(grant) = self.grants.get(rule) else { return Vec::new() };
        let is_hidden =
            self.names.kernel_is_hidden() && grant.views.iter().any(|it| it.kernel_frames);
        let hidden = is_hidden.then(|| {
            let remedy = "It takes the capability SYSLOG, and kernel.kptr_restrict below 2.";
            let problem = Problem::new(
                Reason::KernelSymbolsHidden,
                "the kernel hides its symbols, so its frames show as one",
                remedy,
            );
            gap(&problem, Some("sampling".into()))
        });
        grant.gaps.iter().cloned().chain(hidden).chain(self.regions.gaps(rule)).collect()
    }

    /// What one workload lacks of the rule at this position, and what that concerns.
    pub fn problems(&self, key: CgroupId, rule: usize) -> impl Iterator<Item = (String, &Problem)> {
        let own = self.containers.get(&key).and_then(|it| it.door.problem.as_ref());
        own.map(|it| ("profiling".into(), it)).into_iter().chain(self.regions.problems(key, rule))
    }
}

fn book(ledger: &mut Ledger, metrics: &mut Metrics, measure: &Measure, profile: Option<&Profile>) {
    let samples = profile.map_or(0, |it| it.samples.len());
    ledger.write(metrics, SeriesId(&SAMPLES, 0, measure.name.label().into()), samples as u64);
    for (source, cycles) in profile.into_iter().flat_map(Profile::latencies) {
        ledger.write(metrics, SeriesId(&LOAD_LATENCY, 0, source.into()), cycles);
    }
    if measure.is_latency() {
        ledger.repeat(&LOAD_LATENCY);
    }
}

fn exported(views: &[Rc<View>]) -> impl Iterator<Item = &Rc<View>> {
    views.iter().filter(|it| it.measure.session.is_none())
}

pub fn switched_off() -> Problem {
    Problem::new(
        Reason::PermissionDenied,
        "the agent may not look into other pods' processes, since it lacks CAP_SYS_PTRACE",
        "Set the chart's profiling.enabled to true.",
    )
}
