//! Running totals and levels of the metrics that are not perf events.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use super::{Metric, Point};

/// A metric whose series differ in a number, such as a socket's, and perhaps in one word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub unit: &'static str,
    pub gauge: bool,
    pub scale: f64,
    /// The upper ends of a histogram's buckets.
    pub bounds: &'static [u64],
    /// Whose coverage it shares.
    pub group: &'static str,
    /// The attributes that hold the number and the word.
    pub keys: [&'static str; 2],
    pub description: &'static str,
}

/// One series of a kind. An empty word gives no attribute.
pub struct SeriesId<'a>(pub &'a Kind, pub u32, pub Cow<'static, str>);

type Key = (&'static str, u32, Cow<'static, str>);

/// All ledgers share each series' encoded parts.
#[derive(Default)]
pub struct Metrics(HashMap<Key, Rc<Metric>>);

struct Line {
    metric: Rc<Metric>,
    start: u64,
    /// For a histogram, the sum.
    value: u64,
    buckets: Box<[u64]>,
    /// The time enabled and running, once it has been written to in this interval.
    written: Option<(u64, u64)>,
    reported: Option<(u64, u64)>,
}

pub struct Ledger {
    lines: BTreeMap<Key, Line>,
    /// When the sources were last read, in Unix nanoseconds. A new series starts here.
    pub read_at: u64,
}

impl Ledger {
    pub fn new(now: u64) -> Self {
        Self { lines: BTreeMap::new(), read_at: now }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// How many series there are for which `wanted` holds of the metric's name and the word.
    pub fn count(&self, wanted: impl Fn(&str, &str) -> bool) -> usize {
        self.lines.keys().filter(|(name, _, word)| wanted(name, word)).count()
    }

    /// The values of a kind's series added up, if it has any with a `wanted` word.
    pub fn total(&self, kind: &Kind, wanted: impl Fn(&str) -> bool) -> Option<u64> {
        let lines =
            self.lines.iter().filter(|((name, _, word), _)| *name == kind.name && wanted(word));
        lines.map(|it| it.1.value).reduce(u64::saturating_add)
    }

    /// Adds to a sum or a histogram, or sets a gauge.
    pub fn write(&mut self, metrics: &mut Metrics, id: SeriesId<'_>, value: u64) {
        self.write_timed(metrics, id, value, (0, 0));
    }

    pub fn write_timed(
        &mut self,
        metrics: &mut Metrics,
        id: SeriesId<'_>,
        value: u64,
        times: (u64, u64),
    ) {
        let SeriesId(kind, number, word) = id;
        let line = self.lines.entry((kind.name, number, word)).or_insert_with_key(|key| {
            let metric = metrics
                .0
                .entry(key.clone())
                .or_insert_with(|| Rc::new(Metric::of_kind(kind, [&number.to_string(), &key.2])));
            Line {
                metric: Rc::clone(metric),
                start: self.read_at,
                value: 0,
                buckets: vec![0; kind.bounds.len() + usize::from(!kind.bounds.is_empty())].into(),
                written: None,
                reported: None,
            }
        });
        line.value = if kind.gauge { value } else { line.value.saturating_add(value) };
        line.buckets
            .get_mut(kind.bounds.partition_point(|&it| it < value))
            .into_iter()
            .for_each(|it| *it += 1);
        let (enabled, running) = line.written.unwrap_or_default();
        line.written = Some((enabled + times.0, running + times.1));
    }

    /// Reports a kind's series again, though nothing was added.
    pub fn repeat(&mut self, kind: &Kind) {
        for (_, line) in self.lines.iter_mut().filter(|it| it.0.0 == kind.name) {
            line.written.get_or_insert_default();
        }
    }

    /// Takes back what was added to a kind of sum since the last report.
    pub fn discard(&mut self, kind: &Kind) {
        self.lines.retain(|key, line| {
            if key.0 == kind.name {
                (line.value, line.written) = (line.reported.map_or(0, |it| it.1), None);
            }
            key.0 != kind.name || line.reported.is_some()
        });
    }

    /// Gives a point for each series that was written to since the last time.
    pub fn close_interval(&mut self, time: u64) -> impl Iterator<Item = Point<'_>> {
        self.lines.values_mut().filter_map(move |line| {
            let ((enabled, running), previous) = (line.written.take()?, line.reported);
            let time = Point::time_after(previous, line.start, time);
            let total = (enabled == 0 || running > 0).then_some(line.value);
            line.reported = total.map(|total| (time, total)).or(previous);
            let coverage = (enabled > 0).then(|| running as f64 / enabled as f64);
            Some(Point {
                metric: &line.metric,
                start: line.start,
                time,
                total,
                previous,
                coverage,
                buckets: &line.buckets,
            })
        })
    }
}
