//! Makes up for the time in which the meter was told not to count.
//!
//! Each slot and each event has a tier, and the meter a level. An event is counted in a slot while
//! both their tiers are below the level.

use crate::counters::Delta;

/// As a level, it counts everything.
pub const TIERS: usize = 8;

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
    /// Scales what was counted up to the whole span. An event that has no times of its own gets
    /// the span's. `drag` takes the time counted, and gives the share by which work went slower in it.
    pub fn extend(self, delta: Delta, is_timed: bool, drag: impl FnOnce(u64) -> f64) -> Delta {
        let (counted, missed) = (self.counted.max(0) as u64, self.missed.max(0) as u64);
        let delta =
            if is_timed { delta } else { Delta { enabled: counted, running: counted, ..delta } };
        if missed == 0 {
            return delta;
        } else if counted == 0 {
            // Its time is given with its counts.
            return Delta { enabled: 1, zone: delta.zone, ..Delta::default() };
        }
        let more = missed as f64 / counted as f64;
        let scale = |value: u64, more: f64| (value as f64 * (1.0 + more)).round() as u64;
        let count = scale(delta.count, more / (1.0 - drag(counted)));
        Delta { count, enabled: scale(delta.enabled, more), ..delta }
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
                    total += span.extend(count(std::mem::take(&mut unread)), false, |_| 0.0).count;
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
        let delta = exposure.take(&timeline.at(900))[0].extend(count(5), false, |_| 0.0);
        assert_eq!((delta.count, delta.enabled, delta.running), (20, 40, 10));
    }

    #[test]
    fn coverage_includes_multiplexing_and_nothing_counted_is_no_value() {
        let multiplexed = Delta { count: 80, enabled: 10, running: 5, ..Delta::default() };
        let delta = Span { counted: 100, missed: 300 }.extend(multiplexed, true, |_| 0.0);
        assert_eq!((delta.count, delta.enabled, delta.running), (320, 40, 5));
        let delta = Span { counted: 0, missed: 300 }.extend(count(0), true, |_| 0.0);
        assert!(delta.enabled > 0 && delta.running == 0);
    }

    #[test]
    fn an_idle_counter_gains_no_time_and_a_whole_span_adds_to_the_coverage() {
        assert_eq!(Span { counted: 1, missed: 3 }.extend(count(0), true, |_| 0.0), count(0));
        let delta = Span { counted: 7, missed: 0 }.extend(count(5), false, |_| 0.0);
        assert_eq!((delta.count, delta.enabled, delta.running), (5, 7, 7));
    }

    #[test]
    fn what_was_missed_went_faster_by_the_drag() {
        assert_eq!(Span { counted: 1, missed: 4 }.extend(count(80), false, |_| 0.2).count, 480);
    }
}
