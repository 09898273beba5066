//! The last quarter of an hour of each container's IPC, cache and memory traffic, as it was exported.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use podpmu_crds::session::{Container, Domain, HISTORY, Period, Trace};
use podpmu_pmu::cgroup::CgroupId;

use crate::export::Point;
use crate::sources::kinds::{OCCUPANCY, TRAFFIC};

/// Shorter intervals are joined, so that memory does not depend on them.
const PERIOD: Duration = Duration::from_secs(15);
/// Beyond this, those that were reported longest ago go first.
const MAX_CONTAINERS: usize = 4096;

struct Log {
    name: Container,
    born: Option<Instant>,
    reported: Instant,
    /// With their ends.
    periods: VecDeque<(Instant, Period)>,
}

#[derive(Default)]
pub struct History {
    logs: BTreeMap<CgroupId, Log>,
    pruned: Option<Instant>,
}

/// The part of a report that is kept, if it has any.
fn period_of(points: &[Point<'_>], seconds: f32) -> Option<Period> {
    let rate = |point: &Point<'_>| Some(point.rate()? as f32);
    let event = |name| {
        points.iter().find(|it| it.metric.is_portable() && it.metric.event == name).and_then(rate)
    };
    let (cycles, instructions) = event("cycles").zip(event("instructions")).unwrap_or_default();
    let mut domains = BTreeMap::<u32, Domain>::new();
    for point in
        points.iter().filter(|it| [OCCUPANCY.name, TRAFFIC.name].contains(&&*it.metric.name))
    {
        let id = point.metric.number;
        let domain = domains.entry(id).or_insert(Domain { id, ..Domain::default() });
        match point.metric.gauge {
            true => domain.occupancy = point.total.map(|it| it as f32),
            false => {
                domain.traffic = domain.traffic.into_iter().chain(rate(point)).reduce(|a, b| a + b)
            }
        }
    }
    let domains = Vec::from_iter(domains.into_values());
    (cycles > 0.0 || !domains.is_empty()).then_some(Period {
        ago: 0.0,
        seconds,
        cycles,
        instructions,
        domains,
    })
}

fn join(period: &mut Period, next: Period) {
    let share = next.seconds / (period.seconds + next.seconds);
    let mean = |a: f32, b: f32| a + (b - a) * share;
    let either = |a: Option<f32>, b| a.into_iter().chain(b).reduce(mean);
    period.seconds += next.seconds;
    (period.cycles, period.instructions) =
        (mean(period.cycles, next.cycles), mean(period.instructions, next.instructions));
    for new in next.domains {
        match period.domains.iter_mut().find(|it| it.id == new.id) {
            Some(old) => {
                (old.occupancy, old.traffic) =
                    (either(old.occupancy, new.occupancy), either(old.traffic, new.traffic))
            }
            None => period.domains.push(new),
        }
    }
}

impl History {
    /// Takes a workload's report. `describe` gives its name, and its birth if that is known.
    pub fn record(
        &mut self,
        key: CgroupId,
        now: Instant,
        interval: Duration,
        points: &[Point<'_>],
        describe: impl FnOnce() -> Option<(Container, Option<Instant>)>,
    ) {
        self.prune(now);
        let span = self.logs.get(&key).map(|it| now.duration_since(it.reported));
        let Some(period) = period_of(points, span.unwrap_or_default().as_secs_f32()) else {
            return self.logs.get_mut(&key).into_iter().for_each(|it| it.reported = now);
        };
        let Some((log, span)) = self.logs.get_mut(&key).zip(span) else {
            let log = describe().map(|(name, born)| Log {
                name,
                born,
                reported: now,
                periods: VecDeque::new(),
            });
            return self.logs.extend(log.map(|it| (key, it)));
        };
        let began = std::mem::replace(&mut log.reported, now);
        match log.periods.back_mut() {
            // After a pause it is not known over which time the counts came in.
            _ if span.is_zero() || span > interval.saturating_add(interval / 2) => {}
            Some((end, open)) if *end == began && open.seconds + 0.5 < PERIOD.as_secs_f32() => {
                *end = now;
                join(open, period);
            }
            _ => log.periods.push_back((now, period)),
        }
    }

    fn prune(&mut self, now: Instant) {
        if self.pruned.is_some_and(|it| now < it + PERIOD) {
            return;
        }
        self.pruned = Some(now);
        let mut times = Vec::from_iter(self.logs.values().map(|it| it.reported));
        times.sort_unstable();
        let oldest_kept = times.get(times.len().saturating_sub(MAX_CONTAINERS)).copied();
        self.logs.retain(|_, log| {
            log.periods.retain(|it| now < it.0 + HISTORY);
            now < log.reported + HISTORY && Some(log.reported) >= oldest_kept
        });
    }

    /// Of the `wanted` containers, and of the others what they have had of the caches and of memory.
    pub fn traces(&self, now: Instant, wanted: impl Fn(&Container) -> bool) -> Vec<Trace> {
        let logs = self.logs.values().filter(|log| {
            wanted(&log.name) || log.periods.iter().any(|it| !it.1.domains.is_empty())
        });
        let trace = |log: &Log| Trace {
            name: log.name.clone(),
            age: log.born.map(|it| now.duration_since(it).as_secs_f64()),
            periods: Vec::from_iter((log.periods.iter().filter(|it| now < it.0 + HISTORY)).map(
                |(end, it)| Period { ago: now.duration_since(*end).as_secs_f32(), ..it.clone() },
            )),
        };
        logs.map(trace).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::Metric;

    /// Reports once a second: 2,000 cycles, 1,000 instructions, 64 bytes of cache and 300 of traffic.
    fn report(
        history: &mut History,
        key: CgroupId,
        start: Instant,
        seconds: impl Iterator<Item = u64>,
    ) {
        let metrics = [
            (Metric::for_test("cycles"), 2000),
            (Metric::for_test("instructions"), 1000),
            (Metric::of_kind(&OCCUPANCY, ["3", ""]), 64),
            (Metric::of_kind(&TRAFFIC, ["3", "local"]), 100),
            (Metric::of_kind(&TRAFFIC, ["3", "remote"]), 200),
        ];
        let points = Vec::from_iter(metrics.iter().map(|(metric, count)| Point {
            metric,
            start: 0,
            time: 1_000_000_000,
            total: Some(*count),
            previous: Some((0, 0)),
            coverage: None,
            buckets: &[],
        }));
        for second in seconds {
            let name = || Some((Container { pod: key.to_string(), ..Container::default() }, None));
            history.record(
                key,
                start + Duration::from_secs(second),
                Duration::from_secs(1),
                &points,
                name,
            );
        }
    }

    #[test]
    fn it_keeps_a_quarter_of_an_hour_in_sixty_periods_and_outlasts_a_container() {
        let (mut history, start) = (History::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        report(&mut history, 1, start, 0..=30);
        report(&mut history, 2, start, 30..=600);
        assert_eq!(history.traces(at(600), |_| false).len(), 2);
        report(&mut history, 2, start, 601..=3000);
        let [trace] = <[_; 1]>::try_from(history.traces(at(3000), |_| false)).unwrap();
        let domains = vec![Domain { id: 3, occupancy: Some(64.0), traffic: Some(300.0) }];
        let expected =
            Period { ago: 885.0, seconds: 15.0, cycles: 2000.0, instructions: 1000.0, domains };
        assert_eq!((trace.periods.len(), &trace.periods[0]), (60, &expected));
        assert!(history.logs[&2].periods.len() <= 62);
    }

    #[test]
    fn a_pause_leaves_a_hole_and_no_low_rate() {
        let (mut history, start) = (History::default(), Instant::now());
        report(&mut history, 1, start, (0..=5).chain(100..=103));
        let periods = history.traces(start + Duration::from_secs(103), |_| true).remove(0).periods;
        assert_eq!(
            Vec::from_iter(periods.iter().map(|it| (it.ago, it.seconds, it.cycles))),
            [(98.0, 5.0, 2000.0), (0.0, 3.0, 2000.0)]
        );
    }

    #[test]
    fn churn_cannot_make_it_grow() {
        let (mut history, start) = (History::default(), Instant::now());
        (0..6000)
            .for_each(|key| report(&mut history, key, start + Duration::from_millis(key), 0..1));
        report(&mut history, 9999, start, 30..31);
        assert_eq!(
            (history.logs.len(), history.logs.contains_key(&0)),
            (MAX_CONTAINERS + 1, false)
        );
    }
}
