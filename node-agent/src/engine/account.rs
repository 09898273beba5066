//! One workload's running totals.

use std::rc::Rc;

use podpmu_pmu::counters::{Delta, EventId};

use crate::export::{Metric, Point};

struct Series {
    event: EventId,
    metric: Rc<Metric>,
    /// Unix nanoseconds.
    start: u64,
    total: u64,
    /// The time and total of the last report.
    reported: Option<(u64, u64)>,
    /// The times since the last report. Absent if no back end has counted the event since.
    times: Option<(u64, u64)>,
}

/// The series are in the order of their metrics' names.
#[derive(Default)]
pub struct Account(Vec<Series>);

impl Account {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_unreported(&self) -> bool {
        self.0.iter().all(|series| series.reported.is_none())
    }

    pub fn events(&self) -> impl Iterator<Item = EventId> {
        self.0.iter().map(|series| series.event)
    }

    /// Keeps exactly these series, each with the start time to use if it is new.
    pub fn keep(&mut self, wanted: impl Iterator<Item = (EventId, Rc<Metric>, u64)>) {
        let mut old = std::mem::take(&mut self.0);
        self.0.extend(wanted.map(|(event, metric, start)| {
            match old.iter().position(|it| it.event == event) {
                Some(index) => Series { metric, ..old.swap_remove(index) },
                None => Series { event, metric, start, total: 0, reported: None, times: None },
            }
        }));
        self.0.sort_by(|a, b| a.metric.name.cmp(&b.metric.name));
        self.0.shrink_to_fit();
    }

    pub fn add(&mut self, event: EventId, delta: Delta) {
        if let Some(series) = self.0.iter_mut().find(|series| series.event == event) {
            series.total = series.total.saturating_add(delta.count);
            let (enabled, running) = series.times.unwrap_or_default();
            series.times = Some((
                enabled.saturating_add(delta.enabled),
                running.saturating_add(delta.running),
            ));
        }
    }

    /// Closes the interval at `time`, and gives a point for each event that a back end has read.
    pub fn close_interval(&mut self, time: u64) -> impl Iterator<Item = Point<'_>> {
        self.0.iter_mut().filter_map(move |series| {
            let (enabled, running) = series.times.take()?;
            let previous = series.reported;
            let total = (running > 0 || enabled == 0).then_some(series.total);
            // Prometheus keeps milliseconds, and refuses a second value for the same one.
            let time = time.max(previous.map_or(series.start, |(time, _)| time) + 1_000_000);
            if total.is_some() {
                series.reported = Some((time, series.total));
            }
            let coverage = (enabled > 0).then(|| running as f64 / enabled as f64);
            Some(Point {
                metric: &series.metric,
                start: series.start,
                time,
                total,
                previous,
                coverage,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(account: &mut Account, events: &[EventId], start: u64) {
        account
            .keep(events.iter().map(|&event| (event, Rc::new(Metric::for_test("cycles")), start)));
    }

    fn close(account: &mut Account) -> Vec<(u64, Option<u64>, Option<f64>)> {
        account.close_interval(1 << 40).map(|it| (it.start, it.total, it.coverage)).collect()
    }

    #[test]
    fn a_series_that_stays_keeps_its_start_and_total() {
        let mut account = Account::default();
        keep(&mut account, &[1, 2], 10);
        account.add(1, Delta { count: 5, ..Delta::default() });
        keep(&mut account, &[1, 3], 20);
        [1, 2, 3]
            .into_iter()
            .for_each(|event| account.add(event, Delta { count: 2, ..Delta::default() }));
        assert_eq!(close(&mut account), [(10, Some(7), None), (20, Some(2), None)]);
    }

    #[test]
    fn what_was_not_counted_has_no_value() {
        let mut account = Account::default();
        keep(&mut account, &[1], 10);
        assert_eq!(close(&mut account), []);
        account.add(1, Delta { count: 0, enabled: 10, running: 0 });
        assert_eq!(close(&mut account), [(10, None, Some(0.0))]);
        account.add(1, Delta { count: 200, enabled: 20, running: 10 });
        assert_eq!(close(&mut account), [(10, Some(200), Some(0.5))]);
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
