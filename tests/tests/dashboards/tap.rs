//! Takes the components' OTLP requests, and keeps each Resource's latest report whole.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use podpmu_tests::{eventually, until};
use prost::Message;

use crate::report::Report;

#[derive(Default)]
struct State {
    /// By `job` and `instance`.
    latest: BTreeMap<[String; 2], Report>,
    refuses_one: bool,
}

pub struct Tap {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Tap {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::clone(&tap.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || serve(&stream, &state));
            }
        });
        tap
    }

    /// Of the Resources that have reported.
    pub fn count(&self, wanted: impl Fn(&Report) -> bool) -> usize {
        self.state.lock().unwrap().latest.values().filter(|it| wanted(it)).count()
    }

    /// So that an agent has a failure to tell of.
    pub fn refuse_one(&self) {
        self.state.lock().unwrap().refuses_one = true;
        until("a request to refuse", || !self.state.lock().unwrap().refuses_one);
    }

    /// A report of every Resource, from after this call.
    pub fn next_reports(&self) -> Vec<Report> {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        eventually("new reports", || {
            let state = self.state.lock().unwrap();
            state.latest.values().map(|it| (it.time > now).then(|| it.clone())).collect()
        })
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut input = BufReader::new(stream);
    loop {
        let lines = (&mut input).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|it| !it.is_empty()));
        let length = head.iter().find_map(|it| it.strip_prefix("content-length: "))?;
        let mut body = vec![0; length.parse().unwrap()];
        input.read_exact(&mut body).ok()?;
        let is_accepted = !head[0].contains("/v1/metrics") || state.lock().unwrap().take(&body);
        let status = if is_accepted { "200 OK" } else { "400 Bad Request" };
        stream
            .write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").as_bytes())
            .ok()?;
    }
}

impl State {
    fn take(&mut self, body: &[u8]) -> bool {
        let request = ExportMetricsServiceRequest::decode(body).unwrap();
        let reports = Vec::from_iter(request.resource_metrics.into_iter().map(Report::new));
        let has_containers = reports.iter().any(|it| !it.attribute("container.id").is_empty());
        if has_containers && std::mem::take(&mut self.refuses_one) {
            return false;
        }
        for mut report in reports {
            let key = [report.job(), report.attribute("service.instance.id")];
            if let Some(earlier) = self.latest.get(&key) {
                // A modelled socket is busy only in the interval that has a step.
                report.hold_level("podpmu.uncore.memory.utilization", earlier);
            }
            self.latest.insert(key, report);
        }
        true
    }
}
