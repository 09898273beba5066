//! How long each workload's threads wait for a CPU, and who has it meanwhile.

mod account;
mod waits;

use std::time::{Duration, Instant};

use foldhash::HashMap;
use podpmu_crds::Gap;
use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::counters::{MAX_WATCHED, WaitMeter, WaitReading};
use podpmu_pmu::{Problem, Reason};

pub use self::account::{Common, MAX_SUSPECTS, WaitAccount};
pub use self::waits::{Entry, Holder, Neighbour, Waits};
use super::counters::CounterSource;
use crate::plan::{Rule, gap};

/// How often the kernel's ledger is emptied, usually and when it is filling up.
const READS: Duration = Duration::from_secs(5);
const CROWDED_READS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Contention {
    /// Absent while no rule wants it.
    meter: Option<Result<WaitMeter, Problem>>,
    /// The cgroups that are wanted, and whether each has found room.
    watched: HashMap<CgroupId, bool>,
    pub metrics: Common,
    pub due: Option<Instant>,
}

impl Contention {
    /// Call it after a read and after the counters have had the same rules. Then select each workload again.
    pub fn apply(&mut self, rules: &[Rule], counters: &CounterSource) {
        let is_wanted = rules.iter().any(Rule::times_waits);
        let cpus = Vec::from_iter(counters.cpus.iter().map(|it| it.in_zone(0)));
        if !is_wanted || self.meter().is_none_or(|it| it.cpus != cpus) {
            *self = Self::default();
            self.meter = is_wanted.then(|| counters.counters.wait_meter(&cpus));
            self.due = self.meter().map(|_| Instant::now() + CROWDED_READS);
        }
    }

    fn meter(&self) -> Option<&WaitMeter> {
        self.meter.as_ref()?.as_ref().ok()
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
