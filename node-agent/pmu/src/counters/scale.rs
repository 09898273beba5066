//! Turns running totals into each interval's difference, corrected for multiplexing.

/// Running totals of one event. They may wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub count: u64,
    /// Nanoseconds in which it should have counted.
    pub enabled: u64,
    /// The part of those in which it had no counter. Unlike time running, this stands still
    /// without multiplexing, so a reading taken in mid-update is never scaled by mistake.
    pub missed: u64,
}

impl Reading {
    fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(earlier.count),
            enabled: self.enabled.wrapping_sub(earlier.enabled),
            missed: self.missed.wrapping_sub(earlier.missed),
        }
    }
}

/// What one event did in one cgroup since the last read. Several add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delta {
    /// Already scaled. It means nothing if time was enabled and none was running.
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
    /// The counter gave more than any core can do. That interval is dropped.
    pub impossible: bool,
    /// The zone of the CPUs that it is from.
    pub zone: usize,
}

/// The most that a counter is believed: events per nanosecond, and a margin for a short interval.
const MAX_RATE: u64 = 1000;
const MARGIN: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scaler {
    seen: Reading,
    /// Enabled time of intervals that had no running time, and so no rate to scale by yet.
    owed: u64,
}

impl Scaler {
    pub fn advance(&mut self, now: Reading) -> Delta {
        self.advance_at_most(now, MAX_RATE)
    }

    pub fn advance_at_most(&mut self, now: Reading, rate: u64) -> Delta {
        let Reading { count, enabled, missed } = now.since(self.seen);
        let running = enabled.saturating_sub(missed);
        if running == 0 && (missed > 0 || self.owed > 0) {
            self.owed += enabled;
            self.seen = Reading { count: self.seen.count, ..now };
            return Delta { enabled, ..Delta::default() };
        }
        if running > 0 && count > running.saturating_mul(rate).saturating_add(MARGIN) {
            self.skip_to(now);
            return Delta { enabled, impossible: true, ..Delta::default() };
        }
        let span = u128::from(enabled) + u128::from(std::mem::take(&mut self.owed));
        self.seen = now;
        let count = if span == u128::from(running) {
            count
        } else {
            (u128::from(count) * span / u128::from(running)).try_into().unwrap_or(u64::MAX)
        };
        Delta { count, enabled, running, ..Delta::default() }
    }

    /// The totals start again from zero, having reached `last`. What was unread stays due.
    pub fn restart_after(&mut self, last: Reading) {
        self.seen = self.seen.since(last);
    }

    /// Forgets everything up to `now`.
    pub fn skip_to(&mut self, now: Reading) {
        *self = Self { seen: now, owed: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(count: u64, enabled: u64, running: u64) -> Reading {
        Reading { count, enabled, missed: enabled - running }
    }

    fn delta(count: u64, enabled: u64, running: u64) -> Delta {
        Delta { count, enabled, running, ..Delta::default() }
    }

    #[test]
    fn a_count_that_no_core_could_reach_is_dropped() {
        let mut scaler = Scaler::default();
        assert_eq!(
            scaler.advance(reading(1 << 47, 10, 10)),
            Delta { impossible: true, ..delta(0, 10, 0) }
        );
        assert_eq!(scaler.advance(reading((1 << 47) + 30, 20, 20)), delta(30, 10, 10));
    }

    #[test]
    fn each_interval_is_scaled_by_its_own_times() {
        let mut scaler = Scaler::default();
        assert_eq!(scaler.advance(reading(100, 20, 10)).count, 200);
        assert_eq!(scaler.advance(reading(110, 40, 30)).count, 10);
        assert_eq!(Scaler::default().advance(reading(100, 40, 10)).count, 400);
    }

    #[test]
    fn time_without_a_counter_has_no_value_and_is_made_up_later() {
        let mut scaler = Scaler::default();
        assert_eq!(scaler.advance(reading(0, 10, 0)), delta(0, 10, 0));
        assert_eq!(scaler.advance(reading(0, 10, 0)), Delta::default());
        assert_eq!(scaler.advance(reading(50, 20, 10)), delta(100, 10, 10));
    }

    #[test]
    fn a_restart_keeps_what_was_unread() {
        let mut scaler = Scaler::default();
        scaler.advance(reading(100, 10, 10));
        scaler.restart_after(reading(130, 13, 13));
        assert_eq!(scaler.advance(reading(5, 1, 1)), delta(35, 4, 4));
    }

    #[test]
    fn a_steady_rate_survives_any_multiplexing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut scaler, mut enabled, mut running, mut total) = (Scaler::default(), 0, 0, 0);
            for step in 0..=20 {
                let span = random.u64(1..1 << 40);
                enabled += span;
                running += if step < 20 && random.bool() { 0 } else { random.u64(1..=span) };
                total += scaler.advance(reading(3 * running, enabled, running)).count;
            }
            assert_eq!(total, 3 * enabled);
        }
    }
}
