//! OTLP requests, flattened for assertions.

use std::collections::{BTreeMap, BTreeSet};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{HistogramDataPoint, NumberDataPoint};

/// One data point, with its Resource's attributes and its own.
#[derive(Clone, Debug)]
pub struct Sample {
    pub metric: String,
    pub attributes: BTreeMap<String, String>,
    pub start: u64,
    pub time: u64,
    pub value: f64,
}

impl Sample {
    pub fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }
}

/// In order of arrival.
#[derive(Clone, Debug, Default)]
pub struct Samples(pub Vec<Sample>);

pub(crate) fn text(value: &Option<AnyValue>) -> String {
    match value.as_ref().and_then(|it| it.value.clone()) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    }
}

pub(crate) fn pairs(attributes: &[KeyValue]) -> impl Iterator<Item = (String, String)> {
    attributes.iter().map(|pair| (pair.key.clone(), text(&pair.value)))
}

/// A histogram is flattened to its count.
fn count_of(point: HistogramDataPoint) -> NumberDataPoint {
    assert_eq!(point.bucket_counts.len(), point.explicit_bounds.len() + 1);
    assert_eq!(point.bucket_counts.iter().sum::<u64>(), point.count);
    NumberDataPoint {
        attributes: point.attributes,
        start_time_unix_nano: point.start_time_unix_nano,
        time_unix_nano: point.time_unix_nano,
        value: Some(Value::AsInt(point.count as i64)),
        ..Default::default()
    }
}

impl Samples {
    pub fn add(&mut self, request: ExportMetricsServiceRequest) {
        for resource in request.resource_metrics {
            let common = resource.resource.unwrap().attributes;
            for metric in resource.scope_metrics.into_iter().flat_map(|scope| scope.metrics) {
                let points = match metric.data.unwrap() {
                    Data::Sum(sum) => sum.data_points,
                    Data::Gauge(gauge) => gauge.data_points,
                    Data::Histogram(it) => it.data_points.into_iter().map(count_of).collect(),
                    other => panic!("unexpected {other:?}"),
                };
                let mut keys = points.iter().flat_map(|point| &point.attributes).map(|it| &it.key);
                let twice = keys.find(|key| common.iter().any(|it| it.key == **key));
                assert_eq!(
                    twice, None,
                    "some stores drop a point that repeats a key of its Resource"
                );
                self.0.extend(points.into_iter().map(|point| Sample {
                    metric: metric.name.clone(),
                    attributes: pairs(&common).chain(pairs(&point.attributes)).collect(),
                    start: point.start_time_unix_nano,
                    time: point.time_unix_nano,
                    value: match point.value.unwrap() {
                        Value::AsInt(value) => value as f64,
                        Value::AsDouble(value) => value,
                    },
                }));
            }
        }
    }

    pub fn filter(&self, keep: impl Fn(&Sample) -> bool) -> Self {
        Self(self.0.iter().filter(|sample| keep(sample)).cloned().collect())
    }

    pub fn with(&self, key: &str, value: &str) -> Self {
        self.filter(|sample| sample.get(key) == value)
    }

    pub fn metric(&self, name: &str) -> Self {
        self.filter(|sample| sample.metric == name)
    }

    /// The samples of `podpmu.perf.<name>`.
    pub fn event(&self, name: &str) -> Self {
        self.filter(|sample| sample.metric.strip_prefix("podpmu.perf.") == Some(name))
    }

    /// The same, for each value of an attribute.
    pub fn by(self, key: &str) -> BTreeMap<String, Self> {
        let mut groups = BTreeMap::<_, Self>::new();
        self.0.into_iter().for_each(|it| groups.entry(it.get(key).into()).or_default().0.push(it));
        groups
    }

    pub fn last(&self) -> Option<f64> {
        self.0.last().map(|it| it.value)
    }

    pub fn values_of(&self, key: &str) -> BTreeSet<String> {
        self.0.iter().filter_map(|sample| sample.attributes.get(key).cloned()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last value, after checking that these are one well-formed cumulative series: it begins
    /// with a zero at its start, keeps that start, and only moves forward.
    #[track_caller]
    pub fn total(&self) -> f64 {
        let first = self.0.first().expect("a sample");
        assert!(first.value == 0.0 && first.time == first.start, "no zero point: {first:?}");
        for [a, b] in self.0.array_windows() {
            let same = a.start == b.start
                && a.metric == b.metric
                && a.get("service.instance.id") == b.get("service.instance.id");
            assert!(same && a.time < b.time && a.value <= b.value, "{a:?}\nis followed by\n{b:?}");
        }
        self.0.last().unwrap().value
    }
}
