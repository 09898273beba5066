//! A real Prometheus. Debian's has no OTLP receiver, so vmagent takes OTLP and names the series.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use podpmu_tests::{Process, until};
use prost::Message;
use serde_json::Value;
use tempfile::TempDir;

use crate::facts::Labels;
use crate::report::Report;

// The test cluster's network is its own.
const PROMETHEUS: &str = "127.0.0.1:9090";
const VMAGENT: &str = "127.0.0.1:8429";
const COLLECTOR: &str = "127.0.0.1:4318";

pub struct Store {
    processes: Vec<Process>,
    folder: TempDir,
    intake: (&'static str, &'static str),
    moments: usize,
}

/// The status and the body, if the server is there.
fn ask(address: &str, request: &str, kind: &str, body: &[u8]) -> Option<(String, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    let head = format!(
        "{request} HTTP/1.0\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat()).ok()?;
    stream.read_to_string(&mut reply).ok()?;
    Some((reply.split(' ').nth(1)?.into(), reply.split_once("\r\n\r\n")?.1.into()))
}

fn api(path: &str, name: &str, text: &str, more: &str) -> Value {
    let encoded = String::from_iter(text.bytes().map(|it| format!("%{it:02x}")));
    let request = format!("GET /api/v1/{path}?{name}={encoded}{more}");
    let (status, body) = ask(PROMETHEUS, &request, "text/plain", &[]).unwrap();
    assert_eq!(status, "200", "{text}\n{body}");
    body.parse::<Value>().unwrap()["data"].take()
}

impl Store {
    /// With an `otelcol` on the PATH, the data goes through that and the example configuration.
    pub fn start(with_suffixes: bool) -> Self {
        let (folder, intake) = (TempDir::new().unwrap(), (VMAGENT, "/opentelemetry/v1/metrics"));
        let mut store = Self { processes: Vec::new(), folder, intake, moments: 0 };
        File::create(store.folder.path().join("prometheus.yml")).unwrap();
        store.run(Command::new("prometheus").args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.enable-remote-write-receiver",
            &format!("--web.listen-address={PROMETHEUS}"),
        ]));
        store.run(Command::new("vmagent").args([
            if with_suffixes {
                "-opentelemetry.usePrometheusNaming"
            } else {
                "-usePromCompatibleNaming"
            },
            "-remoteWrite.forcePromProto",
            "-remoteWrite.flushInterval=100ms",
            "-remoteWrite.tmpDataPath=queue",
            &format!("-remoteWrite.url=http://{PROMETHEUS}/api/v1/write"),
            &format!("-httpListenAddr={VMAGENT}"),
        ]));
        if Command::new("otelcol").arg("--version").output().is_ok() {
            println!("through the Collector");
            let config = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/collector/config.yaml");
            let url = format!("http://{VMAGENT}/opentelemetry");
            store.run(Command::new("otelcol").args(["--config", config]).env("METRICS_URL", url));
            store.intake = (COLLECTOR, "/v1/metrics");
        }
        let status = |address| ask(address, "GET /-/ready", "text/plain", &[]).map(|it| it.0);
        until("the servers", || {
            [PROMETHEUS, VMAGENT].iter().all(|it| status(it).is_some_and(|it| it == "200"))
                && status(store.intake.0).is_some()
        });
        store
    }

    fn run(&mut self, command: &mut Command) {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log"));
        self.processes.push(Process::spawn(command.current_dir(&self.folder).stderr(log.unwrap())));
    }

    /// Returns when each of their series has a point at this Unix time.
    pub fn feed(&mut self, reports: &[Report], time: f64) {
        self.moments += 1;
        let nanos = (time * 1e3).round() as u64 * 1_000_000;
        let resource_metrics =
            reports.iter().map(|it| it.for_prometheus(nanos, self.moments)).collect();
        let body = ExportMetricsServiceRequest { resource_metrics }.encode_to_vec();
        let (address, path) = self.intake;
        let reply = ask(address, &format!("POST {path}"), "application/x-protobuf", &body).unwrap();
        assert_eq!(reply.0, "200", "{}", reply.1);
        let series: usize = reports.iter().map(|it| it.facts().0.len() + 1).sum();
        let count = || self.query(r#"count(last_over_time({__name__=~".+"}[1s]))"#, time);
        until("every series to arrive", || count() == [(Labels::new(), series as f64)]);
    }

    /// In Prometheus's order.
    pub fn query(&self, query: &str, time: f64) -> Vec<(Labels, f64)> {
        let row = |it: &Value| {
            let value = it["value"][1].as_str().unwrap().parse().unwrap();
            (serde_json::from_value(it["metric"].clone()).unwrap(), value)
        };
        let data = api("query", "query", query, &format!("&time={time}"));
        data["result"].as_array().unwrap().iter().map(row).collect()
    }

    pub fn label_values(&self, selector: &str, label: &str) -> Vec<String> {
        let data = api(&format!("label/{label}/values"), "match[]", selector, "");
        serde_json::from_value(data).unwrap()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
    }
}
