//! Makes up for the time in which the meter was told not to count.
//!
//! Each slot and each event has a tier, and the meter a level. An event is counted in a slot while
//! both their tiers are below the level.

use crate::counters::Delta;

/// As a level, it counts everything.
pub const TIERS: usize = 8;

/// How much the meter slows the work that it counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Drag {
    pub nanos_per_switch: f64,
    /// For each tier, the share of the busiest CPU that work loses while that tier is counted.
    pub at_most: [f64; TIERS],
}

impl Drag {
    /// The share of its speed that a slot with this CPU time and these switches has lost. One that
    /// waits for a timer loses none, and so neither does one on a node where no CPU loses much.
    pub fn on(&self, tier: usize, nanos: u64, switches: u64) -> f64 {
        (self.nanos_per_switch * switches as f64 / nanos.max(1) as f64).min(self.at_most[tier])
    }
}

/// Nanoseconds in which a tier was counted, and in which it was not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    counted: i64,
    missed: i64,
}

/// The spans of all tiers, since some fixed time.
pub type Moment = [Span; TIERS];

pub struct Timeline {
    pub level: usize,
    since: u64,
    then: Moment,
}

impl Timeline {
    pub fn new(now: u64) -> Self {
        Self { level: TIERS, since: now, then: Moment::default() }
    }

    /// A time before the last change stands for the time of that.
    pub fn at(&self, time: u64) -> Moment {
        let (mut moment, nanos) = (self.then, time.saturating_sub(self.since) as i64);
        let (counted, missed) = moment.split_at_mut(self.level);
        counted.iter_mut().for_each(|it| it.counted += nanos);
        missed.iter_mut().for_each(|it| it.missed += nanos);
        moment
    }

    pub fn set(&mut self, level: usize, now: u64) {
        *self = Self { level: level.min(TIERS), since: now, then: self.at(now) };
    }
}

/// A stopwatch for one slot, with a span for the events of each tier.
#[derive(Default)]
pub struct Exposure {
    pub tier: usize,
    is_running: bool,
    spans: Moment,
}

impl Exposure {
    pub fn start(&mut self, tier: usize, now: &Moment) {
        self.stop(now);
        (self.tier, self.is_running) = (tier, true);
        self.add(now, -1);
    }

    pub fn stop(&mut self, now: &Moment) {
        if std::mem::take(&mut self.is_running) {
            self.add(now, 1);
        }
    }

    fn add(&mut self, now: &Moment, sign: i64) {
        for (tier, span) in self.spans.iter_mut().enumerate() {
            span.counted += sign * now[tier.max(self.tier)].counted;
            span.missed += sign * now[tier.max(self.tier)].missed;
        }
    }

    /// The spans since the last call. One without counted time has no rate to go by, and goes on.
    pub fn take(&mut self, now: &Moment) -> Moment {
        let was_running = self.is_running;
        self.stop(now);
        let spans = self.spans;
        self.spans.iter_mut().filter(|it| it.counted > 0).for_each(|it| *it = Span::default());
        if was_running {
            self.start(self.tier, now);
        }
        spans
    }
}

impl Span {
    /// Scales what was counted up to the whole span. Meanwhile it went slower by the share `drag`.
    pub fn extend(self, delta: Delta, drag: impl FnOnce() -> f64) -> Delta {
        let (counted, missed) = (self.counted.max(0) as u64, self.missed.max(0) as u64);
        if missed == 0 {
            return delta;
        } else if counted == 0 {
            // Its time is given with its counts.
            return Delta { enabled: 1, zone: delta.zone, ..Delta::default() };
        }
        let more = missed as f64 / counted as f64;
        let (enabled, running) = match delta.enabled {
            0 => (counted + missed, counted),
            enabled => ((enabled as f64 * (1.0 + more)) as u64, delta.running),
        };
        let count = (delta.count as f64 * (1.0 + more / (1.0 - drag()))).round() as u64;
        Delta { count, enabled, running, ..delta }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(count: u64) -> Delta {
        Delta { count, ..Delta::default() }
    }

    #[test]
    fn steady_rates_survive_any_levels_tiers_and_reads() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (mut timeline, mut exposure, mut now) = (Timeline::new(0), Exposure::default(), 0);
            let (event, mut unread, mut total) = (random.usize(..3), 0, 0);
            exposure.start(0, &timeline.at(now));
            for step in 0..=40 {
                timeline.set(if step < 40 { random.usize(..4) } else { TIERS }, now);
                exposure.start(random.usize(..3), &timeline.at(now));
                let nanos = random.u64(1..1 << 30);
                now += nanos;
                unread += if event.max(exposure.tier) < timeline.level { 3 * nanos } else { 0 };
                if step == 40 || random.bool() {
                    let span = exposure.take(&timeline.at(now))[event];
                    total += span.extend(count(std::mem::take(&mut unread)), || 0.0).count;
                }
            }
            assert_eq!(total, 3 * now);
        }
    }

    #[test]
    fn a_slot_is_scaled_over_its_own_life_only() {
        let (mut timeline, mut exposure) = (Timeline::new(0), Exposure::default());
        timeline.set(0, 100);
        exposure.start(0, &timeline.at(170));
        timeline.set(TIERS, 200);
        exposure.stop(&timeline.at(210));
        let delta = exposure.take(&timeline.at(900))[0].extend(count(5), || 0.0);
        assert_eq!((delta.count, delta.enabled, delta.running), (20, 40, 10));
    }

    #[test]
    fn coverage_includes_multiplexing_and_nothing_counted_is_no_value() {
        let multiplexed = Delta { count: 80, enabled: 10, running: 5, ..Delta::default() };
        let delta = Span { counted: 100, missed: 300 }.extend(multiplexed, || 0.0);
        assert_eq!((delta.count, delta.enabled, delta.running), (320, 40, 5));
        let delta = Span { counted: 0, missed: 300 }.extend(count(0), || 0.0);
        assert!(delta.enabled > 0 && delta.running == 0);
    }

    #[test]
    fn only_one_that_switches_much_on_a_node_that_does_is_slowed() {
        let drag = Drag { nanos_per_switch: 400.0, at_most: [0.2, 0.01, 0., 0., 0., 0., 0., 0.] };
        assert_eq!(drag.on(0, 2000, 1), 0.2);
        assert_eq!(drag.on(0, 4_000_000, 1), 0.0001);
        assert_eq!(drag.on(1, 2000, 1), 0.01);
        assert_eq!(Span { counted: 1, missed: 4 }.extend(count(80), || 0.2).count, 480);
    }
}
