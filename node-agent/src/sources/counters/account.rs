//! One workload's running totals.

use std::rc::Rc;

use podpmu_pmu::counters::{Delta, EventId};

use super::Counted;
use crate::export::Point;

/// How many series that are no longer counted keep their totals, in case they come back.
const MAX_DORMANT: usize = 128;

/// What one counter has given a series and is not in its total yet.
#[derive(Clone, Copy, Default)]
struct Input {
    id: EventId,
    count: u64,
    enabled: u64,
    running: u64,
    is_read: bool,
    /// It has had time without a counter, which it makes up for when it next runs.
    owes: bool,
}

struct Series {
    counted: Rc<Counted>,
    /// In the order of the recipe's inputs.
    inputs: Box<[Input]>,
    /// Unix nanoseconds.
    start: u64,
    total: u64,
    /// The time and total of the last report.
    reported: Option<(u64, u64)>,
    was_thinned: bool,
}

#[derive(Default)]
pub struct Account {
    /// In the order of their metrics' names.
    active: Vec<Series>,
    dormant: Vec<Series>,
}

impl Account {
    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    pub fn is_unreported(&self) -> bool {
        self.active.iter().all(|series| series.reported.is_none())
    }

    pub fn series(&self) -> impl Iterator<Item = &Counted> {
        self.active.iter().map(|series| &*series.counted)
    }

    /// Counts exactly these series, each with the start time to use if it is new.
    pub fn keep(&mut self, wanted: impl Iterator<Item = (Rc<Counted>, u64)>) {
        let mut old = std::mem::take(&mut self.dormant);
        old.append(&mut self.active);
        for (counted, start) in wanted {
            let before = old.iter().position(|it| it.counted.is(&counted)).map(|at| old.remove(at));
            let input = |&id: &EventId| {
                let kept = before.iter().flat_map(|it| &it.inputs).find(|it| it.id == id);
                kept.copied().unwrap_or(Input { id, ..Input::default() })
            };
            let inputs = counted.recipe.inputs().map(input).collect();
            self.active.push(match before {
                Some(before) => Series { counted, inputs, ..before },
                None => {
                    Series { counted, inputs, start, total: 0, reported: None, was_thinned: false }
                }
            });
        }
        self.active.sort_by(|a, b| a.counted.metric.name.cmp(&b.counted.metric.name));
        self.active.shrink_to_fit();
        old.retain(|series| series.reported.is_some());
        self.dormant = old.split_off(old.len().saturating_sub(MAX_DORMANT));
        self.dormant.shrink_to_fit();
    }

    pub fn add(&mut self, id: EventId, delta: Delta) {
        for input in self.active.iter_mut().flat_map(|it| &mut it.inputs).filter(|it| it.id == id) {
            input.count = input.count.saturating_add(delta.count);
            input.enabled = input.enabled.saturating_add(delta.enabled);
            input.running = input.running.saturating_add(delta.running);
            input.is_read = true;
        }
    }

    /// Closes the interval at `time`, and gives a point for each series that has been read.
    pub fn close_interval(&mut self, time: u64) -> impl Iterator<Item = Point<'_>> {
        self.active.iter_mut().filter_map(move |series| series.close(time))
    }

    /// Closes an interval whose counts are not to be believed.
    pub fn discard_interval(&mut self, time: u64) {
        self.active.iter_mut().for_each(|series| series.discard(time));
    }
}

impl Series {
    fn discard(&mut self, time: u64) {
        self.inputs.iter_mut().for_each(|it| *it = Input { id: it.id, ..Input::default() });
        // Prometheus refuses a zero point that is hours old.
        if self.reported.is_none() {
            (self.start, self.total) = (time, 0);
        }
    }

    /// Moves the counts into the total, and gives the time enabled and running.
    fn book(&mut self) -> (u64, u64) {
        let (mut rest, mut times) = (&mut self.inputs[..], (0, 0));
        for part in &self.counted.recipe.parts {
            let Some(inputs) = rest.split_off_mut(..part.inputs.len()) else { break };
            let share = |it: &&Input| it.running as f64 / it.enabled as f64;
            let timed = inputs.iter().filter(|it| it.enabled > 0);
            if let Some(worst) = timed.min_by(|a, b| share(a).total_cmp(&share(b))) {
                times = (times.0 + worst.enabled, times.1 + worst.running);
            }
            for input in &mut *inputs {
                let owes = input.running == 0 && (input.enabled > 0 || input.owes);
                *input = Input { id: input.id, count: input.count, owes, ..Input::default() };
            }
            // A formula waits until all its inputs cover the same time.
            if part.formula.is_none() || inputs.iter().all(|it| !it.owes) {
                let counts = inputs.iter_mut().map(|it| std::mem::take(&mut it.count));
                self.total = self.total.saturating_add(part.value(counts));
            }
        }
        times
    }

