//! What hooks have cost over some time.

use podpmu_pmu::Cost;
use podpmu_pmu::counters::Drag;

/// No scale is more than doubled for it.
const MAX_DRAG: f64 = 0.5;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    seconds: f64,
    runs: f64,
    nanos: f64,
    on_busiest: f64,
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole.is_normal() { part / whole } else { 0.0 }
}

impl Usage {
    pub fn add(&mut self, cost: Cost, seconds: f64) {
        self.seconds += seconds;
        self.runs += cost.runs as f64;
        self.nanos += cost.nanos as f64;
        self.on_busiest += cost.on_busiest as f64;
    }

    /// Lets what is added from now on weigh more.
    pub fn fade(&mut self, factor: f64) {
        let Self { seconds, runs, nanos, on_busiest } = self;
        [seconds, runs, nanos, on_busiest].into_iter().for_each(|it| *it *= factor);
    }

    pub fn cpus(&self) -> f64 {
        ratio(self.nanos / 1e9, self.seconds)
    }

    pub fn drag(by_level: &[Self]) -> Drag {
        let left_for_work = |levels: &[Self]| {
            let sum = |pick: fn(&Self) -> f64| levels.iter().map(pick).sum::<f64>();
            1.0 - ratio(sum(|it| it.on_busiest) / 1e9, sum(|it| it.seconds)).min(MAX_DRAG)
        };
        let at_most = std::array::from_fn(|tier| {
            let (missed, counted) = by_level.split_at_checked(tier + 1).unwrap_or_default();
            (1.0 - left_for_work(counted) / left_for_work(missed)).max(0.0)
        });
        Drag {
            nanos_per_switch: by_level.last().map_or(0.0, |it| ratio(it.nanos, it.runs)),
            at_most,
        }
    }
}
