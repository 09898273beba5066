//! Decides for how much of the time to count, so that the agent stays within its share of the CPU.
//!
//! Time is cut into cycles. Each begins with all tiers counted, and then they stop, the last first.

#[cfg(test)]
mod tests;
mod usage;
mod waits;

use std::time::{Duration, Instant};

use podpmu_crds::Gap;
use podpmu_pmu::Cost;
use podpmu_pmu::counters::TIERS;

use self::usage::Usage;
use self::waits::{MIN_WAITS_SHARE, WaitCycle};
pub use self::waits::{Pace, weight_after};

/// The hooks' cost is an estimate, so they aim this much lower.
const AIM: f64 = 0.9;
/// Seconds of budget that can be saved up for a burst.
const MAX_SAVED: f64 = 10.0;
/// Savings and debts are spent and repaid within a second. So whatever else the agent does, this
/// leaves the hooks half of the budget.
const MAX_OWED: f64 = 0.5;
/// On average. Each is drawn by chance, or a CPU limit's period could keep step with them.
const CYCLE: Duration = Duration::from_millis(200);
/// Timers are no finer.
const SHORTEST_PHASE: Duration = Duration::from_millis(1);
const MIN_SHARE: f64 = 0.01;
/// The factor by which a share may move between two reads. It puts a total off by 2% at most.
const SHARE_DRIFT: f64 = 1.15;
/// How long a status goes on saying it, so that a node at the edge writes seldom.
const REPORTED_FOR: Duration = Duration::from_secs(60);

/// Since the last step.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub process_nanos: u64,
    pub counters: Cost,
    pub waits: Cost,
}

#[derive(Clone, Copy)]
pub struct Demand {
    pub cpus: usize,
    /// How many there are, at least one.
    pub tiers: usize,
    /// The tier in which waits are timed, if they are and may be paused.
    pub waits: Option<usize>,
}

pub struct Budget {
    /// Of the node's CPU time.
    pub percent: f64,
    /// CPU seconds.
    saved: f64,
    stepped: Instant,
    /// The rest of this cycle, the last first, each with its level. The top level is `Demand::tiers`.
    phases: Vec<(usize, Duration)>,
    level: usize,
    /// Absent while everything is counted all the time.
    phase_end: Option<Instant>,
    /// By level, of the last few cycles.
    recent: Vec<Usage>,
    /// Each tier's share when a read was last asked for.
    shares_at_read: Vec<f64>,
    must_read: bool,
    of_waits: Usage,
    waits: WaitCycle,
    waits_share: f64,
    /// When each tier, and then the timing of waits, was last thinned.
    thinned: [Option<Instant>; TIERS + 1],
    random: fastrand::Rng,
}

impl Budget {
    pub fn new(percent: f64, now: Instant, random: fastrand::Rng) -> Self {
        Self {
            percent,
            saved: f64::MAX,
            stepped: now,
            phases: Vec::new(),
            level: 0,
            phase_end: None,
            recent: Vec::new(),
            shares_at_read: Vec::new(),
            must_read: false,
            of_waits: Usage::default(),
            waits: WaitCycle::new(now),
            waits_share: 1.0,
            thinned: [None; TIERS + 1],
            random,
        }
    }

    /// In CPUs.
    pub fn limit(&self, cpus: usize) -> f64 {
        self.percent / 100.0 * cpus as f64
    }

    /// When the next step is needed. Without that, one a second will do.
    pub fn due(&self) -> Option<Instant> {
        self.phase_end.into_iter().chain(self.waits.due()).min()
    }

    pub fn step(&mut self, now: Instant, spent: Spent, demand: Demand) {
        let seconds = (now - std::mem::replace(&mut self.stepped, now)).as_secs_f64();
        let aim = AIM * self.limit(demand.cpus);
        if self.recent.len() != demand.tiers + 1 {
            self.recent = vec![Usage::default(); demand.tiers + 1];
            self.shares_at_read.resize(demand.tiers, 1.0);
            (self.level, self.phase_end, self.phases) = (demand.tiers, None, Vec::new());
            self.saved = self.saved.min(MAX_SAVED * aim);
        }
        self.recent[self.level].add(spent.counters, seconds);
        match demand.waits {
            None => self.of_waits = Usage::default(),
            Some(_) if self.waits.pace == Pace::Paused => {}
            Some(_) => self.of_waits.add(spent.waits, seconds),
        }
        // Their cycle is long, so their cost is spread over it.
        let waits = self.of_waits.cpus() * self.waits_share * seconds;
        self.saved +=
            aim * seconds - waits - (spent.process_nanos + spent.counters.nanos) as f64 / 1e9;
        match demand.waits {
            Some(_) => self.waits.advance(now, seconds, self.waits_share),
            None => self.waits.stop_pausing(now),
        }

        if self.phase_end.is_none_or(|it| it <= now) {
            if self.phases.is_empty() {
                self.saved = self.saved.clamp(-MAX_OWED * aim, MAX_SAVED * aim);
                self.plan_cycle(now, aim + self.saved, demand);
            }
            let phase = self.phases.pop();
            self.level = phase.map_or(demand.tiers, |it| it.0);
            self.phase_end = phase.map(|it| now + it.1);
        }
    }

