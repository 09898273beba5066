//! Where the totals go: OTLP, OTLP/JSON or a table.

mod encode;
mod health;
mod identity;
mod ledger;
mod metric;
pub mod otlp;
mod table;

use std::io::{self, Write};

pub use health::Health;
pub use identity::{Identity, NodeIdentity, Subject};
pub use ledger::{Kind, Ledger, Metrics, SeriesId};
pub use metric::Metric;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use podpmu_crds::Gap;
use prost::Message;

use self::encode::Encoder;
use self::table::Table;

pub fn unix_nanos() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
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
    /// Present for an event that can be multiplexed, if the workload ran.
    pub coverage: Option<f64>,
}

impl Point<'_> {
    /// Prometheus keeps milliseconds, and refuses a second value for the same one.
    pub fn time_after(previous: Option<(u64, u64)>, start: u64, now: u64) -> u64 {
        now.max(previous.map_or(start, |(time, _)| time) + 1_000_000)
    }

    /// Whether the series begins here, and so needs its zero point.
    fn opens(&self) -> bool {
        self.previous.is_none() && self.total.is_some() && !self.metric.gauge
    }
}

pub enum Output {
    Otlp(Encoder, otlp::Queue),
    Json(Encoder, Vec<u8>),
    Table(Table),
}

impl Output {
    pub fn otlp(queue: otlp::Queue) -> Self {
        Self::Otlp(Encoder::new(), queue)
    }

    pub fn json() -> Self {
        Self::Json(Encoder::new(), Vec::new())
    }

    pub fn table() -> Self {
        Self::Table(Table::default())
    }

    /// Whether a workload that starts or ends is reported without waiting for its interval.
    /// What is printed comes once an interval.
    pub fn reports_changes_at_once(&self) -> bool {
        matches!(self, Self::Otlp(..))
    }

    pub fn add(&mut self, report: &Report<'_>) {
        match self {
            Self::Otlp(encoder, queue) => {
                // Totals are cumulative, so a later report makes up for any other.
                let irreplaceable = report.closing || report.points.iter().any(Point::opens);
                queue.put(report.key, encoder.encode(report).to_vec(), irreplaceable);
            }
            Self::Json(encoder, request) => request.extend_from_slice(encoder.encode(report)),
            Self::Table(table) => table.add(report),
        }
    }

    pub fn limit_backlog(&self, live_workloads: usize) {
        if let Self::Otlp(_, queue) = self {
            queue.limit(live_workloads);
        }
    }

    /// Prints what has been added. At the end of an interval it prints even if that is nothing.
    pub fn print(&mut self, even_if_empty: bool) -> io::Result<()> {
        let text = match self {
            Self::Json(_, request) if even_if_empty || !request.is_empty() => {
                let request = ExportMetricsServiceRequest::decode(&*std::mem::take(request))?;
                serde_json::to_string(&request)?
            }
            Self::Table(table) if even_if_empty || !table.is_empty() => {
                std::mem::take(table).render()
            }
            _ => return Ok(()),
        };
        writeln!(io::stdout(), "{text}")
    }

    pub fn gap(&self) -> Option<Gap> {
        if let Self::Otlp(_, queue) = self { queue.gap() } else { None }
    }
}
