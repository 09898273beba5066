//! What each socket's memory controllers, links and power meters count.

mod estimate;
pub mod probes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use podpmu_crds::Gap;
use podpmu_pmu::counters::{Delta, SocketCounter};
use podpmu_pmu::events::{Catalog, Encoding, Roots};
use podpmu_pmu::topology::Topology;
use podpmu_pmu::{Problem, Reason, cpus};

use self::estimate::Measured;
use self::probes::Measure;
use super::books::Books;
use super::counters::{Trouble, isolation};
use super::kinds::{SOCKET_EVENTS, SOCKET_TRAFFIC, UTILIZATION};
use crate::export::SeriesId;
use crate::plan::{Rule, add_gap, only_for_the_cluster};

/// Each takes a descriptor on every instance of its PMU, and there can be a hundred of those.
const MAX_NAMED_EVENTS: usize = 16;

pub type Counter = Box<dyn FnMut() -> Option<Delta>>;

pub fn open(encoding: &Encoding, cpu: u32) -> Result<Counter, Problem> {
    let mut counter = SocketCounter::open(encoding, cpu)?;
    Ok(Box::new(move || counter.read()))
}

struct Running {
    measure: Measure,
    /// The position of each counter's encoding, its CPU and its socket.
    places: Vec<(usize, u32, u32)>,
    counters: Vec<Counter>,
    /// Absent until it is first read. Some machines list a meter that never moves.
    has_counted: Option<bool>,
    /// The rules that want it, and what each calls it.
    wanted_by: Vec<(usize, String)>,
}

#[derive(Default)]
pub struct Uncore {
    running: Vec<Running>,
    /// As they were when those were opened.
    cpus: Vec<cpus::Cpu>,
    refused: Vec<Vec<Gap>>,
    /// The shortest of the rules that get anything.
    pub interval: Option<Duration>,
    peaks: BTreeMap<u32, f64>,
    /// Since the last report: when that was, and each socket's bytes.
    since_report: Option<(Instant, BTreeMap<u32, u64>)>,
}

impl Uncore {
    pub fn is_counting(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn apply(
        &mut self,
        rules: &[Rule],
        roots: &Roots,
        topology: &Topology,
        mut open: impl FnMut(&Encoding, u32) -> Result<Counter, Problem>,
    ) {
        let mut before = std::mem::take(&mut self.running);
        (self.refused, self.interval, self.peaks) =
            (vec![Vec::new(); rules.len()], None, topology.peaks.clone());
        let may_interrupt = rules.iter().any(Rule::interrupts_isolated_cpus);
        let machine = std::cell::LazyCell::new(|| {
            (Catalog::read(roots), cpus::online(&roots.sys).unwrap_or_default())
        });
        // An event on a CPU that has been offline stands still for good.
        before.retain(|_| self.cpus == machine.1);
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.idle.is_none()) {
            let sets =
                rule.spec.uncore_sets.iter().flat_map(|name| probes::of_set(name, &machine.0));
            let events =
                rule.spec.uncore_events.iter().map(|it| match rule.spec.policy.namespace {
                    Some(_) => (
                        it.clone(),
                        Err(only_for_the_cluster(
                            "uncore events by name reveal what other pods do",
                        )),
                    ),
                    None => (it.clone(), probes::of_events(it, &machine.0)),
                });
            for (shown, measures) in sets.chain(events) {
                let kept = self.running.len();
                let started = measures.and_then(|measures| {
                    measures.into_iter().try_for_each(|measure| {
                        let spared = |cpu| {
                            !may_interrupt && machine.1.iter().any(|it| it.id == cpu && it.isolated)
                        };
                        let places = places(&measure, topology, spared)?;
                        self.start(measure, places, &mut before, &mut open)?
                            .wanted_by
                            .push((index, shown.clone()));
                        Ok(())
                    })
                });
                match started {
                    Ok(()) => {
                        self.interval = self.interval.into_iter().chain([rule.interval()]).min()
                    }
                    // Reads without their writes would pass for all the traffic.
                    Err(problem) => {
                        self.running.truncate(kept);
                        add_gap(&mut self.refused[index], &shown, &problem);
                    }
                }
            }
        }
        self.cpus = self.running.first().map(|_| machine.1.clone()).unwrap_or_default();
        let counts_memory = self.running.iter().any(|it| it.measure.kind == SOCKET_TRAFFIC);
        self.since_report = counts_memory
            .then(|| self.since_report.take().unwrap_or((Instant::now(), BTreeMap::new())));
    }

    fn start(
        &mut self,
        measure: Measure,
        places: Vec<(usize, u32, u32)>,
        before: &mut Vec<Running>,
        open: &mut impl FnMut(&Encoding, u32) -> Result<Counter, Problem>,
    ) -> Result<&mut Running, Problem> {
        let is_named = |it: &Measure| it.kind.name == SOCKET_EVENTS.name;
        if let Some(index) = self.running.iter().position(|it| it.measure == measure) {
            return Ok(&mut self.running[index]);
        } else if is_named(&measure)
            && self.running.iter().filter(|it| is_named(&it.measure)).count() == MAX_NAMED_EVENTS
        {
            let message = format!(
                "the policies on this node name more than {MAX_NAMED_EVENTS} uncore events"
            );
            return Err(Problem::new(
                Reason::LimitReached,
                message,
                "Raise the policy's priority, or name fewer.",
            ));
        }
        let running =
            match before.iter().position(|it| it.measure == measure && it.places == places) {
                Some(index) => Running { wanted_by: Vec::new(), ..before.swap_remove(index) },
                None => {
                    let counters = places
                        .iter()
                        .map(|&(at, cpu, _)| open(&measure.encodings[at], cpu))
                        .collect::<Result<_, _>>()?;
                    Running { measure, places, counters, has_counted: None, wanted_by: Vec::new() }
                }
            };
        Ok(self.running.push_mut(running))
    }