    fn plan_cycle(&mut self, now: Instant, allowance: f64, demand: Demand) {
        let shares;
        (shares, self.waits_share) = self.share_out(allowance, demand);
        let all = shares.iter().enumerate().chain([(TIERS, &self.waits_share)]);
        all.filter(|it| *it.1 < 1.0).for_each(|(at, _)| self.thinned[at] = Some(now));
        self.recent.iter_mut().chain([&mut self.of_waits]).for_each(Usage::fade);
        let has_moved = |(now, then): (&f64, &f64)| now.max(*then) > SHARE_DRIFT * now.min(*then);
        if shares.iter().zip(&self.shares_at_read).any(has_moved) {
            (self.shares_at_read, self.must_read) = (shares.clone(), true);
        }
        if shares.iter().all(|it| *it == 1.0) {
            // While waits are thinned, their share depends on what the tiers before them cost.
            if self.waits_share == 1.0 {
                self.recent[..demand.tiers].fill(Usage::default());
            }
            return;
        }
        let cycle = CYCLE.mul_f64(0.5 + self.random.f64());
        let edges = Vec::from_iter([1.0].into_iter().chain(shares).chain([0.0]));
        let lengths =
            edges.array_windows().map(|[longer, shorter]| cycle.mul_f64(longer - shorter));
        self.phases = lengths.enumerate().filter(|it| it.1 >= SHORTEST_PHASE).collect();
    }

    /// The share of the time for each tier, and for waits. A level that has not been tried is taken
    /// to cost nothing, so a tier is thinned only once thinning those after it has not sufficed.
    fn share_out(&self, allowance: f64, demand: Demand) -> (Vec<f64>, f64) {
        let mut costs = Vec::from_iter(self.recent.iter().map(Usage::cpus));
        (0..demand.tiers).rev().for_each(|level| costs[level] = costs[level].min(costs[level + 1]));
        let of_waits = self.of_waits.cpus();
        let mut left = allowance
            - costs[0]
            - MIN_SHARE * (costs[demand.tiers] - costs[0])
            - MIN_WAITS_SHARE * of_waits;
        let mut grant = |cost: f64, least: f64| {
            let more = if cost > 0.0 { left.max(0.0) / cost } else { 1.0 };
            let share = (least + more).min(1.0);
            left -= (share - least) * cost;
            share
        };
        let (mut shares, mut waits_share, mut most) = (Vec::new(), 1.0, 1.0);
        for (tier, [without, with]) in costs.array_windows().enumerate() {
            most = grant(with - without, MIN_SHARE).min(most);
            shares.push(most);
            if demand.waits == Some(tier) {
                waits_share = grant(of_waits, MIN_WAITS_SHARE);
            }
        }
        (shares, waits_share)
    }

    /// The tiers below it are counted now.
    pub fn level(&self) -> usize {
        if self.level + 1 >= self.recent.len() { TIERS } else { self.level }
    }

    /// Whether to read the counters before this step's level is set. All between two reads has one
    /// scale, which would be far too low for a storm that shared it with a calm.
    pub fn take_read(&mut self) -> bool {
        std::mem::take(&mut self.must_read)
    }

    pub fn pace_of_waits(&self) -> Pace {
        self.waits.pace
    }

    /// For each tier, and then for waits, whether that was thinned of late.
    pub fn thinned(&self) -> [bool; TIERS + 1] {
        self.thinned.map(|time| time.is_some_and(|it| self.stepped < it + REPORTED_FOR))
    }

    pub fn gap(&self, tier: usize, times_waits: bool) -> Option<Gap> {
        let (thinned, percent) = (self.thinned(), self.percent);
        let gap = Gap::new(
            "OverBudget",
            format!(
                "counting all the time would take more than {percent}% of the node's CPU, so it counts for part of the time and scales up"
            ),
            "podpmu.coverage gives the part. Raise the policy's priority, count less, or raise the chart's agent.overheadBudgetPercent.",
        );
        match thinned[tier] {
            true => Some(gap),
            false => (times_waits && thinned[TIERS]).then(|| gap.about("set contention")),
        }
    }
}

/// A percentage such as `1` or `0.5%`.
pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim().parse().ok();
    number
        .filter(|it| (0.01..=100.0).contains(it))
        .ok_or("give a percentage from 0.01 to 100".into())
}
