//! The time that points are stamped with. It follows the wall clock, but never goes back.
//!
//! A store takes no point that is older than its series' last. So after the wall clock has been set
//! back, this one runs a little slow until the two meet, and no rate is off by more than that little.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use podpmu_pmu::monotonic_nanos;

/// It loses one part in so many.
const SLEW: u64 = 100;
/// Prometheus and Mimir refuse points from further in the future.
pub const MAX_LEAD: Duration = Duration::from_secs(600);

static CLOCK: Mutex<Clock> = Mutex::new(Clock { unix: 0, monotonic: 0 });

/// When it last agreed with the wall clock.
struct Clock {
    unix: u64,
    monotonic: u64,
}

impl Clock {
    fn read(&mut self, wall: u64, monotonic: u64) -> u64 {
        let elapsed = monotonic.saturating_sub(self.monotonic);
        let slow = self.unix + elapsed - elapsed / SLEW;
        if wall >= slow || self.unix == 0 {
            *self = Self { unix: wall, monotonic };
            return wall;
        }
        slow
    }
}

fn wall_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

pub fn unix_nanos() -> u64 {
    CLOCK.lock().unwrap_or_else(PoisonError::into_inner).read(wall_nanos(), monotonic_nanos())
}

/// How far it is ahead of the wall clock.
pub fn lead() -> Duration {
    Duration::from_nanos(unix_nanos().saturating_sub(wall_nanos()))
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn it_steps_forward_with_the_wall_clock_and_lets_one_that_was_set_back_catch_up() {
        let mut clock = Clock { unix: 0, monotonic: 0 };
        let reads = [(5000, 9000), (8000, 9100), (8090, 9200), (8490, 9600), (9990, 11_100)];
        assert_eq!(reads.map(|it| clock.read(it.0, it.1)), [5000, 8000, 8099, 8495, 9990]);
    }
}
