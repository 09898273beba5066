//! Watches whether each hardware counter really counts, over the whole node.

use foldhash::HashMap;
use podpmu_pmu::counters::{Delta, EventId};
use podpmu_pmu::{Problem, Reason};

/// Nanoseconds without a counter that no rotation explains.
const STARVED_AFTER: u64 = 500_000_000;
/// Nanoseconds of running after which counting nothing is worth a word.
const SILENT_AFTER: u64 = 10_000_000;

/// Reads for which a counter is not believed after an impossible count.
const PROBATION: u8 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Starved,
    Impossible,
    Silent,
}

#[derive(Default)]
struct Vital {
    has_counted: bool,
    /// How many more reads it must get right, after an impossible count.
    probation: u8,
    ran: u64,
    waited: u64,
    ran_in_this_read: bool,
    trouble: Option<Trouble>,
}

#[derive(Default)]
pub struct Vitals(HashMap<EventId, Vital>);

impl Vitals {
    pub fn watch(&mut self, ids: impl Iterator<Item = EventId>) {
        self.0 = ids.map(|id| (id, self.0.remove(&id).unwrap_or_default())).collect();
    }

    pub fn observe(&mut self, id: EventId, delta: Delta) {
        let Some(vital) = self.0.get_mut(&id) else { return };
        vital.has_counted |= delta.count > 0;
        if delta.impossible {
            vital.probation = PROBATION + 1;
        }
        vital.ran = vital.ran.saturating_add(delta.running);
        vital.waited = vital.waited.saturating_add(delta.enabled);
        vital.ran_in_this_read |= delta.running > 0 || delta.impossible;
    }

    /// Ends a read, and says whether any counter's trouble has changed.
    pub fn conclude(&mut self) -> bool {
        let mut changed = false;
        for vital in self.0.values_mut() {
            if std::mem::take(&mut vital.ran_in_this_read) {
                vital.waited = 0;
                vital.probation = vital.probation.saturating_sub(1);
            }
            let trouble = [
                (vital.waited > STARVED_AFTER, Trouble::Starved),
                (vital.probation > 0, Trouble::Impossible),
                (!vital.has_counted && vital.ran > SILENT_AFTER, Trouble::Silent),
            ];
            let trouble = trouble.into_iter().find(|it| it.0).map(|it| it.1);
            changed |= std::mem::replace(&mut vital.trouble, trouble) != trouble;
        }
        changed
    }

    /// What is not a hardware counter is taken at its word.
    pub fn is_believed(&self, id: EventId) -> bool {
        self.0.get(&id).is_none_or(|it| it.has_counted && it.probation == 0)
    }

    pub fn trouble(&self, id: EventId) -> Option<Trouble> {
        self.0.get(&id)?.trouble
    }

    pub fn any_is_starved(&self) -> bool {
        self.0.values().any(|it| it.trouble == Some(Trouble::Starved))
    }
}

impl From<Trouble> for Problem {
    fn from(trouble: Trouble) -> Self {
        let on_a_vm =
            "A VM may have only a part of a PMU: `podpmu-agent doctor` lists the types with more.";
        match trouble {
            Trouble::Starved => Self::new(
                Reason::CountersBusy,
                "it is open and gets no counter",
                "Stop the tool that has pinned the counters. The agent regroups around it.",
            ),
            Trouble::Impossible => Self::new(
                Reason::UnusablePmu,
                "it has given an impossible count, and is not exported for now",
                on_a_vm,
            ),
            Trouble::Silent => Self::new(
                Reason::NothingCounted,
                "it has counted nothing on this node, and is exported once it does",
                on_a_vm,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_is_judged_by_all_containers_together() {
        let mut vitals = Vitals::default();
        vitals.watch([1].into_iter());
        let mut read = |deltas: &[(u64, u64)]| {
            for &(count, running) in deltas {
                vitals
                    .observe(1, Delta { count, enabled: 400_000_000, running, ..Delta::default() });
            }
            vitals.conclude();
            (vitals.trouble(1), vitals.is_believed(1))
        };
        assert_eq!(read(&[(0, 0)]), (None, false));
        assert_eq!(read(&[(0, 0)]), (Some(Trouble::Starved), false));
        assert_eq!(read(&[(0, 400_000_000), (0, 0), (0, 0)]), (Some(Trouble::Silent), false));
        assert_eq!(read(&[(1, 1)]), (None, true));

        vitals.observe(1, Delta { enabled: 1, impossible: true, ..Delta::default() });
        let believed = (0..=PROBATION).map(|_| {
            vitals.observe(1, Delta { count: 1, enabled: 1, running: 1, ..Delta::default() });
            vitals.conclude();
            vitals.is_believed(1)
        });
        assert_eq!(Vec::from_iter(believed).iter().position(|it| *it), Some(PROBATION.into()));
    }
}
