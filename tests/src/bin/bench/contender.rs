//! Starts each tool on the same cgroups and events.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use podpmu_tests::{Answer, Cgroups, Collector, Process, SimulatedNode, until};
use serde_json::json;
use tempfile::NamedTempFile;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Agent,
    PerfWithBpf,
    AgentOverHttp,
    AgentWithGzip,
    AgentWithContention,
    AgentWithoutBpf,
    Perf,
}

impl Contender {
    pub const ALL: [Self; 7] = [
        Self::Agent,
        Self::PerfWithBpf,
        Self::AgentOverHttp,
        Self::AgentWithGzip,
        Self::AgentWithContention,
        Self::AgentWithoutBpf,
        Self::Perf,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "podpmu",
            Self::PerfWithBpf => "perf stat --bpf-counters",
            Self::AgentOverHttp => "podpmu, over HTTP",
            Self::AgentWithGzip => "podpmu, with gzip",
            Self::AgentWithContention => "podpmu, with contention",
            Self::AgentWithoutBpf => "podpmu, cgroup back end",
            Self::Perf => "perf stat",
        }
    }
}

pub struct Stage<'a> {
    pub node: &'a SimulatedNode,
    pub events: Vec<&'static str>,
    /// The selected containers.
    pub paths: Vec<String>,
    pub collector: Collector,
    perf: &'a Path,
    own: Cgroups,
    printed: NamedTempFile,
}

impl<'a> Stage<'a> {
    pub fn new(perf: &'a Path, node: &'a SimulatedNode) -> Self {
        let has_tsc = Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists();
        let sixth = if has_tsc { "msr/tsc/" } else { "instructions" };
        let events = vec![
            "cpu-clock",
            "context-switches",
            "cpu-migrations",
            "minor-faults",
            "major-faults",
            sixth,
        ];
        let collector = Collector::start([127, 0, 0, 1], None);
        collector.answer(Answer::Discard);
        let (own, printed) = (Cgroups::create(), NamedTempFile::new().unwrap());
        own.make("tool");
        Self { node, events, paths: Vec::new(), collector, perf, own, printed }
    }

    /// All that the tools have taken so far, by the scheduler's account.
    pub fn cpu_millis(&self) -> f64 {
        self.own.cpu_seconds("tool") * 1e3
    }

    /// Returns just after the tool's first output.
    pub fn start(&self, contender: Contender) -> Process {
        let mut command = match contender {
            Contender::Perf | Contender::PerfWithBpf => {
                self.perf(contender == Contender::PerfWithBpf)
            }
            _ => self.agent(contender),
        };
        command.stderr(File::create(&self.printed).unwrap());
        let requests = self.collector.requests().len();
        let mut process = Process::spawn(&mut command);
        until("the first output", || {
            let printed = std::fs::read_to_string(&self.printed).unwrap();
            assert!(process.0.try_wait().unwrap().is_none(), "{}: {printed}", contender.name());
            // Such an agent would be doing less than perf does.
            assert!(!printed.contains("not measured"), "{}: {printed}", contender.name());
            self.collector.requests().len() > requests || printed.contains("cpu-clock")
        });
        process
    }

    fn perf(&self, bpf: bool) -> Command {
        let cgroups = &self.node.cgroups;
        let names: Vec<_> = self.paths.iter().map(|path| cgroups.perf_name(path)).collect();
        // One argument holds at most 128 KiB, so a long list becomes a pattern.
        let list = Some(names.join(",")).filter(|list| list.len() < 120_000);
        let list = list
            .unwrap_or_else(|| format!("^{}", cgroups.perf_name("kubepods/burstable/pod[^/]*/.")));
        let events = self.events.join(",");
        let arguments =
            ["stat", "-a", "-x,", "-I", "1000", "-e", &events, "--for-each-cgroup", &list];
        let mut command = self.own.exec("tool", self.perf, &arguments);
        // Unbuffered stderr would cost perf several writes for each line.
        command.arg("-o").arg(self.printed.path()).args(bpf.then_some("--bpf-counters"));
        command
    }

    fn agent(&self, contender: Contender) -> Command {
        let sets =
            Vec::from_iter((contender == Contender::AgentWithContention).then_some("contention"));
        self.node.edit_policy(json!({"intervalMillis": 1000, "sets": sets, "events": self.events}));
        let mut command = self.node.agent(&self.own, &self.collector);
        // Like perf, it must count every switch.
        command.arg("--overhead-budget=100");
        match contender {
            Contender::AgentOverHttp => command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
            Contender::AgentWithGzip => command.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            Contender::AgentWithoutBpf => command.arg("--backend=cgroup"),
            _ => &mut command,
        };
        command
    }
}
