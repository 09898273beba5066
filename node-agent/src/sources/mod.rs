//! Where the numbers come from. One source's failure never stops another.
//!
//! The counters, contention and the profiler keep their own accounts. The others write to [`Books`]: they take the rules,
//! are read with the counters, and say what they could not do.

mod books;
pub mod contention;
pub mod counters;
pub mod kinds;
mod numa;
pub mod profiling;
pub mod rdt;
pub mod uncore;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use podpmu_crds::Gap;
use podpmu_pmu::Problem;
use podpmu_pmu::cgroup::{CgroupId, Hierarchy, Tree};
use podpmu_pmu::counters::{Backend, Delta, EventId};
use podpmu_pmu::events::Roots;

use self::books::{Book, Books};
use self::counters::{Counted, CounterSource};
use self::rdt::Rdt;
use self::uncore::Uncore;
use crate::export::{Ledger, Metrics, Point, unix_nanos};
use crate::plan::{Rule, Wants};

/// Stands for the node among the workloads' keys. No cgroup has this ID.
pub const NODE: CgroupId = 0;

#[derive(Clone)]
pub struct Settings {
    pub roots: Roots,
    pub hierarchy: Hierarchy,
    pub resctrl: PathBuf,
    pub backend: Option<Backend>,
    /// The most events for each core PMU.
    pub cap: usize,
}

/// Bytes, over all cache domains.
#[derive(Clone, Copy, Default)]
pub struct RdtTotals {
    pub occupancy: Option<u64>,
    pub traffic: Option<u64>,
    pub remote_traffic: Option<u64>,
}

pub struct Sources {
    books: Books,
    rdt: Rdt,
    pub uncore: Uncore,
    /// The counters' series that are also wanted by zone.
    clock: Option<Rc<Counted>>,
    misses: Option<Rc<Counted>>,
}

fn is_in(series: &Option<Rc<Counted>>, id: EventId) -> bool {
    series.iter().flat_map(|it| it.recipe.inputs()).any(|it| *it == id)
}

impl Sources {
    pub fn new(settings: &Settings) -> Self {
        Self {
            books: Books {
                workloads: Default::default(),
                node: Ledger::new(unix_nanos()),
                metrics: Metrics::default(),
            },
            rdt: Rdt::new(settings.resctrl.clone()),
            uncore: Uncore::default(),
            clock: None,
            misses: None,
        }
    }

    /// Call it after the counters have had the same rules.
    pub fn apply(&mut self, rules: &[Rule], counters: &CounterSource) {
        self.rdt.reopen();
        self.uncore.apply(rules, &counters.settings.roots, &counters.topology, uncore::open);
        self.books.node.read_at = unix_nanos();
        (self.clock, self.misses) =
            (counters.portable("cpu-clock"), counters.portable("llc-misses"));
    }

    pub fn select(
        &mut self,
        key: CgroupId,
        wants: Wants,
        cgroups: &[CgroupId],
        container_id: Option<&str>,
    ) {
        // A book stays while its workload does, so that totals go on after a pause.
        if wants.any() || self.books.workloads.contains_key(&key) {
            let book = self.books.workloads.entry(key).or_insert_with(|| Book::new(unix_nanos()));
            if std::mem::replace(&mut book.wants, wants) != wants {
                book.ledger.read_at = unix_nanos();
                self.rdt.survey_at(key, Instant::now());
            }
            (book.cgroups, book.container_id) = (cgroups.into(), container_id.map(str::to_owned));
        }
    }

    pub fn forget(&mut self, key: CgroupId) {
        if self.books.workloads.remove(&key).is_some() {
            self.rdt.survey_at(key, Instant::now());
        }
    }

    /// A task has been moved into the workload.
    pub fn entered(&mut self, key: CgroupId) {
        if self.books.workloads.get(&key).is_some_and(|it| it.wants.rdt()) {
            self.rdt.survey_at(key, Instant::now() + rdt::RUNTIME_DELAY);
        }
    }

    /// When [`Self::commit`] next has work.
    pub fn next_due(&self) -> Option<Instant> {
        self.rdt.due
    }

    /// Makes the kernel follow the selection. Says whether the status may differ.
    pub fn commit(&mut self, tree: &Tree) -> bool {
        self.rdt.due.is_some_and(|it| it <= Instant::now())
            && self.rdt.keep_up(&mut self.books, tree)
    }

    /// A socket's traffic is shared out over one span of time, so all that have a part in it are
    /// read with the node. The keys are sorted.
    pub fn widen(&self, keys: &[CgroupId]) -> Vec<CgroupId> {
        let mut keys = keys.to_vec();
        if keys.first() == Some(&NODE) && self.uncore.is_counting() {
            keys.extend(
                self.books.workloads.iter().filter(|it| it.1.wants.estimate).map(|it| it.0),
            );
            keys.sort_unstable();
            keys.dedup();
        }
        keys
    }

