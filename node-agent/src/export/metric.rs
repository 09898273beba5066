//! The metric that each event is exported as.

use opentelemetry_proto::tonic::metrics::v1 as otlp;
use podpmu_pmu::events::Event;
use prost::Message;

use super::encode::encode_attributes;

pub struct Metric {
    pub name: String,
    pub event: String,
    pub scale: f64,
    /// The group that it is scheduled with.
    pub(super) group: String,
    /// An encoded `Metric` without data.
    pub(super) header: Vec<u8>,
    /// Encoded data point attributes: its own, and those of its group's coverage.
    pub(super) attributes: Vec<u8>,
    pub(super) group_attributes: Vec<u8>,
}

impl Metric {
    pub fn new(event: &Event, group: &str) -> Self {
        let (name, unit, attributes) = if event.generic {
            let unit = if event.name.ends_with("-clock") { "s" } else { "{event}" };
            (event.name.replace('-', "_"), unit, Vec::new())
        } else {
            ("events".into(), "{event}", vec![("event", event.name.as_str())])
        };
        let name = format!("podpmu.perf.{name}");
        Self {
            header: header(&name, unit),
            name,
            event: event.name.clone(),
            scale: event.scale,
            group: group.into(),
            attributes: encode_attributes(attributes),
            group_attributes: encode_attributes([("group", group)]),
        }
    }

    #[cfg(test)]
    pub fn for_test(name: &str) -> Self {
        let pmus = podpmu_pmu::events::Pmus::read("/nonexistent".as_ref());
        let other =
            || Event { name: name.into(), generic: false, encodings: Vec::new(), scale: 1.0 };
        Self::new(&podpmu_pmu::events::resolve(name, &pmus).unwrap_or_else(|_| other()), "ipc")
    }
}

/// There is no description: OTLP would repeat it for every container in every request.
pub(super) fn header(name: &str, unit: &str) -> Vec<u8> {
    otlp::Metric { name: name.into(), unit: unit.into(), ..Default::default() }.encode_to_vec()
}
