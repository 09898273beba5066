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
    /// Seconds that were timed beyond the share, which moves many times in one pause.
    owed: f64,
}

impl WaitCycle {
    pub fn new(now: Instant) -> Self {
        Self { pace: Pace::default(), since: now, until: now, owed: 0.0 }
    }

    pub fn due(&self) -> Option<Instant> {
        (self.pace != Pace::default()).then_some(self.until)
    }

    /// Ends a pause at once, for someone who is looking.
    pub fn stop_pausing(&mut self, now: Instant) {
        self.owed = 0.0;
        self.advance(now, 0.0, 1.0);
    }

    /// With the seconds since the last call, and the share that they had.
    pub fn advance(&mut self, now: Instant, seconds: f64, share: f64) {
        let timed = if self.pace == Pace::Paused { 0.0 } else { 1.0 };
        self.owed = (self.owed + (timed - share) * seconds).clamp(0.0, WINDOW.as_secs_f64());
        let pause = Duration::from_secs_f64(self.owed / share);
        let (pace, length) = match self.pace {
            Pace::Paused if pause.is_zero() => {
                (Pace::Weighted(weight_after(now - self.since)), WINDOW)
            }
            Pace::Paused => return self.until = now + pause,
            _ if now < self.until => return,
            _ if pause.is_zero() => (Pace::default(), pause),
            _ => (Pace::Paused, pause),
        };
        (self.pace, self.since, self.until) = (pace, now, now + length);
    }
}
