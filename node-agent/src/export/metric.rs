//! The metric that each event is exported as.

use opentelemetry_proto::tonic::metrics::v1 as otlp;
use prost::Message;

use super::encode::encode_attributes;
use crate::plan::Name;

pub struct Metric {
    pub name: String,
    pub event: String,
    pub scale: f64,
    /// The set or the ratio whose coverage it shares.
    pub(super) group: String,
    /// An encoded `Metric` without data.
    pub(super) header: Vec<u8>,
    /// Encoded data point attributes: its own, and those of its group's coverage.
    pub(super) attributes: Vec<u8>,
    pub(super) group_attributes: Vec<u8>,
}

impl Metric {
    pub fn new(series: &Name, scale: f64, group: &str) -> Self {
        let event = series.event.as_str();
        let name = if series.portable {
            event.replace('-', "_").to_ascii_lowercase()
        } else {
            "events".into()
        };
        let name = format!("podpmu.perf.{name}");
        let unit = if series.portable && event.ends_with("-clock") { "s" } else { "{event}" };
        let attributes = [
            (!series.portable).then_some(("event", event)),
            series.mode.name().map(|it| ("mode", it)),
        ];
        Self {
            header: header(&name, unit),
            name,
            event: series.label(),
            scale,
            group: group.into(),
            attributes: encode_attributes(attributes.into_iter().flatten()),
            group_attributes: encode_attributes([("group", group)]),
        }
    }

    #[cfg(test)]
    pub fn for_test(event: &str) -> Self {
        let name = Name { event: event.into(), portable: !event.contains('/'), ..Name::default() };
        Self::new(&name, if event == "cpu-clock" { 1e-9 } else { 1.0 }, "ipc")
    }
}

/// There is no description: OTLP would repeat it for every container in every request.
pub(super) fn header(name: &str, unit: &str) -> Vec<u8> {
    otlp::Metric { name: name.into(), unit: unit.into(), ..Default::default() }.encode_to_vec()
}
