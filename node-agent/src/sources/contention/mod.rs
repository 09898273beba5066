//! How long each workload's threads wait for a CPU, and who has it meanwhile.

mod account;
mod waits;

use std::time::{Duration, Instant};

use foldhash::HashMap;
use podpmu_crds::Gap;
use podpmu_pmu::Cost;
use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::waits::{MAX_WATCHED, WaitMeter, WaitReading};
use podpmu_pmu::{Problem, Reason};

pub use self::account::{Common, MAX_SUSPECTS, WaitAccount};
pub use self::waits::{Entry, Holder, Neighbour, Waits};
use super::counters::CounterSource;
use crate::budget::Pace;
use crate::plan::{Rule, gap};

/// How often the kernel's ledger is emptied, usually and when it is filling up.
const READS: Duration = Duration::from_secs(5);
const CROWDED_READS: Duration = Duration::from_secs(1);

/// For how long waits have been timed, and for how long the budget has paused that.
#[derive(Clone, Copy, Default)]
pub struct Exposure {
    timed: Duration,
    paused: Duration,
}

pub struct Contention {
    /// Absent while no rule wants it.
    meter: Option<Result<WaitMeter, Problem>>,
    /// The cgroups that are wanted, and whether each has found room.
    watched: HashMap<CgroupId, bool>,
    pub metrics: Common,
    pub due: Option<Instant>,
    is_paused: bool,
    /// How many waits each of the unread ones stands for.
    pub weight: f64,
    /// As of the last change of pace.
    exposure: (Instant, Exposure),
}

impl Default for Contention {
    fn default() -> Self {
        Self {
            meter: None,
            watched: HashMap::default(),
            metrics: Common::default(),
            due: None,
            is_paused: false,
            weight: 1.0,
            exposure: (Instant::now(), Exposure::default()),
        }
    }
}

impl Contention {
    /// Call it after a read and after the counters have had the same rules. Then select each workload again.
    pub fn apply(&mut self, rules: &[Rule], counters: &CounterSource) {
        let is_wanted = rules.iter().any(Rule::times_waits);
        let cpus = Vec::from_iter(counters.cpus.iter().map(|it| it.in_zone(0)));
        if !is_wanted || self.meter().is_none_or(|it| it.cpus != cpus) {
            *self = Self { exposure: (Instant::now(), self.exposure()), ..Self::default() };
            self.meter = is_wanted.then(|| counters.counters.wait_meter(&cpus));
            self.due = self.meter().map(|_| Instant::now() + CROWDED_READS);
        }
    }

    fn meter(&self) -> Option<&WaitMeter> {
        self.meter.as_ref()?.as_ref().ok()
    }

    pub fn pace(&self) -> Option<Pace> {
        self.meter()
            .map(|_| if self.is_paused { Pace::Paused } else { Pace::Weighted(self.weight) })
    }

    /// Call it after a read.
    pub fn set_pace(&mut self, pace: Pace, may_detach: bool) {
        self.exposure = (Instant::now(), self.exposure());
        let Some(Ok(meter)) = &mut self.meter else { return };
        match pace {
            Pace::Weighted(weight) => {
                (self.is_paused, self.weight) = (self.is_paused && !meter.resume(), weight)
            }
            Pace::Paused => {
                meter.pause(may_detach);
                self.is_paused = true;
            }
        }
    }

    pub fn exposure(&self) -> Exposure {
        let (since, mut exposure) = self.exposure;
        *(if self.is_paused { &mut exposure.paused } else { &mut exposure.timed }) +=
            since.elapsed();
        exposure
    }

    pub fn take_cost(&mut self) -> Option<Cost> {
        Some(self.meter.as_mut()?.as_mut().ok()?.take_cost())
    }

    /// Says whether their waits are timed from now on.
    pub fn select(&mut self, cgroups: &[CgroupId], is_wanted: bool) -> bool {
        let Some(Ok(meter)) = &mut self.meter else { return false };
        for &id in cgroups {
            if is_wanted {
                self.watched.insert(id, meter.watch(id));
            } else if self.watched.remove(&id).is_some() {
                meter.release(id);
            }
        }
        self.measures(cgroups)
    }

    pub fn measures(&self, cgroups: &[CgroupId]) -> bool {
        cgroups.iter().all(|id| self.watched.get(id) == Some(&true))
    }

    pub fn read(&mut self) -> WaitReading {
        let Some(Ok(meter)) = &mut self.meter else { return WaitReading::default() };
        let reading = meter.read();
        self.due = Some(Instant::now() + if reading.is_crowded { CROWDED_READS } else { READS });
        reading
    }

    /// What a rule that wants it does not get.
    pub fn gap(&self) -> Option<Gap> {
        let no_room = || {
            let message = format!("waits are timed in at most {MAX_WATCHED} containers on a node");
            Problem::new(Reason::LimitReached, message, "Select fewer containers.")
        };
        let problem = match self.meter.as_ref()? {
            Ok(_) => self.watched.values().any(|has_room| !has_room).then(no_room)?,
            Err(problem) => problem.clone(),
        };
        Some(gap(&problem, Some("set contention".into())))
    }
}
