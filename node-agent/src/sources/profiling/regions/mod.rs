//! Counts calls and events between two markers, for each container.

mod defined;
mod markers;
mod watch;

use std::collections::BTreeMap;
use std::rc::Rc;

use podpmu_crds::{Gap, Region};
use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::events::Catalog;
use podpmu_pmu::regions::{MAX_REGIONS, RegionMeter};
use podpmu_pmu::{Problem, Reason};

use self::defined::Defined;
use self::markers::Markers;
use self::watch::{Reach, Watch};
use super::files::{Door, Files};
use super::processes::Processes;
use crate::export::Point;
use crate::plan::{Rule, add_gap, gap, only_for_the_cluster};
use crate::sources::counters::CounterSource;

/// Regions that have ended keep their totals in case they come back, up to this many a container.
const MAX_WATCHES: usize = 4 * MAX_REGIONS;

#[derive(Default)]
pub struct Regions {
    meter: Option<RegionMeter>,
    markers: Option<Markers>,
    /// In the meter's order.
    defined: Vec<Rc<Defined>>,
    /// Each with its rule's position.
    gaps: Vec<(usize, Gap)>,
    watches: BTreeMap<CgroupId, Vec<Watch>>,
    /// Regions that a workload was refused, and why.
    refused: BTreeMap<CgroupId, Vec<(Rc<Defined>, Problem)>>,
}

impl Regions {
    pub fn any(&self) -> bool {
        self.meter.is_some()
    }

    /// There is no `catalog` if no rule may profile.
    pub fn apply(&mut self, rules: &[Rule], catalog: Option<&Catalog>, counters: &CounterSource) {
        self.gaps.clear();
        let mut wanted: Vec<(usize, &Region)> = Vec::new();
        for (index, rule) in
            rules.iter().enumerate().filter(|it| it.1.idle.is_none() && catalog.is_some())
        {
            for region in &rule.spec.regions {
                if rule.spec.policy.namespace.is_some() {
                    self.refuse(
                        index,
                        region,
                        &only_for_the_cluster("a marker changes the running code"),
                    );
                } else if wanted.len() == MAX_REGIONS {
                    let message = format!("a node counts {MAX_REGIONS} regions");
                    self.refuse(
                        index,
                        region,
                        &Problem::new(
                            Reason::LimitReached,
                            message,
                            "Remove one, or raise this policy's priority.",
                        ),
                    );
                } else {
                    wanted.push((index, region));
                }
            }
        }
        // A thread that is in one region must not come out of another that has taken its place.
        let are_same = self.defined.iter().map(|it| &it.region).eq(wanted.iter().map(|it| it.1));
        let running = self.meter.take().filter(|_| are_same);
        self.defined.clear();
        let Some(catalog) = catalog.filter(|_| !wanted.is_empty()) else { return };
        let series = |rule: usize| {
            counters.plan.grants[rule].series.iter().filter_map(|it| counters.counted.get(it))
        };
        let events = Vec::from_iter(
            wanted.iter().flat_map(|it| series(it.0)).flat_map(|it| it.recipe.inputs()).copied(),
        );
        let (uprobe, meter) = match uprobe_type(catalog).and_then(|it| {
            Ok((it, counters.counters.region_meter(wanted.len(), &events, running)?))
        }) {
            Ok(loaded) => loaded,
            Err(problem) => {
                return wanted
                    .iter()
                    .for_each(|(rule, region)| self.refuse(*rule, region, &problem));
            }
        };
        for (position, (rule, region)) in wanted.into_iter().enumerate() {
            let (counted, others): (Vec<_>, Vec<_>) = series(rule)
                .cloned()
                .partition(|it| it.recipe.inputs().all(|&id| meter.counts(id)));
            let problem = Problem::new(
                Reason::UnsupportedCpu,
                "regions lack what the bpf back end cannot count",
                "The node's status says why.",
            );
            let mut gaps = Vec::new();
            others.iter().for_each(|it| add_gap(&mut gaps, &it.status.name, &problem));
            gaps.retain(|new| !self.gaps.iter().any(|it| (it.0, &it.1) == (rule, new)));
            self.gaps.extend(gaps.into_iter().map(|it| (rule, it)));
            self.defined.push(Rc::new(Defined::new(
                rule,
                position,
                region.clone(),
                meter.markers[position].clone(),
                counted,
            )));
        }
        self.markers.get_or_insert_with(|| Markers::new(uprobe));
        self.meter = Some(meter);
    }

    fn refuse(&mut self, rule: usize, region: &Region, problem: &Problem) {
        self.gaps.push((rule, gap(problem, Some(subject(region)))));
    }

    fn of_rules(&self, rules: &[usize]) -> impl Iterator<Item = &Rc<Defined>> {
        self.defined.iter().filter(|it| rules.contains(&it.rule))
    }

    pub fn would_lose(&self, key: CgroupId, rules: &[usize]) -> bool {
        let mut active = self.watches.get(&key).into_iter().flatten().filter_map(Watch::active);
        active.any(|old| !self.of_rules(rules).any(|new| new.has_all_of(old)))
    }