    fn close(&mut self, time: u64) -> Option<Point<'_>> {
        if !self.inputs.iter().all(|it| it.is_read) {
            return None;
        }
        let before = self.total;
        let (enabled, running) = self.book();
        let (previous, proven) = (self.reported, self.counted.proven.get());
        let owes = self.inputs.iter().any(|it| it.owes);
        let total = (proven && (running > 0 || !owes)).then_some(self.total);
        let time = Point::time_after(previous, self.start, time);
        match total {
            Some(total) => self.reported = Some((time, total)),
            None if !proven => {
                self.total = before;
                (!owes).then(|| self.discard(time));
            }
            None => {}
        }
        // A software event has one only while the budget thins it, and once more to end that.
        let is_thinned = !self.counted.hardware && running < enabled;
        let was_thinned = std::mem::replace(&mut self.was_thinned, is_thinned);
        let coverage = ((self.counted.hardware && enabled > 0) || is_thinned)
            .then(|| running as f64 / enabled as f64)
            .or(was_thinned.then_some(1.0));
        let point = Point {
            metric: &self.counted.metric,
            start: self.start,
            time,
            total,
            previous,
            coverage,
            buckets: &[],
        };
        (total.is_some() || coverage.is_some()).then_some(point)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Part;

    /// Each series is the counter of its number.
    fn keep(account: &mut Account, ids: &[EventId], start: u64) {
        account.keep(
            ids.iter()
                .map(|&id| (Counted::for_test(&format!("e{id}"), vec![Part::sum([id])]), start)),
        );
    }

    fn of(counted: &Rc<Counted>) -> Account {
        let mut account = Account::default();
        account.keep([(Rc::clone(counted), 10)].into_iter());
        account
    }

    /// Adds (counter, count, enabled, running), and gives each point's start, total and coverage.
    fn close(
        account: &mut Account,
        deltas: &[(EventId, u64, u64, u64)],
    ) -> Vec<(u64, Option<u64>, Option<f64>)> {
        for &(id, count, enabled, running) in deltas {
            account.add(id, Delta { count, enabled, running, ..Delta::default() });
        }
        account.close_interval(1 << 40).map(|it| (it.start, it.total, it.coverage)).collect()
    }

    #[test]
    fn a_series_that_stays_or_comes_back_keeps_its_start_and_total() {
        let mut account = Account::default();
        keep(&mut account, &[1, 2], 10);
        account.add(1, Delta { count: 5, ..Delta::default() });
        keep(&mut account, &[1, 3], 20);
        let deltas = [1, 2, 3].map(|id| (id, 2, 0, 0));
        assert_eq!(close(&mut account, &deltas), [(10, Some(7), None), (20, Some(2), None)]);
        keep(&mut account, &[], 30);
        assert_eq!(close(&mut account, &deltas), []);
        keep(&mut account, &[1, 2], 40);
        assert_eq!(close(&mut account, &deltas), [(10, Some(9), None), (40, Some(2), None)]);
    }

    #[test]
    fn what_was_not_counted_has_no_value() {
        let mut account = Account::default();
        keep(&mut account, &[1], 10);
        assert_eq!(close(&mut account, &[]), []);
        assert_eq!(close(&mut account, &[(1, 0, 10, 0)]), [(10, None, Some(0.0))]);
        assert_eq!(close(&mut account, &[(1, 0, 0, 0)]), []);
        assert_eq!(close(&mut account, &[(1, 200, 20, 10)]), [(10, Some(200), Some(0.5))]);
    }

    #[test]
    fn two_kinds_of_core_add_up() {
        let mut account = of(&Counted::for_test("cycles", vec![Part::sum([1]), Part::sum([2])]));
        assert_eq!(
            close(&mut account, &[(1, 100, 30, 30), (2, 50, 10, 10)]),
            [(10, Some(150), Some(1.0))]
        );
        assert_eq!(
            close(&mut account, &[(1, 10, 30, 30), (2, 0, 10, 0)]),
            [(10, Some(160), Some(0.75))]
        );
    }

    #[test]
    fn a_formula_waits_for_all_its_inputs_and_never_falls() {
        let mut account =
            of(&Counted::for_test("lost", vec![Part::formula([1, 2], |n| n[0] - n[1])]));
        assert_eq!(
            close(&mut account, &[(1, 100, 10, 10), (2, 0, 10, 0)]),
            [(10, None, Some(0.0))]
        );
        assert_eq!(
            close(&mut account, &[(1, 100, 10, 10), (2, 170, 10, 5)]),
            [(10, Some(30), Some(0.5))]
        );
        assert_eq!(
            close(&mut account, &[(1, 5, 10, 10), (2, 9, 10, 10)]),
            [(10, Some(30), Some(1.0))]
        );
    }

    #[test]
    fn an_event_that_has_never_counted_is_not_a_zero() {
        let silent = Counted::for_test("cycles", vec![Part::sum([1])]);
        silent.proven.set(false);
        let mut account = of(&silent);
        assert_eq!(close(&mut account, &[(1, 0, 10, 10)])[0].1, None);
        silent.proven.set(true);
        assert_eq!(close(&mut account, &[(1, 3, 10, 10)]), [(1 << 40, Some(3), Some(1.0))]);
        silent.proven.set(false);
        assert_eq!(close(&mut account, &[(1, 999, 10, 10)])[0].1, None);
        silent.proven.set(true);
        assert_eq!(close(&mut account, &[(1, 1, 10, 10)])[0].1, Some(4));
    }

    #[test]
    fn time_moves_on_when_the_clock_steps_back() {
        let mut account = Account::default();
        keep(&mut account, &[1], 5_000_000);
        let times = [9_000_000, 1].map(|now| {
            account.add(1, Delta::default());
            account.close_interval(now).next().unwrap().time
        });
        assert_eq!(times, [9_000_000, 10_000_000]);
    }
}
