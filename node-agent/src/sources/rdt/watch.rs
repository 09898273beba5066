//! Turns one group's files into levels and differences that can be believed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use podpmu_pmu::resctrl::Value;

use crate::sources::books::Flow;

/// A new group's occupancy counts once it has grown by no more than a twentieth in this time.
const FILL_SPAN: Duration = Duration::from_secs(3);

/// More than any socket moves in the longest interval. When an AMD counter starts anew, many kernels
/// take that for an overflow, and add four times this.
const MAX_STEP: u64 = 1 << 48;

pub struct Watch {
    pub traffic: BTreeMap<u32, Traffic>,
    /// While it is filling: when its occupancy was last compared, and what it was in how many domains.
    filling: Option<(Instant, u64, usize)>,
}

impl Watch {
    /// Only lines that are filled after a thread has joined count, so a `new` group starts low.
    pub fn new(new: Option<Instant>) -> Self {
        Self { traffic: BTreeMap::new(), filling: new.map(|now| (now, 0, 0)) }
    }

    pub fn has_filled(&mut self, occupancy: u64, domains: usize, now: Instant) -> bool {
        if let Some((_, before, compared)) = self.filling.filter(|it| now >= it.0 + FILL_SPAN) {
            let is_steady = domains == compared && occupancy <= before + before / 20;
            self.filling = (!is_steady).then_some((now, occupancy, domains));
        }
        self.filling.is_none()
    }
}

/// One cache domain's two counters.
#[derive(Default)]
pub struct Traffic {
    local: Option<u64>,
    total: Option<u64>,
    /// The total's bytes less the local ones, not booked yet. The two are read a moment apart, and
    /// either may be unavailable, so this can be below zero for a while.
    balance: i128,
}

/// The difference, if both ends are known and the counter was not reset.
fn step(last: &mut Option<u64>, value: Value) -> Option<u64> {
    match value {
        Value::Bytes(now) => now.checked_sub(last.replace(now)?).filter(|&it| it < MAX_STEP),
        Value::Unavailable => None,
        Value::Unassigned | Value::Absent => last.take().and(None),
    }
}

impl Traffic {
    pub fn advance(&mut self, local: Value, total: Value) -> Flow {
        let (local_step, total_step) = (step(&mut self.local, local), step(&mut self.total, total));
        self.balance += i128::from(total_step.unwrap_or(0)) - i128::from(local_step.unwrap_or(0));
        let restarted =
            |value, step: Option<u64>| matches!(value, Value::Bytes(_)) && step.is_none();
        let mut flow = Flow { local: local_step, ..Flow::default() };
        if self.local.is_none() {
            (flow.anywhere, self.balance) = (total_step, 0);
        } else if self.total.is_none()
            || restarted(local, local_step)
            || restarted(total, total_step)
        {
            self.balance = 0;
        } else if local_step.and(total_step).is_some() {
            flow.remote = Some(self.balance.try_into().unwrap_or(0));
            self.balance = self.balance.min(0);
        }
        flow
    }
}

#[cfg(test)]
mod tests {
    use Value::{Absent, Bytes, Unassigned, Unavailable};

    use super::*;

    /// What each pair of a local and a total value gives, after the first.
    fn flows(values: &[(Value, Value)]) -> Vec<Vec<(&'static str, u64)>> {
        let mut traffic = Traffic::default();
        let all: Vec<_> =
            values.iter().map(|it| traffic.advance(it.0, it.1).by_locality().collect()).collect();
        assert_eq!(all[0], []);
        all[1..].into()
    }

    #[test]
    fn an_unavailable_value_is_made_up_for() {
        assert_eq!(
            flows(&[(Absent, Bytes(100)), (Absent, Unavailable), (Absent, Bytes(150))]),
            [vec![], vec![("", 50)]]
        );
        assert_eq!(
            flows(&[
                (Bytes(0), Bytes(0)),
                (Unavailable, Bytes(100)),
                (Bytes(90), Unavailable),
                (Bytes(120), Bytes(200))
            ]),
            [vec![], vec![("local", 90)], vec![("local", 30), ("remote", 80)]]
        );
    }

    #[test]
    fn a_reset_gives_nothing_and_remote_is_never_negative() {
        assert_eq!(
            flows(&[
                (Bytes(900), Bytes(1000)),
                (Bytes(0), Bytes(0)),
                (Bytes(120), Bytes(100)),
                (Bytes(130), Bytes(200))
            ]),
            [vec![], vec![("local", 120), ("remote", 0)], vec![("local", 10), ("remote", 70)]]
        );
    }

    #[test]
    fn a_false_overflow_gives_nothing() {
        let values = [900, 1 << 50, (1 << 50) + 70].map(|it| (Absent, Bytes(it)));
        assert_eq!(flows(&values), [vec![], vec![("", 70)]]);
    }

    #[test]
    fn an_unassigned_counter_leaves_the_other() {
        assert_eq!(
            flows(&[
                (Bytes(0), Unassigned),
                (Bytes(5), Unassigned),
                (Unassigned, Bytes(70)),
                (Unassigned, Bytes(90))
            ]),
            [vec![("local", 5)], vec![], vec![("", 20)]]
        );
    }

    #[test]
    fn occupancy_counts_once_it_has_stopped_growing() {
        let start = Instant::now();
        let mut watch = Watch::new(Some(start));
        let readings = [(1, 0), (3, 500), (6, 900), (7, 900), (9, 930), (10, 5000)];
        let filled = readings
            .map(|(second, bytes)| watch.has_filled(bytes, 1, start + Duration::from_secs(second)));
        assert_eq!(filled, [false, false, false, false, true, true]);
    }
}
