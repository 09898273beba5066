//! Where reports and profiles go: to a Collector, or to the standard output in one of four forms.

use std::io::{self, Write};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use prost::Message;

use super::encode::Encoder;
use super::otlp::{Line, Queues};
use super::profile::{Batch, Pprof, Profile, folded};
use super::table::Table;
use super::{Identity, Point, Report, gzip};

pub enum Output {
    Otlp(Encoder, Batch, Queues),
    /// With the metrics' request so far, and the lines of profiles.
    Json(Encoder, Batch, Vec<u8>, String),
    Table(Table),
    Folded(String),
    Pprof(Pprof),
}

impl Output {
    pub fn otlp(queues: Queues) -> Self {
        Self::Otlp(Encoder::new(), Batch::default(), queues)
    }

    pub fn json() -> Self {
        Self::Json(Encoder::new(), Batch::default(), Vec::new(), String::new())
    }

    pub fn table() -> Self {
        Self::Table(Table::default())
    }

    pub fn queues(&self) -> Option<&Queues> {
        if let Self::Otlp(.., queues) = self { Some(queues) } else { None }
    }

    /// Whether a workload that starts or ends is reported without waiting for its interval.
    /// What is printed comes once an interval.
    pub fn reports_changes_at_once(&self) -> bool {
        self.queues().is_some()
    }

    /// Whether the run must end, so that what has been gathered can be written.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Pprof(it) if it.is_full())
    }

    pub fn add(&mut self, report: &Report<'_>) {
        match self {
            Self::Otlp(encoder, _, queues) => {
                // Totals are cumulative, so a later report makes up for any other.
                let irreplaceable = report.closing || report.points.iter().any(Point::opens);
                let is_partial = report.points.iter().any(|it| it.total.is_none());
                let line = Line { workload: report.key, is_partial };
                queues.metrics.put(line, encoder.encode(report).to_vec(), irreplaceable);
            }
            Self::Json(encoder, _, request, _) => request.extend_from_slice(encoder.encode(report)),
            Self::Table(table) => table.add(report),
            Self::Folded(_) | Self::Pprof(_) => {}
        }
    }

    pub fn add_profiles(&mut self, identity: &Identity, profiles: &[Profile]) {
        match self {
            _ if profiles.is_empty() => {}
            Self::Otlp(_, batch, _) | Self::Json(_, batch, ..) => {
                batch.add(identity, profiles);
                if batch.is_full() {
                    self.close_batch();
                }
            }
            Self::Folded(text) => profiles.iter().for_each(|it| folded::write(text, identity, it)),
            Self::Pprof(all) => profiles.iter().for_each(|it| all.add(identity, it)),
            Self::Table(_) => {}
        }
    }

    fn close_batch(&mut self) {
        match self {
            Self::Otlp(_, batch, queues) => {
                batch.take().into_iter().for_each(|it| queues.put_profiles(it.encode_to_vec()))
            }
            Self::Json(_, batch, _, lines) => {
                lines.extend(
                    batch.take().and_then(|it| serde_json::to_string(&it).ok()).map(|it| it + "\n"),
                );
            }
            _ => {}
        }
    }

    /// Sends or prints the profiles that have been added.
    pub fn flush_profiles(&mut self) -> io::Result<()> {
        self.close_batch();
        match self {
            Self::Json(.., text) | Self::Folded(text) => {
                io::stdout().write_all(std::mem::take(text).as_bytes())
            }
            _ => Ok(()),
        }
    }

    /// Prints what has been added. At the end of an interval it prints even if that is nothing.
    pub fn print(&mut self, even_if_empty: bool) -> io::Result<()> {
        self.flush_profiles()?;
        let text = match self {
            Self::Json(_, _, request, _) if even_if_empty || !request.is_empty() => {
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

    /// Writes what comes only once.
    pub fn finish(&mut self) -> io::Result<()> {
        let Self::Pprof(all) = self else { return Ok(()) };
        io::stdout().write_all(&gzip(&std::mem::take(all).encode())?)?;
        io::stdout().flush()
    }
}
