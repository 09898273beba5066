//! What is reported, and where it goes.

pub mod clock;
mod encode;
mod health;
mod identity;
mod ledger;
mod metric;
pub mod otlp;
mod output;
pub mod profile;
mod table;

pub use clock::unix_nanos;
pub use health::Health;
pub use identity::{Identity, NodeIdentity, Subject};
pub use ledger::{Kind, Ledger, Metrics, SeriesId};
pub use metric::Metric;
pub use output::Output;

pub fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes)?;
    encoder.finish()
}

/// One workload at the end of an interval.
pub struct Report<'a> {
    /// Stands for the workload.
    pub key: u64,
    pub identity: &'a Identity,
    /// Those of one metric are next to each other.
    pub points: &'a [Point<'a>],
    /// Whether some of the series end here, while others may go on.
    pub closing: bool,
}

/// One series at the end of an interval. Times are Unix nanoseconds.
pub struct Point<'a> {
    pub metric: &'a Metric,
    pub start: u64,
    pub time: u64,
    /// Absent if the event never had a counter in this interval.
    pub total: Option<u64>,
    /// The time and total last reported.
    pub previous: Option<(u64, u64)>,
    /// Present for an event that can be multiplexed, if the workload ran, and for one that is thinned.
    pub coverage: Option<f64>,
    /// A histogram's counts, of which the total is the sum.
    pub buckets: &'a [u64],
}

impl Point<'_> {
    /// Prometheus keeps milliseconds, and refuses a second value for the same one.
    pub fn time_after(previous: Option<(u64, u64)>, start: u64, now: u64) -> u64 {
        now.max(previous.map_or(start, |(time, _)| time) + 1_000_000)
    }

    /// A sum's growth a second, in its metric's unit, since its last value or its start.
    pub fn rate(&self) -> Option<f64> {
        let (since, before) = self.previous.unwrap_or((self.start, 0));
        Some((self.total? - before) as f64 * self.metric.scale * 1e9 / (self.time - since) as f64)
    }

    /// Whether the series begins here, and so needs its zero point.
    fn opens(&self) -> bool {
        self.previous.is_none() && self.total.is_some() && !self.metric.gauge
    }
}
