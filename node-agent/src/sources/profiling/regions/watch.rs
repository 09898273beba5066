//! One region in one container.

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::counters::Delta;
use podpmu_pmu::regions::RegionMeter;
use podpmu_pmu::{Problem, Reason, monotonic_nanos};

use super::defined::{Defined, call_counter};
use super::markers::{Markers, Place, Probes};
use crate::export::unix_nanos;
use crate::sources::counters::Account;
use crate::sources::profiling::files::{Door, Files};
use crate::sources::profiling::processes::Processes;

const SECOND: Duration = Duration::from_secs(1);
/// How long a container may take to start its program before a missing symbol is worth a word.
const PATIENCE: Duration = Duration::from_secs(2);
/// Attaching is slow, so what is left after this waits for the next round.
const TURN: Duration = Duration::from_millis(100);
/// After which a process that could not be served is tried again.
const RETRY: Duration = Duration::from_secs(10);

/// All that it takes to get at one container.
pub struct Reach<'a> {
    pub key: CgroupId,
    pub pids: Vec<u32>,
    pub meter: &'a mut RegionMeter,
    pub markers: &'a mut Markers,
    pub processes: &'a mut Processes,
    pub files: &'a mut Files,
    pub door: &'a mut Door,
}

#[derive(Default)]
struct Process {
    /// Of the maps in which the functions were last looked for.
    edition: Option<u64>,
    places: [Vec<Place>; 2],
    probes: Option<Probes>,
    problem: Option<Problem>,
    retry_at: Option<Instant>,
}

#[derive(PartialEq)]
enum State {
    /// Since then, no process has had both functions.
    Searching(Instant),
    Counting,
    /// Until the region is changed, or ends and comes back.
    TooFrequent,
}

pub struct Watch {
    pub name: String,
    /// Absent while no rule wants it.
    defined: Option<Rc<Defined>>,
    state: State,
    processes: HashMap<u32, Process>,
    /// When the current second began, and each marker's hits since.
    hits: (Instant, [u64; 2]),
    /// Whether probes have been taken out of a living process, whose threads may be within.
    has_left_threads: bool,
    pub account: Account,
    pub problem: Option<Problem>,
}

impl Watch {
    pub fn new(defined: Rc<Defined>) -> Self {
        Self {
            name: defined.region.name.clone(),
            defined: Some(defined),
            state: State::Searching(Instant::now()),
            processes: HashMap::default(),
            hits: (Instant::now(), [0; 2]),
            has_left_threads: false,
            account: Account::default(),
            problem: None,
        }
    }

    pub fn active(&self) -> Option<&Rc<Defined>> {
        self.defined.as_ref()
    }

    pub fn is_counting(&self) -> bool {
        self.state == State::Counting
    }

    pub fn set(&mut self, new: Option<Rc<Defined>>) {
        let both = self.defined.as_ref().zip(new.as_ref());
        if both.is_none_or(|(old, new)| old.region != new.region) {
            (self.state, self.problem) = (State::Searching(Instant::now()), None);
        }
        if both.is_none_or(|(old, new)| old.markers != new.markers) {
            self.has_left_threads |= !self.processes.is_empty();
            self.processes.clear();
        }
        self.defined = new;
        self.open_account();
    }

    /// The series start when the markers are first in place.
    fn open_account(&mut self) {
        let has_begun = !matches!(self.state, State::Searching(_));
        let series = self.defined.iter().filter(|_| has_begun).flat_map(|it| it.series());
        self.account.keep(series.map(|it| (Rc::clone(it), unix_nanos())));
    }

