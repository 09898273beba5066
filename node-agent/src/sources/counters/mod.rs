//! The counters, kept in step with the policies, the CPUs and the other users of the PMU.

mod account;
mod counted;
pub mod isolation;
mod vitals;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use podpmu_crds::{EventStatus, Gap};
use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::counters::{Backend, Counters, EventId, Placement, Sink, trial};
use podpmu_pmu::cpus::{self, Cpu};
use podpmu_pmu::events::{Catalog, Encoding, Pmu, parse};
use podpmu_pmu::lacks_descriptors;
use podpmu_pmu::topology::Topology;
use podpmu_pmu::{Problem, monotonic_nanos};

pub use self::account::Account;
pub use self::counted::Counted;
pub use self::vitals::Trouble;
use self::vitals::Vitals;
use super::Settings;
use crate::discovery::is_container;
use crate::export::Metric;
use crate::plan::{Machine, Plan, Rule, Wants, add_gap, gap, plan};

/// How soon to plan again while another tool holds counters, or descriptors have run out.
const RETRY: Duration = Duration::from_secs(5);
/// Intel's top-down metrics are fractions in eight bits, which grow coarse unless they are read.
const TOPDOWN_READS: Duration = Duration::from_secs(5);

pub struct CounterSource {
    pub counters: Counters,
    pub settings: Settings,
    pub plan: Plan,
    /// Those that are counted on.
    pub cpus: Vec<Cpu>,
    /// Whether there are others, which must not be interrupted.
    pub spares_cpus: bool,
    /// Empty unless a rule needs it.
    pub topology: Topology,
    /// By position in the plan's series.
    pub counted: BTreeMap<usize, Rc<Counted>>,
    /// While isolated CPUs are left out: the counter of CPU time, and the gap that says so.
    pub isolation: Option<(EventId, Gap)>,
    /// When to plan again, and when to read everything, whatever the policies do.
    pub replan_at: Option<Instant>,
    pub read_at: Option<Instant>,
    planned_at: Instant,
    vitals: Vitals,
    /// Since when the bpf back end has each counter, on the monotonic clock.
    in_bpf_since: BTreeMap<EventId, u64>,
}

struct Kernel<'a> {
    cpus: &'a Result<Vec<Cpu>, Problem>,
    catalog: &'a Catalog,
    calibration: Option<Result<(), Problem>>,
}

impl Machine for Kernel<'_> {
    fn is_in_use(&self, pmu: &Pmu) -> bool {
        self.cpus.as_ref().map_or(true, |cpus| cpus.iter().any(|cpu| pmu.covers(cpu.id)))
    }

    fn opens(&mut self, encoding: &Encoding) -> Result<(), Problem> {
        trial::opens(encoding, self.cpus.as_ref().map_err(Problem::clone)?)?;
        if !encoding.needs_counter() {
            return Ok(());
        }
        self.calibration.get_or_insert_with(|| trial::calibrate(self.catalog)).clone()
    }

    fn fits(&mut self, encodings: &[Encoding]) -> bool {
        self.cpus.as_ref().is_ok_and(|cpus| trial::fits(encodings, cpus))
    }
}

/// What a policy with only this rule would get. Nothing stays open.
pub fn try_plan(rule: Rule, catalog: &Catalog, settings: &Settings) -> Plan {
    let cpus = cpus::not_isolated(&settings.roots.sys);
    let mut kernel = Kernel { cpus: &cpus, catalog, calibration: None };
    plan(&[rule], catalog, settings.cap, &mut kernel, &Plan::default())
}

impl CounterSource {
    pub fn start(settings: Settings) -> Result<Self, Problem> {
        Ok(Self {
            counters: Counters::start(&settings.hierarchy, settings.backend, is_container)?,
            settings,
            plan: Plan::default(),
            cpus: Vec::new(),
            spares_cpus: false,
            topology: Topology::default(),
            counted: BTreeMap::new(),
            isolation: None,
            replan_at: None,
            read_at: None,
            planned_at: Instant::now(),
            vitals: Vitals::default(),
            in_bpf_since: BTreeMap::new(),
        })
    }

    pub fn apply(&mut self, rules: &[Rule]) {
        let catalog = Catalog::read(&self.settings.roots);
        let mut cpus = cpus::online(&self.settings.roots.sys);
        let may_interrupt = rules.iter().any(Rule::interrupts_isolated_cpus);
        let spared = cpus
            .iter_mut()
            .flat_map(|cpus| cpus.extract_if(.., |it| it.isolated && !may_interrupt));
        let spared: Vec<_> = spared.map(|cpu| cpu.id.to_string()).collect();

        let by_zone = rules.iter().any(|rule| Wants::of(rule, 0).zones());
        let needs_topology = by_zone
            || rules.iter().any(|it| it.spec.uncore_sets.len() + it.spec.uncore_events.len() > 0);
        self.topology = if needs_topology {
            Topology::read(&self.settings.roots.sys)
        } else {
            Topology::default()
        };
        for cpu in cpus.iter_mut().flatten().filter(|_| by_zone) {
            cpu.zone = self.topology.zone_of_cpu.get(&cpu.id).copied().unwrap_or(0);
        }

        let mut kernel = Kernel { cpus: &cpus, catalog: &catalog, calibration: None };
        let mut plan = plan(rules, &catalog, self.settings.cap, &mut kernel, &self.plan);
        let clock = || {
            catalog.resolve(parse("cpu-clock").ok()?.first()?.first()?).ok()?.pop()?.encodings.pop()
        };
        self.isolation =
            clock().filter(|_| !spared.is_empty() && !plan.groups.is_empty()).map(|clock| {
                let message =
                    format!("nothing is counted on the isolated CPUs {}", spared.join(","));
                (plan.add_unreported(clock, &self.plan), gap(&isolation::left_out(message), None))
            });
        let knows_cpus = cpus.is_ok();
        (self.cpus, self.spares_cpus) = (cpus.unwrap_or_default(), !spared.is_empty());
        let placements = self.counters.set_plan(&plan.groups, &plan.tiers(rules), &self.cpus);
        self.plan = plan;
        self.vitals
            .watch(self.plan.counters().filter(|it| it.encoding.needs_counter()).map(|it| it.id));
        self.describe_series(&placements);

        self.planned_at = Instant::now();
        let mut gaps = self.plan.grants.iter().flat_map(|it| &it.gaps);
        let may_pass =
            !knows_cpus || gaps.any(|it| it.reason == "CountersBusy") || lacks_descriptors();
        self.replan_at = may_pass.then(|| self.planned_at + RETRY);
        let has_topdown = self.plan.counters().any(|it| it.encoding.leader().is_some());
        self.read_at = has_topdown.then(|| self.planned_at + TOPDOWN_READS);
    }