    pub fn observe(&mut self, key: CgroupId, id: EventId, delta: Delta) {
        let Some(book) = self.books.workloads.get_mut(&key) else { return };
        if book.wants.numa && is_in(&self.clock, id) {
            *book.clock.entry(delta.zone).or_default() += delta.count;
        } else if book.wants.estimate && is_in(&self.misses, id) {
            *book.misses.entry(delta.zone).or_default() += delta.count;
        }
    }

    pub fn is_cpu_time(&self, id: EventId) -> bool {
        is_in(&self.clock, id)
    }

    /// As of the last read, while it is being measured.
    pub fn rdt_totals(&self, key: CgroupId) -> RdtTotals {
        let book = self
            .books
            .workloads
            .get(&key)
            .filter(|it| self.rdt.holds(key) && it.rdt_problem.is_none());
        let Some(Book { ledger, wants, .. }) = book else { return RdtTotals::default() };
        RdtTotals {
            occupancy: ledger.total(&kinds::OCCUPANCY, |_| wants.occupancy),
            traffic: ledger.total(&kinds::TRAFFIC, |_| wants.bandwidth),
            remote_traffic: ledger.total(&kinds::TRAFFIC, |it| wants.bandwidth && it == "remote"),
        }
    }

    /// Call it after the counters of the same workloads. Says whether the status may differ.
    pub fn read(&mut self, keys: &[CgroupId], counters: &CounterSource) -> bool {
        let (tree, topology, now) = (counters.counters.cgroups(), &counters.topology, unix_nanos());
        let series_before = self.books.series(keys);
        let mut changed = self.rdt.read(&mut self.books, keys, tree);
        changed |= numa::read(&mut self.books, keys, tree, topology);
        if keys.first() == Some(&NODE) {
            let has_misses = self.misses.as_ref().is_some_and(|it| it.proven.get());
            changed |= self.uncore.read(&mut self.books, topology, has_misses);
            self.books.node.read_at = now;
            self.books
                .workloads
                .values_mut()
                .for_each(|it| (it.misses, it.flows) = Default::default());
        }
        for key in keys {
            if let Some(book) = self.books.workloads.get_mut(key) {
                book.ledger.read_at = now;
            }
        }
        changed || self.books.series(keys) != series_before
    }

    /// `peak` is the memory bandwidth of one socket, where it has been configured.
    pub fn close_node_interval(&mut self, time: u64, peak: Option<f64>) -> Vec<Point<'_>> {
        self.uncore.write_utilization(&mut self.books, peak);
        self.books.node.close_interval(time).collect()
    }

    pub fn close_interval(&mut self, key: CgroupId, time: u64) -> impl Iterator<Item = Point<'_>> {
        self.books
            .workloads
            .get_mut(&key)
            .into_iter()
            .flat_map(move |it| it.ledger.close_interval(time))
    }

    /// Forgets the CPU time since the last report, which was a part only.
    pub fn discard_cpu_time(&mut self, key: CgroupId) {
        self.books
            .workloads
            .get_mut(&key)
            .into_iter()
            .for_each(|it| it.ledger.discard(&kinds::NUMA_CPU_TIME));
    }

    pub fn measures(&self, key: CgroupId) -> bool {
        self.books.workloads.get(&key).is_some_and(|it| !it.ledger.is_empty())
            || self.rdt.holds(key)
    }

    /// How many series a workload has for these wants.
    pub fn series(&self, key: CgroupId, wants: Wants) -> usize {
        let wanted = [
            (wants.occupancy, kinds::OCCUPANCY),
            (wants.bandwidth, kinds::TRAFFIC),
            (wants.estimate, kinds::ESTIMATED_TRAFFIC),
            (wants.numa, kinds::NUMA_MEMORY),
            (wants.numa, kinds::NUMA_CPU_TIME),
        ];
        let is_wanted = |name: &str, _: &str| wanted.iter().any(|it| it.0 && it.1.name == name);
        self.books.workloads.get(&key).map_or(0, |book| book.ledger.count(is_wanted))
    }

    /// How many series the node itself has for the rule at this position.
    pub fn node_series(&self, index: usize, wants: Wants) -> usize {
        let from_memory = [kinds::ESTIMATED_TRAFFIC.name, kinds::UTILIZATION.name];
        let own = self.books.node.count(|name, word| {
            self.uncore.counts_for(index, name, word)
                || (wants.estimate && from_memory.contains(&name))
        });
        // They share one coverage.
        own + usize::from(own > 0)
    }

    /// What no container gets of the rule at this position.
    pub fn gaps(&self, index: usize, rule: &Rule) -> Vec<Gap> {
        [self.rdt.gaps(Wants::of(rule, index)), self.uncore.gaps(index)].concat()
    }

    /// What one workload lacks of these wants, and from which source.
    pub fn problems(
        &self,
        key: CgroupId,
        wants: Wants,
    ) -> impl Iterator<Item = (&'static str, &Problem)> {
        self.books.workloads.get(&key).into_iter().flat_map(move |book| {
            let all =
                [(wants.rdt(), "rdt", &book.rdt_problem), (wants.numa, "numa", &book.numa_problem)];
            all.into_iter().filter_map(|(wanted, source, problem)| {
                Some((source, problem.as_ref().filter(|_| wanted)?))
            })
        })
    }
}