    /// Says whether the status may differ.
    pub fn keep_up(&mut self, reach: &mut Reach<'_>) -> bool {
        let Some(defined) = self.defined.clone().filter(|_| self.state != State::TooFrequent)
        else {
            return false;
        };
        let before = (self.is_counting(), self.problem.take());
        if self.is_counting() && self.book(&defined, reach) > defined.region.call_limit().into() {
            (self.state, self.has_left_threads) = (State::TooFrequent, true);
            self.processes.clear();
            let message = format!(
                "a marker was hit more than {} times in a second, so both were taken out",
                defined.region.call_limit()
            );
            let remedy = "Choose functions that run less often, or raise maxCallsPerSecond.";
            self.problem = Some(Problem::new(Reason::RateLimited, message, remedy));
            return true;
        }
        self.follow_processes(&defined, reach);
        self.problem = self
            .processes
            .values()
            .filter_map(|it| it.problem.clone())
            .min_by(|a, b| a.message.cmp(&b.message));
        if let State::Searching(since) = self.state {
            if self.processes.values().any(|it| it.probes.is_some()) {
                (self.state, self.hits) = (State::Counting, (Instant::now(), [0; 2]));
                reach.meter.skip(reach.key, defined.position);
                self.open_account();
            } else if since.elapsed() > PATIENCE
                && !self.processes.is_empty()
                && reach.door.problem.is_none()
            {
                self.problem = self.problem.take().or_else(|| Some(self.not_found(&defined)));
            }
        }
        before != (self.is_counting(), self.problem.clone())
    }

    /// Gives how often the busier marker is known to have been hit within one second.
    fn book(&mut self, defined: &Defined, reach: &mut Reach<'_>) -> u64 {
        defined.update_proofs();
        let read =
            reach.meter.read(reach.key, defined.position, |id, delta| self.account.add(id, delta));
        let Some(counts @ [calls, starts, ends, skipped]) = read else { return 0 };
        for (position, count) in counts.into_iter().enumerate() {
            self.account.add(call_counter(position), Delta { count, ..Delta::default() });
        }
        let (span, hits) = (self.hits.0.elapsed(), &mut self.hits.1);
        *hits = [hits[0] + calls + skipped + starts, hits[1] + calls + skipped + ends];
        let rate = hits[0].max(hits[1]) as f64 / span.max(SECOND).as_secs_f64();
        if span >= SECOND {
            self.hits = (Instant::now(), [0; 2]);
        }
        rate as u64
    }

    fn follow_processes(&mut self, defined: &Defined, reach: &mut Reach<'_>) {
        let Reach { pids, meter, markers, processes, files, door, .. } = reach;
        let (alive, start) = (HashSet::from_iter(pids.iter()), Instant::now());
        self.processes.retain(|pid, _| alive.contains(pid));
        for &pid in pids.iter().take_while(|_| start.elapsed() < TURN) {
            let Some(maps) =
                processes.maps(pid, pid, monotonic_nanos(), &mut |it| files.mappings(door, it))
            else {
                continue;
            };
            let process = self.processes.entry(pid).or_default();
            if process.edition.replace(maps.edition) == Some(maps.edition)
                && process.retry_at.is_none_or(|it| start < it)
            {
                continue;
            }
            let places = [&defined.region.start, &defined.region.end]
                .map(|it| markers.find(it, pid, &maps, files, door));
            // A file that cannot be read just now still has its probes.
            if process.probes.is_some() && (places == process.places || door.problem.is_some()) {
                process.retry_at = (places != process.places).then(|| start + RETRY);
            } else {
                let has_both = places.iter().all(|it| !it.is_empty());
                let replaces = process.probes.take().is_some();
                if has_both && std::mem::take(&mut self.has_left_threads) {
                    meter.spoil_open_calls(defined.position);
                }
                self.has_left_threads |= replaces;
                // The old probes must be out before the new ones count the same calls.
                let attached = (has_both && !replaces)
                    .then(|| markers.attach(&places, &defined.markers, pid, files, door));
                (process.probes, process.problem) = attached
                    .unwrap_or(Ok(None))
                    .map_or_else(|it| (None, Some(it)), |it| (it, None));
                let has_failed = process.probes.is_none() && (has_both || door.problem.is_some());
                process.retry_at =
                    has_failed.then(|| start + if replaces || !has_both { SECOND } else { RETRY });
                process.places = places;
            }
        }
    }

    fn not_found(&self, defined: &Defined) -> Problem {
        let has_start = self.processes.values().any(|it| !it.places[0].is_empty());
        let missing = if has_start { &defined.region.end } else { &defined.region.start };
        Problem::new(
            Reason::SymbolNotFound,
            format!("no process has the function {:?}", missing.symbol),
            "Check the name and the binary, that it is neither inlined nor stripped, and spec.containers.",
        )
    }
}
