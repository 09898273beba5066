//! Encodes a report as OTLP.
//!
//! Encoded protobuf messages of one type merge when they are joined. So all that does not change
//! is encoded once, and a report only nests those pieces around its numbers.

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Histogram, HistogramDataPoint, NumberDataPoint, ScopeMetrics, Sum,
};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::{Point, Report, metric};

// Field numbers in OTLP's metrics.proto.
const REQUEST_RESOURCE_METRICS: u32 = 1;
const RESOURCE_SCOPE_METRICS: u32 = 2;
const SCOPE_METRICS: u32 = 2;
const METRIC_GAUGE: u32 = 5;
const METRIC_SUM: u32 = 7;
const METRIC_HISTOGRAM: u32 = 9;
const DATA_POINTS: u32 = 1;
const HISTOGRAM_ATTRIBUTES: u32 = 9;

pub fn key_values<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<KeyValue> {
    let text =
        |value: &str| Some(AnyValue { value: Some(any_value::Value::StringValue(value.into())) });
    pairs
        .into_iter()
        .map(|(key, value)| KeyValue { key: key.into(), value: text(value), ..Default::default() })
        .collect()
}

/// An encoded data point with only these attributes.
pub fn encode_attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<u8> {
    NumberDataPoint { attributes: key_values(pairs), ..Default::default() }.encode_to_vec()
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope {
        name: "podpmu".into(),
        version: crate::VERSION.into(),
        ..Default::default()
    }
}

pub struct Encoder {
    scope: Vec<u8>,
    sum: Vec<u8>,
    coverage: Vec<u8>,
    buffer: Vec<u8>,
}

impl Encoder {
    pub fn new() -> Self {
        let sum = Sum {
            aggregation_temporality: AggregationTemporality::Cumulative.into(),
            is_monotonic: true,
            ..Default::default()
        };
        Self {
            scope: ScopeMetrics { scope: Some(scope()), ..Default::default() }.encode_to_vec(),
            sum: sum.encode_to_vec(),
            coverage: metric::header("podpmu.coverage", "1"),
            buffer: Vec::new(),
        }
    }

    /// An export request with this one report. Several join into one request.
    pub fn encode(&mut self, report: &Report<'_>) -> &[u8] {
        let mut out = std::mem::take(&mut self.buffer);
        out.clear();
        nest(&mut out, REQUEST_RESOURCE_METRICS, &report.identity.resource, |out| {
            nest(out, RESOURCE_SCOPE_METRICS, &self.scope, |out| {
                for points in report.points.chunk_by(|a, b| a.metric.name == b.metric.name) {
                    self.metric(out, points, &report.identity.point_attributes);
                }
                self.coverage(out, report.points, &report.identity.point_attributes);
            });
        });
        self.buffer = out;
        &self.buffer
    }

