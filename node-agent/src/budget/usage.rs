//! What hooks have cost over some time.

use podpmu_pmu::Cost;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    seconds: f64,
    nanos: f64,
}

impl Usage {
    pub fn add(&mut self, cost: Cost, seconds: f64) {
        self.seconds += seconds;
        self.nanos += cost.nanos as f64;
    }

    /// Lets what is added from now on weigh more.
    pub fn fade(&mut self) {
        (self.seconds, self.nanos) = (self.seconds / 2.0, self.nanos / 2.0);
    }

    pub fn cpus(&self) -> f64 {
        if self.seconds.is_normal() { self.nanos / 1e9 / self.seconds } else { 0.0 }
    }
}