    pub fn counts_for(&self, rule: usize, metric: &str, word: &str) -> bool {
        let mut same = self
            .running
            .iter()
            .filter(|it| it.measure.kind.name == metric && it.measure.word == word);
        same.any(|it| it.wanted_by.iter().any(|it| it.0 == rule))
    }

    pub fn gaps(&self, rule: usize) -> Vec<Gap> {
        let mut gaps = self.refused.get(rule).cloned().unwrap_or_default();
        let silent = self.running.iter().filter(|it| it.has_counted == Some(false));
        for (_, shown) in silent.flat_map(|it| &it.wanted_by).filter(|it| it.0 == rule) {
            add_gap(&mut gaps, shown, &Trouble::Silent.into());
        }
        gaps
    }

    /// Says whether the status may differ.
    pub(super) fn read(
        &mut self,
        books: &mut Books,
        topology: &Topology,
        has_misses: bool,
    ) -> bool {
        let (mut changed, mut memory) = (false, BTreeMap::<u32, Measured>::new());
        for running in &mut self.running {
            let mut sockets: BTreeMap<u32, Delta> = BTreeMap::new();
            for (counter, &(.., socket)) in running.counters.iter_mut().zip(&running.places) {
                // Totals only grow, so the next read makes up for one that fails.
                if let Some(delta) = counter() {
                    let sum = sockets.entry(socket).or_default();
                    sum.count = sum.count.saturating_add(delta.count);
                    (sum.enabled, sum.running) =
                        (sum.enabled + delta.enabled, sum.running + delta.running);
                }
            }
            let has_counted =
                running.has_counted == Some(true) || sockets.values().any(|it| it.count > 0);
            changed |= running.has_counted.replace(has_counted) != Some(has_counted);
            let Measure { kind, word, factor, .. } = &running.measure;
            for (socket, sum) in sockets.into_iter().filter(|_| has_counted) {
                let value = (sum.count as f64 * factor).round() as u64;
                books.node.write_timed(
                    &mut books.metrics,
                    SeriesId(kind, socket, word.clone()),
                    value,
                    (sum.enabled, sum.running),
                );
                // What had no counter in this interval is made up for in the next.
                if *kind == SOCKET_TRAFFIC && (sum.running > 0 || sum.enabled == 0) {
                    let measured = memory.entry(socket).or_default();
                    measured.all = measured.all.saturating_add(value);
                    measured.written += if word == "write" { value } else { 0 };
                }
            }
        }
        if let Some((_, bytes)) = &mut self.since_report {
            memory.iter().for_each(|(socket, it)| *bytes.entry(*socket).or_default() += it.all);
        }
        estimate::share_out(books, &memory, topology, has_misses);
        changed
    }

    pub(super) fn write_utilization(&mut self, books: &mut Books, configured: Option<f64>) {
        let Some((since, bytes)) = self.since_report.as_mut().filter(|it| !it.1.is_empty()) else {
            return;
        };
        let seconds = std::mem::replace(since, Instant::now()).elapsed().as_secs_f64();
        for (socket, bytes) in std::mem::take(bytes) {
            if let Some(peak) = configured.or(self.peaks.get(&socket).copied()) {
                let share = bytes as f64 / seconds / peak / UTILIZATION.scale;
                books.node.write(
                    &mut books.metrics,
                    SeriesId(&UTILIZATION, socket, "".into()),
                    share as u64,
                );
            }
        }
    }
}

/// Each instance is opened once on each CPU of its mask. `msr` has none, and counts on all.
fn places(
    measure: &Measure,
    topology: &Topology,
    is_spared: impl Fn(u32) -> bool,
) -> Result<Vec<(usize, u32, u32)>, Problem> {
    let mut places = Vec::new();
    for (index, encoding) in measure.encodings.iter().enumerate() {
        for &cpu in topology.zone_of_cpu.keys().filter(|&&cpu| encoding.pmu.covers(cpu)) {
            if is_spared(cpu) {
                return Err(isolation::left_out(format!("it is read on the isolated CPU {cpu}")));
            }
            places.extend(topology.socket_of_cpu(cpu).map(|socket| (index, cpu, socket)));
        }
    }
    Ok(places)
}

/// A bandwidth such as `307.2` or `307.2 GB/s`, in bytes a second.
pub fn gigabytes(text: &str) -> Result<f64, String> {
    let number = text.trim().to_ascii_lowercase().trim_end_matches("gb/s").trim().parse::<f64>();
    let number = number.ok().filter(|it| (0.1..1e5).contains(it));
    number.map(|it| it * 1e9).ok_or("give one socket's gigabytes a second, as in 307.2".into())
}
