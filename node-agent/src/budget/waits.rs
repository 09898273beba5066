//! When waits are timed. One that spans an edge is lost, so their windows are far longer than a cycle.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(2);
/// One window a minute.
pub const MIN_WAITS_SHARE: f64 = 1.0 / 30.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Paused,
    /// Each wait stands for so many, to make up for the pause before.
    Weighted(f64),
}

impl Default for Pace {
    fn default() -> Self {
        Self::Weighted(1.0)
    }
}

pub fn weight_after(pause: Duration) -> f64 {
    1.0 + pause.div_duration_f64(WINDOW)
}

pub struct WaitCycle {
    pub pace: Pace,
    since: Instant,
    until: Instant,
}

impl WaitCycle {
    pub fn new(now: Instant) -> Self {
        Self { pace: Pace::default(), since: now, until: now }
    }

    pub fn due(&self) -> Option<Instant> {
        (self.pace != Pace::default()).then_some(self.until)
    }

    pub fn advance(&mut self, now: Instant, share: f64) {
        let (pace, length) = match self.pace {
            Pace::Paused if now >= self.until || share == 1.0 => {
                (Pace::Weighted(weight_after(now - self.since)), WINDOW)
            }
            _ if now < self.until => return,
            _ if share < 1.0 => (Pace::Paused, WINDOW.mul_f64(1.0 / share - 1.0)),
            _ => (Pace::default(), Duration::ZERO),
        };
        *self = Self { pace, since: now, until: now + length };
    }
}