    fn describe_series(&mut self, placements: &[Placement]) {
        let groups = self.plan.groups.iter().zip(placements);
        let placed: BTreeMap<_, _> = groups
            .flat_map(|(group, at)| {
                group.iter().map(move |it| (it.id, (at, it.encoding.needs_counter())))
            })
            .collect();
        let now = monotonic_nanos();
        let in_bpf = placed.iter().filter(|(_, (at, _))| **at == Placement::Bpf);
        self.in_bpf_since =
            in_bpf.map(|(id, _)| (*id, *self.in_bpf_since.get(id).unwrap_or(&now))).collect();

        self.counted.clear();
        for index in 0..self.plan.series.len() {
            let series = &self.plan.series[index];
            let (mut without_bpf, mut refusal, mut hardware) = (None, None, false);
            for &(placement, needs_counter) in
                series.recipe.inputs().filter_map(|id| placed.get(id))
            {
                hardware |= needs_counter;
                match placement {
                    Placement::Bpf => {}
                    Placement::Cgroup { why } => without_bpf = Some(why.to_string()),
                    Placement::Refused(problem) => refusal = Some(problem),
                }
            }
            if let Some(problem) = refusal {
                self.plan.withdraw(index, problem);
                continue;
            }
            let since = series.recipe.inputs().map(|id| self.in_bpf_since.get(id).copied());
            let counted = Counted {
                recipe: series.recipe.clone(),
                metric: Metric::of_event(&series.recipe.name, series.recipe.scale, None),
                hardware,
                proven: false.into(),
                from_birth_since: since
                    .collect::<Option<Vec<_>>>()
                    .and_then(|it| it.into_iter().max()),
                status: EventStatus {
                    name: series.recipe.name.label(),
                    backend: if without_bpf.is_some() { Backend::Cgroup } else { Backend::Bpf }
                        .to_string(),
                    backend_reason: without_bpf,
                    split: series.split,
                },
            };
            self.counted.insert(index, Rc::new(counted));
        }
        self.update_proofs();
    }

    /// The series of a generic event or a member of a set, in both modes.
    pub fn portable(&self, event: &str) -> Option<Rc<Counted>> {
        self.counted.values().find(|it| it.recipe.name.portable && it.status.name == event).cloned()
    }

    fn update_proofs(&self) {
        for counted in self.counted.values() {
            let is_believed = |id: &EventId| self.vitals.is_believed(*id);
            let is_sane = counted
                .recipe
                .inputs()
                .all(|&id| self.vitals.trouble(id) != Some(Trouble::Impossible));
            counted.proven.set(
                is_sane
                    && counted.recipe.parts.iter().any(|part| part.inputs.iter().all(is_believed)),
            );
        }
    }

    /// Gives the differences of at least the `wanted` cgroups. Says whether the status may differ.
    pub fn read(&mut self, wanted: impl Fn(CgroupId) -> bool, mut sink: impl Sink) -> bool {
        self.counters.read(wanted, |cgroup, id, delta| {
            if delta.enabled > 0 {
                self.vitals.observe(id, delta);
            }
            sink(cgroup, id, delta);
        });
        let changed = self.vitals.conclude();
        self.update_proofs();
        if self.vitals.any_is_starved() {
            self.replan_at.get_or_insert(self.planned_at + RETRY);
        }
        changed
    }

    /// Whether to read everything now, though no report is due.
    pub fn take_early_read(&mut self, now: Instant) -> bool {
        self.read_at.as_mut().filter(|at| **at <= now).map(|at| *at = now + TOPDOWN_READS).is_some()
    }

    /// How many totals, and how many coverages, the rule at this position gets for each container.
    pub fn series_of(&self, rule: usize) -> (usize, usize) {
        let granted = || self.plan.grants[rule].series.iter().filter_map(|it| self.counted.get(it));
        let covered = granted().filter(|it| it.hardware).map(|it| &it.metric.group);
        (granted().filter(|it| it.proven.get()).count(), BTreeSet::from_iter(covered).len())
    }

    /// What the rule at this position was refused, and which of its events do not count.
    pub fn gaps(&self, rule: usize) -> Vec<Gap> {
        let grant = &self.plan.grants[rule];
        let mut gaps = grant.gaps.clone();
        for counted in grant.series.iter().filter_map(|it| self.counted.get(it)) {
            let troubles = counted.recipe.inputs().filter_map(|&id| self.vitals.trouble(id));
            let mut troubles =
                troubles.filter(|it| *it != Trouble::Silent || !counted.proven.get());
            if let Some(trouble) = troubles.next() {
                add_gap(&mut gaps, &counted.status.name, &trouble.into());
            }
        }
        gaps
    }
}
