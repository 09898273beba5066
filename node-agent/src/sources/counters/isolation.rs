//! Notices a workload that runs on isolated CPUs, where it is not counted. Its totals would be a
//! part only, so they are left out.

use podpmu_pmu::counters::Delta;
use podpmu_pmu::{Problem, Reason};

/// The scheduler's clock and ours differ a little, mostly at each switch.
const SLACK_NANOS: u64 = 10_000_000;
/// A burst can fall wholly in the time that the budget leaves out.
const SCALED_SLACK_NANOS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Seen {
    /// The scheduler's account of an isolated CPU lags by a second, so idleness proves nothing.
    #[default]
    NotYet,
    OnCountedCpus,
    Elsewhere,
}

#[derive(Default)]
pub struct Audit {
    /// CPU time that was counted since the last verdict.
    counted: u64,
    /// Whether that is scaled up from a part of the time, and so may be far off.
    is_scaled: bool,
    /// The scheduler's total at the last verdict.
    pub scheduled: Option<u64>,
    pub seen: Seen,
}

impl Audit {
    pub fn add(&mut self, clock: Delta) {
        self.counted += clock.count;
        self.is_scaled |= clock.running < clock.enabled;
    }

    /// `scheduled` is absent once the cgroup has gone, or where the scheduler keeps no account.
    pub fn judge(&mut self, scheduled: Option<u64>) -> Seen {
        let counted = std::mem::take(&mut self.counted);
        let margin = if std::mem::take(&mut self.is_scaled) {
            2 * counted + SCALED_SLACK_NANOS
        } else {
            counted / 4
        };
        let due = scheduled.zip(std::mem::replace(&mut self.scheduled, scheduled));
        match due.map(|(now, before)| now.saturating_sub(before)) {
            Some(due) if due > counted + margin + SLACK_NANOS => self.seen = Seen::Elsewhere,
            None if self.seen == Seen::Elsewhere => {}
            Some(_) if self.seen == Seen::Elsewhere && counted < SLACK_NANOS => {}
            _ if counted > 0 => self.seen = Seen::OnCountedCpus,
            _ => {}
        }
        self.seen
    }
}

pub fn left_out(message: String) -> Problem {
    let remedy =
        "Set interruptIsolatedCpus in a ClusterProfilingPolicy, if those CPUs can bear it.";
    Problem::new(Reason::IsolatedCpus, message, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_believed_while_its_time_is_all_counted() {
        let mut audit = Audit { scheduled: Some(0), ..Audit::default() };
        let millis = 1_000_000;
        for (counted, scheduled, expected) in [
            (0, Some(0), Seen::NotYet),
            (990, Some(1000), Seen::OnCountedCpus),
            (0, Some(1000), Seen::OnCountedCpus),
            (500, Some(2000), Seen::Elsewhere),
            (1, Some(2001), Seen::Elsewhere),
            (500, Some(2500), Seen::OnCountedCpus),
            (0, Some(3000), Seen::Elsewhere),
            (100, None, Seen::Elsewhere),
        ] {
            audit.counted = counted * millis;
            assert_eq!(audit.judge(scheduled.map(|it| it * millis)), expected, "{scheduled:?}");
        }
    }

    #[test]
    fn a_burst_that_the_budget_has_missed_is_no_sign_of_an_isolated_cpu() {
        let mut audit = Audit { scheduled: Some(0), seen: Seen::OnCountedCpus, ..Audit::default() };
        for (scheduled, expected) in [(150, Seen::OnCountedCpus), (5000, Seen::Elsewhere)] {
            audit.add(Delta { enabled: 10, running: 1, ..Delta::default() });
            assert_eq!(audit.judge(Some(scheduled * 1_000_000)), expected);
        }
    }
}