    /// Says whether the workload has any.
    pub fn select(&mut self, key: CgroupId, rules: &[usize], cgroups: &[CgroupId]) -> bool {
        let (mut granted, mut refused): (Vec<Rc<Defined>>, _) = (Vec::new(), Vec::new());
        let wanted = Vec::from_iter(self.of_rules(rules).cloned());
        let has_room =
            !wanted.is_empty() && self.meter.as_mut().is_some_and(|it| it.admit(key, cgroups));
        for defined in wanted {
            let mut refuse = |message, remedy| {
                refused.push((
                    Rc::clone(&defined),
                    Problem::new(Reason::LimitReached, message, remedy),
                ))
            };
            match granted.iter().find(|it| it.region.name == defined.region.name) {
                _ if !has_room => {
                    refuse("the node has no room for more containers with regions", "Select fewer.")
                }
                Some(first) if first.has_all_of(&defined) => {}
                Some(_) => refuse("another policy has a region of this name there", "Rename one."),
                None => granted.push(defined),
            }
        }
        match refused.is_empty() {
            true => self.refused.remove(&key),
            false => self.refused.insert(key, refused),
        };
        if granted.is_empty() {
            self.meter.iter_mut().for_each(|it| it.release(key));
            self.watches.get_mut(&key).into_iter().flatten().for_each(|it| it.set(None));
            return false;
        }
        let watches = self.watches.entry(key).or_default();
        for watch in &mut *watches {
            let same = granted.extract_if(.., |it| it.region.name == watch.name).next();
            watch.set(same);
        }
        watches.extend(granted.into_iter().map(Watch::new));
        if watches.len() > MAX_WATCHES {
            watches.retain(|it| it.active().is_some());
        }
        true
    }

    pub fn forget(&mut self, key: CgroupId) {
        self.select(key, &[], &[]);
        self.watches.remove(&key);
    }

    pub fn watched(&self) -> Vec<CgroupId> {
        self.watches
            .iter()
            .filter(|it| it.1.iter().any(|it| it.active().is_some()))
            .map(|it| *it.0)
            .collect()
    }

    /// Books a workload's calls, and follows its processes. Says whether the status may differ.
    pub fn keep_up(
        &mut self,
        key: CgroupId,
        pids: Vec<u32>,
        processes: &mut Processes,
        files: &mut Files,
        door: &mut Door,
    ) -> bool {
        let (Some(meter), Some(markers)) = (&mut self.meter, &mut self.markers) else {
            return false;
        };
        let mut reach = Reach { key, pids, meter, markers, processes, files, door };
        self.watches
            .get_mut(&key)
            .into_iter()
            .flatten()
            .fold(false, |changed, it| it.keep_up(&mut reach) | changed)
    }

    pub fn close_interval(&mut self, key: CgroupId, time: u64) -> Vec<Point<'_>> {
        let mut points = Vec::from_iter(
            self.watches
                .get_mut(&key)
                .into_iter()
                .flatten()
                .flat_map(|it| it.account.close_interval(time)),
        );
        points.sort_by_key(|it| &it.metric.name);
        points
    }

    fn watches_of(&self, key: CgroupId, rule: Option<usize>) -> impl Iterator<Item = &Watch> {
        let is_rules = move |watch: &&Watch| {
            let mut own = self.defined.iter().filter(|it| rule.is_none_or(|rule| it.rule == rule));
            watch.active().is_some_and(|active| own.any(|it| it.region == active.region))
        };
        self.watches.get(&key).into_iter().flatten().filter(is_rules)
    }

    pub fn measures(&self, key: CgroupId, rule: Option<usize>) -> bool {
        self.watches_of(key, rule).any(Watch::is_counting)
    }

    pub fn series(&self, rule: usize) -> usize {
        self.of_rules(&[rule]).map(|it| it.series().count()).sum()
    }

    pub fn gaps(&self, rule: usize) -> impl Iterator<Item = Gap> {
        self.gaps.iter().filter(move |it| it.0 == rule).map(|it| it.1.clone())
    }

    pub fn problems(&self, key: CgroupId, rule: usize) -> impl Iterator<Item = (String, &Problem)> {
        let refused =
            self.refused.get(&key).into_iter().flatten().filter(move |it| it.0.rule == rule);
        let met = self
            .watches_of(key, Some(rule))
            .filter_map(|it| Some((it.active()?, it.problem.as_ref()?)));
        met.chain(refused.map(|it| (&it.0, &it.1)))
            .map(|(defined, problem)| (subject(&defined.region), problem))
    }
}

pub fn uprobe_type(catalog: &Catalog) -> Result<u32, Problem> {
    let remedy = "Use one with CONFIG_UPROBE_EVENTS.";
    let none = || Problem::new(Reason::UnsupportedEvent, "this kernel has no uprobes", remedy);
    catalog.instances("uprobe").next().map(|it| it.pmu_type).ok_or_else(none)
}

fn subject(region: &Region) -> String {
    format!("region {}", region.name)
}
