//! How much the meter slows the work that it counts. Work that does little but switch runs faster
//! while nothing is counted, so scaling by time alone would give too little.

use super::thinning::TIERS;
use crate::bpf::Cost;

/// No scale is more than doubled for it.
const MAX_DRAG: f64 = 0.5;
/// A level that lasts longer is no phase of a cycle, and tells of another load.
const LONGEST_PHASE: f64 = 1e9;
/// Nanoseconds after which a phase weighs 1/e.
const MEMORY: f64 = 5e9;
/// The hooks' cost is an estimate, and here it only tells who cannot be the one that is slowed.
const SLACK: f64 = 2.0;

/// The phases at one level.
#[derive(Clone, Copy, Default)]
struct Phases {
    count: f64,
    nanos: f64,
    /// Each has one vote. By time, calm ones would outweigh the rest where they are counted for longer.
    rates: f64,
}

#[derive(Default)]
pub struct Drag {
    by_level: [Phases; TIERS + 1],
    /// The time and the node's switches when the level last changed.
    since: Option<[u64; 2]>,
    nanos_per_switch: f64,
}

/// What a slot did while it was counted.
#[derive(Clone, Copy)]
pub struct Activity {
    pub switches: u64,
    pub cpu_nanos: u64,
    pub wall_nanos: u64,
}

impl Drag {
    pub fn note_cost(&mut self, cost: Cost) {
        if cost.runs > 0 {
            self.nanos_per_switch +=
                (cost.nanos as f64 / cost.runs as f64 - self.nanos_per_switch) / 4.0;
        }
    }

    /// With all the switches that the node has made, counted or not.
    pub fn end_phase(&mut self, level: usize, now: u64, switches: Option<u64>) {
        let before = std::mem::replace(&mut self.since, switches.map(|it| [now, it]));
        let Some((before, after)) = before.zip(self.since) else { return };
        let [nanos, switches] = [0, 1].map(|at| after[at].saturating_sub(before[at]) as f64);
        let weight = (-nanos / MEMORY).exp();
        for Phases { count, nanos, rates } in &mut self.by_level {
            [count, nanos, rates].into_iter().for_each(|it| *it *= weight);
        }
        if (1.0..LONGEST_PHASE).contains(&nanos) {
            let phases = &mut self.by_level[level];
            (phases.count, phases.nanos) = (phases.count + 1.0, phases.nanos + nanos);
            phases.rates += switches / nanos;
        }
    }

    /// The share of its speed that a slot loses while this tier is counted: what the node's switches
    /// lose, unless its own are too few to cost it that.
    pub fn on(&self, tier: usize, activity: Activity) -> f64 {
        let rate = |levels: &[Phases]| {
            let seen = levels.iter().filter(|it| it.count > 0.0);
            seen.clone().map(|it| it.nanos * it.rates / it.count).sum::<f64>()
                / seen.map(|it| it.nanos).sum::<f64>()
        };
        let (missed, counted) = self.by_level.split_at(tier + 1);
        let of_node = Some(1.0 - rate(counted) / rate(missed)).filter(|it| it.is_finite());
        // One that is often asleep waits for two switches, out and in again, each time round.
        let nanos = activity.cpu_nanos.max(activity.wall_nanos / 2).max(1);
        let own = SLACK * self.nanos_per_switch * activity.switches as f64 / nanos as f64;
        of_node.unwrap_or(0.0).min(own).clamp(0.0, MAX_DRAG)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;
    const STORM: Activity = Activity { switches: 2000, cpu_nanos: 5 * MS, wall_nanos: 10 * MS };

    /// Each phase has a level, milliseconds, and switches in each of them.
    fn after(cycle: &[(usize, u64, u64)]) -> Drag {
        let (mut drag, mut now, mut switches) = (Drag::default(), 0, 0);
        for &(level, millis, rate) in cycle.iter().cycle().take(300) {
            (now, switches) = (now + millis * MS, switches + millis * rate);
            drag.note_cost(Cost { runs: 1, nanos: 400 });
            drag.end_phase(level, now, Some(switches));
        }
        drag
    }

    fn percent(drag: &Drag, tier: usize, activity: Activity) -> f64 {
        (100.0 * drag.on(tier, activity)).round()
    }

    #[test]
    fn a_storm_loses_what_the_node_does_and_a_sleeper_beside_it_next_to_nothing() {
        let drag = after(&[(TIERS, 20, 400), (0, 180, 500)]);
        assert_eq!(percent(&drag, 0, STORM), 20.0);
        assert_eq!(percent(&drag, 0, Activity { switches: 60, cpu_nanos: MS / 4, ..STORM }), 1.0);
        assert_eq!(percent(&drag, 0, Activity { switches: 1, cpu_nanos: 10 * MS, ..STORM }), 0.0);
    }

    #[test]
    fn work_that_keeps_its_pace_is_scaled_by_time_alone() {
        assert_eq!(percent(&after(&[(TIERS, 20, 500), (0, 180, 500)]), 0, STORM), 0.0);
        assert_eq!(percent(&after(&[(TIERS, 20, 0), (0, 180, 0)]), 0, STORM), 0.0);
        assert_eq!(percent(&after(&[(TIERS, 9000, 1), (0, 180, 500)]), 0, STORM), 0.0);
    }

    #[test]
    fn a_tier_is_compared_with_the_levels_at_which_it_is_missed() {
        let drag = after(&[(TIERS, 20, 360), (1, 180, 400)]);
        assert_eq!([0, 1].map(|tier| percent(&drag, tier, STORM)), [0.0, 10.0]);
    }

    #[test]
    fn a_calm_that_is_counted_for_longer_does_not_pass_for_drag() {
        let drag = after(&[(TIERS, 20, 500), (0, 180, 500), (TIERS, 180, 50), (0, 20, 50)]);
        assert!(percent(&drag, 0, STORM) <= 3.0);
    }
}
