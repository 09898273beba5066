//! Cache occupancy and memory traffic per container, through resctrl's monitoring groups.

mod census;
mod upkeep;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use podpmu_crds::Gap;
use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::resctrl::{Feature, Group, Resctrl, Value};
use podpmu_pmu::{Problem, Reason};

use self::census::{Census, Placement};
use self::watch::Watch;
use super::books::{Book, Books, Flow};
use super::kinds::{OCCUPANCY, TRAFFIC};
use crate::export::{Metrics, SeriesId};
use crate::plan::{Wants, gap};

/// A runtime puts a process into its control group just after its cgroup.
pub const RUNTIME_DELAY: Duration = Duration::from_millis(250);

/// One container's groups.
#[derive(Default)]
struct Held {
    placement: Placement,
    /// Together they have all its threads. Empty while it has a problem.
    groups: BTreeMap<Group, Watch>,
    problem: Option<Problem>,
    lacks_counters: bool,
}

pub struct Rdt {
    root: PathBuf,
    fs: Result<Resctrl, Problem>,
    census: Census,
    held: BTreeMap<CgroupId, Held>,
    /// An earlier agent's groups, each with the time until which its policy may still arrive.
    inherited: BTreeMap<Group, Instant>,
    to_survey: BTreeSet<CgroupId>,
    pub due: Option<Instant>,
}

impl Rdt {
    pub fn new(root: PathBuf) -> Self {
        Self {
            fs: Resctrl::open(&root),
            root,
            census: Census::default(),
            held: BTreeMap::new(),
            inherited: BTreeMap::new(),
            to_survey: BTreeSet::new(),
            // What a killed agent left is cleared up even if no policy asks for RDT.
            due: Some(Instant::now()),
        }
    }

    /// Cache domains come and go with their CPUs.
    pub fn reopen(&mut self) {
        self.fs = Resctrl::open(&self.root);
    }

    pub fn survey_at(&mut self, key: CgroupId, time: Instant) {
        self.to_survey.insert(key);
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub fn holds(&self, key: CgroupId) -> bool {
        self.held.get(&key).is_some_and(|it| !it.groups.is_empty())
    }

    pub fn gaps(&self, wants: Wants) -> Vec<Gap> {
        let fs = match &self.fs {
            Ok(fs) => fs,
            Err(problem) => {
                return Vec::from_iter(wants.rdt().then(|| gap(problem, Some("rdt".into()))));
            }
        };
        let has = |features: &[Feature]| features.iter().any(|it| fs.features.contains(it));
        let lacking = [
            (wants.occupancy && !has(&[Feature::Occupancy]), "rdt.cacheOccupancy"),
            (
                wants.bandwidth && !has(&[Feature::TotalBytes, Feature::LocalBytes]),
                "rdt.memoryBandwidth",
            ),
        ];
        let problem = Problem::new(
            Reason::UnsupportedCpu,
            "this CPU cannot monitor it",
            "Remove it, or use a nodeSelector.",
        );
        lacking.into_iter().filter(|it| it.0).map(|it| gap(&problem, Some(it.1.into()))).collect()
    }

    /// Reads these workloads' groups, and then looks for new threads. Says whether the status may differ.
    pub fn read(&mut self, books: &mut Books, keys: &[CgroupId], tree: &Tree) -> bool {
        let Ok(fs) = &self.fs else { return false };
        let mut any = false;
        for key in keys {
            if let (Some(held), Some(book)) = (self.held.get_mut(key), books.workloads.get_mut(key))
            {
                held.read_occupancy(fs, book, &mut books.metrics);
                held.read_traffic(fs, book, &mut books.metrics);
                // That was an ended container's last read, so its RMID is free.
                if !tree.contains(*key) {
                    *held = Held::default();
                }
                self.to_survey.insert(*key);
                any = true;
            }
        }
        any && self.keep_up(books, tree)
    }
}

impl Held {
    fn read_occupancy(&mut self, fs: &Resctrl, book: &mut Book, metrics: &mut Metrics) {
        if !book.wants.occupancy || self.groups.is_empty() {
            return;
        }
        let (mut sums, mut filled) = (vec![Some(0u64); fs.domains.len()], true);
        for (group, watch) in &mut self.groups {
            let (mut in_all_domains, mut answers) = (0u64, 0);
            for (&domain, sum) in fs.domains.iter().zip(&mut sums) {
                if let Value::Bytes(bytes) = fs.read(group, domain, Feature::Occupancy) {
                    (in_all_domains, answers) = (in_all_domains.saturating_add(bytes), answers + 1);
                    *sum = sum.map(|it| it.saturating_add(bytes));
                } else {
                    *sum = None;
                }
            }
            filled &= watch.has_filled(in_all_domains, answers, Instant::now());
        }
        for (&domain, bytes) in fs.domains.iter().zip(sums).filter(|_| filled) {
            bytes.into_iter().for_each(|it| {
                book.ledger.write(metrics, SeriesId(&OCCUPANCY, domain, "".into()), it)
            });
        }
    }

    fn read_traffic(&mut self, fs: &Resctrl, book: &mut Book, metrics: &mut Metrics) {
        let mut flows: BTreeMap<u32, Flow> = BTreeMap::new();
        self.lacks_counters = false;
        for (group, watch) in &mut self.groups {
            if !book.wants.bandwidth {
                watch.traffic.clear();
                continue;
            }
            for &domain in &fs.domains {
                let [local, total] =
                    [Feature::LocalBytes, Feature::TotalBytes].map(|it| fs.read(group, domain, it));
                self.lacks_counters |= total == Value::Unassigned;
                flows
                    .entry(domain)
                    .or_default()
                    .add(watch.traffic.entry(domain).or_default().advance(local, total));
            }
        }
        let mut any = false;
        for (&domain, flow) in &flows {
            for (locality, bytes) in flow.by_locality() {
                book.ledger.write(metrics, SeriesId(&TRAFFIC, domain, locality.into()), bytes);
                any = true;
            }
        }
        if self.lacks_counters {
            book.flows = None;
        } else if any && book.wants.estimate {
            let unshared = book.flows.get_or_insert_default();
            flows
                .into_iter()
                .for_each(|(domain, flow)| unshared.entry(domain).or_default().add(flow));
        }
    }
}

impl Drop for Rdt {
    fn drop(&mut self) {
        if let Ok(fs) = &self.fs {
            self.census.ours.iter().for_each(|group| drop(fs.remove(group)));
        }
    }
}
