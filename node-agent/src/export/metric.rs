//! The metric that each event is exported as.

use opentelemetry_proto::tonic::metrics::v1 as otlp;
use prost::Message;

use super::Kind;
use super::encode::encode_attributes;
use crate::plan::Name;

pub struct Metric {
    pub name: String,
    /// Its column in a table.
    pub event: String,
    /// That of its socket, NUMA node or cache domain.
    pub number: u32,
    pub scale: f64,
    pub gauge: bool,
    /// Empty unless it is a histogram.
    pub bounds: &'static [u64],
    /// Whose coverage it shares.
    pub group: String,
    /// An encoded `Metric` without data.
    pub(super) header: Vec<u8>,
    /// Encoded data point attributes: its own, and those of its group's coverage.
    pub(super) attributes: Vec<u8>,
    pub(super) group_attributes: Vec<u8>,
}

impl Metric {
    /// For a container as a whole, or within one of its regions.
    pub fn of_event(series: &Name, scale: f64, region: Option<&str>) -> Self {
        let event = series.event.as_str();
        let name = if series.portable {
            event.replace('-', "_").to_ascii_lowercase()
        } else {
            "events".into()
        };
        let (name, label, group) = match region {
            None => (format!("podpmu.perf.{name}"), series.label(), series.coverage_group()),
            Some(region) => (
                format!("podpmu.region.{name}"),
                format!("{}[{region}]", series.label()),
                format!("region {region}"),
            ),
        };
        let unit = if series.portable && event.ends_with("-clock") { "s" } else { "{event}" };
        let attributes = [
            region.map(|it| ("region", it)),
            (!series.portable).then_some(("event", event)),
            series.mode.name().map(|it| ("mode", it)),
        ];
        Self {
            header: header(&name, unit),
            name,
            event: label,
            number: 0,
            scale,
            gauge: false,
            bounds: &[],
            attributes: encode_attributes(attributes.into_iter().flatten()),
            group_attributes: encode_attributes([("group", group.as_str())]),
            group,
        }
    }

    pub fn of_kind(kind: &Kind, values: [&str; 2]) -> Self {
        let attributes =
            || kind.keys.into_iter().zip(values).filter(|it| !it.0.is_empty() && !it.1.is_empty());
        // A table adds a container's cache domains up.
        let shown: Vec<_> =
            attributes().filter(|it| it.0 != "cache_domain").map(|it| it.1).collect();
        let shown = if shown.is_empty() { String::new() } else { format!("[{}]", shown.join(",")) };
        Self {
            name: kind.name.into(),
            event: format!("{}{shown}", kind.name.trim_start_matches("podpmu.")),
            number: values[0].parse().unwrap_or(0),
            scale: kind.scale,
            gauge: kind.gauge,
            bounds: kind.bounds,
            group: kind.group.into(),
            header: header(kind.name, kind.unit),
            attributes: encode_attributes(attributes()),
            group_attributes: encode_attributes([("group", kind.group)]),
        }
    }

    /// Whether it is a whole container's count of an event that means the same on every CPU.
    pub fn is_portable(&self) -> bool {
        self.name.strip_prefix("podpmu.perf.").is_some_and(|it| it != "events")
    }

    /// With more attributes, but for those that are empty.
    pub fn with<const N: usize>(mut self, more: [(&str, &str); N]) -> Self {
        self.attributes.extend(encode_attributes(more.into_iter().filter(|it| !it.1.is_empty())));
        self
    }

    #[cfg(test)]
    pub fn for_test(event: &str) -> Self {
        let name = Name { event: event.into(), portable: !event.contains('/'), ..Name::default() };
        Self {
            group: "all".into(),
            ..Self::of_event(&name, if event == "cpu-clock" { 1e-9 } else { 1.0 }, None)
        }
    }
}

/// There is no description: OTLP would repeat it for every container in every request.
pub(super) fn header(name: &str, unit: &str) -> Vec<u8> {
    otlp::Metric { name: name.into(), unit: unit.into(), ..Default::default() }.encode_to_vec()
}
