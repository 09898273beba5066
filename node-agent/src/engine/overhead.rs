//! Measures the agent's own cost, and makes the kernel follow the budget.

use std::time::{Duration, Instant};

use podpmu_pmu::process_cpu_nanos;

use super::report::next_multiple;
use super::{Engine, SETTLE};
use crate::budget::{Budget, Demand, Spent};
use crate::plan::Rule;

const CALM_STEPS: Duration = Duration::from_secs(1);

pub struct Overhead {
    pub budget: Budget,
    /// When [`Engine::keep_to_budget`] is next needed.
    pub due: Instant,
    process_nanos: u64,
}

impl Overhead {
    pub fn new(percent: f64, now: Instant) -> Self {
        Self { budget: Budget::new(percent, now, fastrand::Rng::new()), due: now, process_nanos: 0 }
    }
}

impl Engine {
    pub fn keep_to_budget(&mut self, now: Instant) {
        let Overhead { budget, due, process_nanos } = &mut self.overhead;
        let before = std::mem::replace(process_nanos, process_cpu_nanos());
        let (counters, waits) = (self.source.counters.take_cost(), self.contention.take_cost());
        let spent = Spent {
            process_nanos: *process_nanos - before,
            counters: counters.unwrap_or_default(),
            waits: waits.unwrap_or_default(),
        };
        // Someone is looking at them, for some seconds, and a pause could outlast that.
        let is_watched = self.rules.iter().any(|it| it.times_waits() && it.session.is_some());
        let demand = Demand {
            cpus: self.source.cpus.len(),
            tiers: self.rules.last().map_or(0, |it| it.tier) + 1,
            waits: self
                .rules
                .iter()
                .find(|it| Rule::times_waits(it) && !is_watched)
                .map(|it| it.tier),
        };
        let thinned = budget.thinned();
        budget.step(now, spent, demand);
        let regular = next_multiple(self.epoch, CALM_STEPS, now);
        *due = budget.due().map_or(regular, |it| it.min(regular));
        self.health.spent(spent.process_nanos, counters, waits, budget.limit(demand.cpus));
        if budget.thinned() != thinned {
            self.status_is_stale = true;
            self.settle_at.get_or_insert(now + SETTLE);
        }

        let (may_detach, pace) = (!self.source.spares_cpus, budget.pace_of_waits());
        let (level, must_read) = (budget.level(), budget.take_read());
        if must_read {
            self.read_counters(|_| true);
        }
        self.source.counters.set_level(level, may_detach);
        if self.contention.pace().is_some_and(|it| it != pace) {
            self.read_waits();
            self.contention.set_pace(pace, may_detach);
        }
    }
}