    fn metric(&self, out: &mut Vec<u8>, points: &[Point<'_>], identity: &[u8]) {
        let Some(first) = points.iter().find(|point| point.total.is_some()) else { return };
        nest(out, SCOPE_METRICS, &first.metric.header, |out| {
            if !first.buckets.is_empty() {
                return histogram(out, points, identity);
            }
            let (field, fixed) = if first.metric.gauge {
                (METRIC_GAUGE, &[][..])
            } else {
                (METRIC_SUM, &self.sum[..])
            };
            nest(out, field, fixed, |out| {
                for point in points {
                    // The zero lets increase() see a container that ends within one interval.
                    let zero = point.opens().then_some((point.start, 0));
                    for (time, count) in
                        zero.into_iter().chain(point.total.map(|total| (point.time, total)))
                    {
                        let value = match point.metric.scale {
                            1.0 => Value::AsInt(count.try_into().unwrap_or(i64::MAX)),
                            scale => Value::AsDouble(count as f64 * scale),
                        };
                        data_point(
                            out,
                            [identity, &point.metric.attributes],
                            point.start,
                            time,
                            value,
                        );
                    }
                }
            });
        });
    }

    fn coverage(&self, out: &mut Vec<u8>, points: &[Point<'_>], identity: &[u8]) {
        // A group is as well covered as the worst of its series.
        let mut groups: Vec<_> = points.iter().filter_map(|it| Some((it, it.coverage?))).collect();
        groups.sort_by(|a, b| a.0.metric.group.cmp(&b.0.metric.group).then(a.1.total_cmp(&b.1)));
        groups.dedup_by(|a, b| a.0.metric.group == b.0.metric.group);
        if groups.is_empty() {
            return;
        }
        nest(out, SCOPE_METRICS, &self.coverage, |out| {
            nest(out, METRIC_GAUGE, &[], |out| {
                for (point, share) in groups {
                    let attributes = [identity, &point.metric.group_attributes];
                    data_point(out, attributes, 0, point.time, Value::AsDouble(share));
                }
            });
        });
    }
}

fn histogram(out: &mut Vec<u8>, points: &[Point<'_>], identity: &[u8]) {
    let fixed = Histogram {
        aggregation_temporality: AggregationTemporality::Cumulative.into(),
        ..Default::default()
    };
    nest(out, METRIC_HISTOGRAM, &fixed.encode_to_vec(), |out| {
        for point in points {
            // Dividing gives the bound 0.00001, where multiplying would give 0.000010000000000000003.
            let in_units = |count: u64| count as f64 / point.metric.scale.recip().round();
            let zero = point.opens().then(|| (point.start, 0, vec![0; point.buckets.len()]));
            let now = (point.time, point.total.unwrap_or(0), point.buckets.to_vec());
            for (time, sum, buckets) in zero.into_iter().chain([now]) {
                let numbers = HistogramDataPoint {
                    start_time_unix_nano: point.start,
                    time_unix_nano: time,
                    count: buckets.iter().sum(),
                    sum: Some(in_units(sum)),
                    bucket_counts: buckets,
                    explicit_bounds: point.metric.bounds.iter().map(|&it| in_units(it)).collect(),
                    ..Default::default()
                };
                nest(out, DATA_POINTS, &[], |out| {
                    [identity, &point.metric.attributes]
                        .into_iter()
                        .for_each(|it| as_histograms(out, it));
                    numbers.encode_raw(out);
                });
            }
        }
    });
}

/// Copies a number's attributes to the field in which a histogram's point has them.
fn as_histograms(out: &mut Vec<u8>, mut attributes: &[u8]) {
    while !attributes.is_empty() && decode_key(&mut attributes).is_ok() {
        let length = decode_varint(&mut attributes).unwrap_or_default() as usize;
        nest(out, HISTOGRAM_ATTRIBUTES, attributes.split_off(..length).unwrap_or_default(), |_| {});
    }
}

fn data_point(out: &mut Vec<u8>, attributes: [&[u8]; 2], start: u64, time: u64, value: Value) {
    nest(out, DATA_POINTS, attributes[0], |out| {
        out.extend_from_slice(attributes[1]);
        NumberDataPoint {
            start_time_unix_nano: start,
            time_unix_nano: time,
            value: Some(value),
            ..Default::default()
        }
        .encode_raw(out);
    });
}

/// Writes a message as a field: first its `fixed` part, then whatever `rest` adds.
fn nest(out: &mut Vec<u8>, field: u32, fixed: &[u8], rest: impl FnOnce(&mut Vec<u8>)) {
    encode_key(field, WireType::LengthDelimited, out);
    // Nearly every length takes two bytes. Only the others make the message move.
    let at = out.len();
    out.extend([0; 2]);
    out.extend_from_slice(fixed);
    rest(out);
    let length = out.len() - at - 2;
    if (1 << 7..1 << 14).contains(&length) {
        encode_varint(length as u64, &mut &mut out[at..]);
    } else {
        let mut varint = [0; 10];
        encode_varint(length as u64, &mut &mut varint[..]);
        out.splice(at..at + 2, varint.into_iter().take(prost::length_delimiter_len(length)));
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
    use opentelemetry_proto::tonic::metrics::v1::metric::Data;

    use super::super::{Identity, Metric, NodeIdentity, Subject};
    use super::*;

    /// Each data point as a line of text, after a trip through OTLP's own decoder.
    fn decoded(path: &str, points: &[Point<'_>]) -> Vec<String> {
        let node = NodeIdentity::new("node".into(), false, Vec::new());
        let identity = Identity::new(&node, &Subject::Cgroup { path: path.as_ref(), id: 7 });
        let bytes = Encoder::new()
            .encode(&Report { key: 7, identity: &identity, points, closing: false })
            .to_vec();
        let mut request = ExportMetricsServiceRequest::decode(&*bytes).unwrap();
        assert_eq!(request.encoded_len(), bytes.len());
        let mut lines = Vec::new();
        for metric in request.resource_metrics.remove(0).scope_metrics.remove(0).metrics {
            let points = match metric.data.unwrap() {
                Data::Sum(sum) if sum.is_monotonic && sum.aggregation_temporality == 2 => {
                    sum.data_points
                }
                Data::Gauge(gauge) => gauge.data_points,
                other => panic!("{other:?}"),
            };
            for point in points {
                assert_eq!(point.attributes[0], key_values([("cgroup", path)])[0]);
                let keys: Vec<_> = point.attributes[1..].iter().map(|it| &it.key).collect();
                let (start, time) = (point.start_time_unix_nano, point.time_unix_nano);
                lines.push(format!(
                    "{} {} {keys:?} {start}-{time} {:?}",
                    metric.name,
                    metric.unit,
                    point.value.unwrap()
                ));
            }
        }
        lines
    }

    #[test]
    fn a_histogram_starts_from_zero_and_a_bucket_includes_its_upper_end() {
        use super::super::{Ledger, Metrics, SeriesId};
        let (mut ledger, mut metrics) = (Ledger::new(1), Metrics::default());
        for cycles in [16, 17, 32, 9000] {
            ledger.write(
                &mut metrics,
                SeriesId(&crate::sources::kinds::LOAD_LATENCY, 0, "l3".into()),
                cycles,
            );
        }
        let identity =
            &Identity::new(&NodeIdentity::new("node".into(), true, Vec::new()), &Subject::Node);
        let report = Report {
            key: 7,
            identity,
            points: &Vec::from_iter(ledger.close_interval(1 << 30)),
            closing: false,
        };
        let mut request =
            ExportMetricsServiceRequest::decode(Encoder::new().encode(&report)).unwrap();
        let data =
            request.resource_metrics.remove(0).scope_metrics.remove(0).metrics.remove(0).data;
        let Some(Data::Histogram(Histogram { data_points, aggregation_temporality: 2 })) = data
        else {
            panic!("{data:?}")
        };
        assert_eq!(
            Vec::from_iter(data_points.iter().map(|it| (it.time_unix_nano, it.count, it.sum))),
            [(1, 0, Some(0.0)), (1 << 30, 4, Some(9065.0))]
        );
        assert_eq!(data_points[1].bucket_counts, [1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!(data_points[1].attributes, key_values([("node", "node"), ("source", "l3")]));
    }

    #[test]
    fn a_histogram_of_nanoseconds_is_in_seconds_with_round_bounds() {
        let (metric, mut out) =
            (&Metric::of_kind(&crate::sources::kinds::DELAY, ["", ""]), Vec::new());
        let (total, previous, buckets) = (Some(1_500_000_000), Some((0, 0)), &[1; 16]);
        histogram(
            &mut out,
            &[Point { metric, start: 0, time: 1, total, previous, coverage: None, buckets }],
            &[],
        );
        let data = opentelemetry_proto::tonic::metrics::v1::Metric::decode(&*out).unwrap().data;
        let Some(Data::Histogram(Histogram { data_points, .. })) = data else { panic!("{data:?}") };
        assert_eq!(
            (data_points[0].sum, &data_points[0].explicit_bounds[..3]),
            (Some(1.5), &[1e-5, 2.5e-5, 5e-5][..])
        );
    }

    #[test]
    fn a_report_decodes_to_its_points_at_any_size() {
        let [clock, cycles, a, b] = ["cpu-clock", "cycles", "x/a/", "x/b/"].map(Metric::for_test);
        let point = |metric, total, previous, coverage| Point {
            metric,
            start: 1,
            time: 9,
            total,
            previous,
            coverage,
            buckets: &[],
        };
        let points = [
            point(&clock, Some(2_000_000_000), None, None),
            point(&cycles, None, None, Some(0.0)),
            point(&a, Some(3), Some((5, 1)), Some(0.5)),
            point(&b, Some(4), Some((5, 1)), None),
        ];
        for length in [1, 100, 20_000] {
            assert_eq!(
                decoded(&"p".repeat(length), &points),
                [
                    "podpmu.perf.cpu_clock s [] 1-1 AsDouble(0.0)",
                    "podpmu.perf.cpu_clock s [] 1-9 AsDouble(2.0)",
                    r#"podpmu.perf.events {event} ["event"] 1-9 AsInt(3)"#,
                    r#"podpmu.perf.events {event} ["event"] 1-9 AsInt(4)"#,
                    r#"podpmu.coverage 1 ["group"] 0-9 AsDouble(0.0)"#,
                ]
            );
        }
    }
}
