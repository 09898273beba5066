//! One Resource's metrics, as a component has sent them.

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    Gauge, Metric, NumberDataPoint, ResourceMetrics, ScopeMetrics,
};
use opentelemetry_proto::tonic::resource::v1::Resource;

use crate::facts::{Fact, Facts, Labels};

#[derive(Clone)]
pub struct Report {
    resource: Vec<KeyValue>,
    metrics: Vec<Metric>,
    /// Of its last point.
    pub time: u64,
}

fn text(pair: &KeyValue) -> String {
    match pair.value.clone().and_then(|it| it.value) {
        Some(any_value::Value::StringValue(text)) => text,
        other => panic!("{} is {other:?}", pair.key),
    }
}

fn pair(key: &str, text: String) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(text)) });
    KeyValue { key: key.into(), value, ..Default::default() }
}

fn labels(pairs: &[KeyValue]) -> Labels {
    pairs.iter().map(|it| (it.key.replace('.', "_"), text(it))).collect()
}

fn number(point: &NumberDataPoint) -> f64 {
    match point.value.unwrap() {
        Value::AsInt(value) => value as f64,
        Value::AsDouble(value) => value,
    }
}

impl Report {
    /// A series that opens here loses its zero point, which is of an earlier time.
    pub fn new(sent: ResourceMetrics) -> Self {
        let mut metrics = Vec::from_iter(sent.scope_metrics.into_iter().flat_map(|it| it.metrics));
        for metric in &mut metrics {
            match metric.data.as_mut().unwrap() {
                Data::Sum(it) => {
                    it.data_points.retain(|it| it.time_unix_nano > it.start_time_unix_nano)
                }
                Data::Histogram(it) => {
                    it.data_points.retain(|it| it.time_unix_nano > it.start_time_unix_nano)
                }
                _ => {}
            }
        }
        let mut report = Self { resource: sent.resource.unwrap().attributes, metrics, time: 0 };
        report.time = report.times().map(|it| *it).max().unwrap_or(0);
        report
    }

    fn times(&mut self) -> impl Iterator<Item = &mut u64> {
        self.metrics.iter_mut().flat_map(|metric| match metric.data.as_mut().unwrap() {
            Data::Sum(it) => {
                Vec::from_iter(it.data_points.iter_mut().map(|it| &mut it.time_unix_nano))
            }
            Data::Gauge(it) => it.data_points.iter_mut().map(|it| &mut it.time_unix_nano).collect(),
            Data::Histogram(it) => {
                it.data_points.iter_mut().map(|it| &mut it.time_unix_nano).collect()
            }
            other => panic!("unexpected {other:?}"),
        })
    }

    pub fn attribute(&self, key: &str) -> String {
        self.resource.iter().find(|it| it.key == key).map(text).unwrap_or_default()
    }

    pub fn job(&self) -> String {
        let [namespace, name] = ["service.namespace", "service.name"].map(|it| self.attribute(it));
        if namespace.is_empty() { name } else { format!("{namespace}/{name}") }
    }

    fn identity(&self) -> Vec<KeyValue> {
        vec![pair("job", self.job()), pair("instance", self.attribute("service.instance.id"))]
    }

    /// Where this gauge has fallen to 0, takes the earlier report's.
    pub fn hold_level(&mut self, name: &str, earlier: &Self) {
        let is_zero = |it: &Metric| matches!(&it.data, Some(Data::Gauge(it)) if number(&it.data_points[0]) == 0.0);
        let fallen = self.metrics.iter_mut().find(|it| it.name == name && is_zero(it));
        if let Some((own, held)) = fallen.zip(earlier.metrics.iter().find(|it| it.name == name)) {
            own.clone_from(held);
        }
    }

    pub fn multiply_sums(&mut self, factor: f64) {
        for metric in &mut self.metrics {
            let Some(Data::Sum(sum)) = &mut metric.data else { continue };
            for point in &mut sum.data_points {
                point.value = Some(Value::AsDouble(factor * number(point)));
            }
        }
    }

    /// One for each series, with its total so far.
    pub fn facts(&self) -> Facts {
        let (mut facts, common) = (Vec::new(), [&self.resource[..], &self.identity()].concat());
        for metric in &self.metrics {
            let mut add = |part: &str, own: &[KeyValue], value| {
                let (name, is_level) =
                    (&metric.name["podpmu.".len()..], matches!(metric.data, Some(Data::Gauge(_))));
                let labels = labels(&[&common, own].concat());
                facts
                    .push(Fact { metric: format!("{name}{part}"), labels, value, is_level }.into());
            };
            match metric.data.as_ref().unwrap() {
                Data::Sum(it) => {
                    it.data_points.iter().for_each(|it| add("", &it.attributes, number(it)))
                }
                Data::Gauge(it) => {
                    it.data_points.iter().for_each(|it| add("", &it.attributes, number(it)))
                }
                Data::Histogram(histogram) => {
                    for it in &histogram.data_points {
                        add(".sum", &it.attributes, it.sum.unwrap());
                        add(".count", &it.attributes, it.count as f64);
                        for (at, bound) in
                            it.explicit_bounds.iter().chain([&f64::INFINITY]).enumerate()
                        {
                            let own =
                                [&it.attributes[..], &[pair("le", bound.to_string())]].concat();
                            add(
                                ".bucket",
                                &own,
                                it.bucket_counts[..=at].iter().sum::<u64>() as f64,
                            );
                        }
                    }
                }
                other => panic!("unexpected {other:?}"),
            }
        }
        Facts(facts)
    }

    /// At this time, and with its Resource as Prometheus and Mimir treat one: it gives `job` and
    /// `instance`, and the rest goes to `target_info`. vmagent would copy it all to every series.
    pub fn for_prometheus(&self, time: u64, edition: usize) -> ResourceMetrics {
        let service = ["service.name", "service.namespace", "service.instance.id"];
        let others = self.resource.iter().filter(|it| !service.contains(&&*it.key)).cloned();
        // As when an exported pod label changes, which leaves a run with two `target_info`.
        let attributes =
            others.chain([pair("k8s.pod.label.edition", edition.to_string())]).collect();
        let point =
            NumberDataPoint { attributes, value: Some(Value::AsInt(1)), ..Default::default() };
        let data = Some(Data::Gauge(Gauge { data_points: vec![point] }));
        let mut report = self.clone();
        report.metrics.push(Metric { name: "target_info".into(), data, ..Default::default() });
        report.times().for_each(|it| *it = time);
        ResourceMetrics {
            resource: Some(Resource { attributes: self.identity(), ..Default::default() }),
            scope_metrics: vec![ScopeMetrics { metrics: report.metrics, ..Default::default() }],
            ..Default::default()
        }
    }
}
