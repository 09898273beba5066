//! Starts each tool on the same cgroups and events.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use podpmu_tests::{Cgroups, Collector, Process, agent_command, policy_file, until};
use tempfile::NamedTempFile;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Agent,
    AgentWithContention,
    AgentWithoutBpf,
    PerfWithBpf,
    Perf,
}

impl Contender {
    pub const ALL: [Self; 5] = [
        Self::Agent,
        Self::AgentWithContention,
        Self::AgentWithoutBpf,
        Self::PerfWithBpf,
        Self::Perf,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "podpmu",
            Self::AgentWithContention => "podpmu, with contention",
            Self::AgentWithoutBpf => "podpmu, cgroup back end",
            Self::PerfWithBpf => "perf stat --bpf-counters",
            Self::Perf => "perf stat",
        }
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::Perf | Self::PerfWithBpf)
    }
}

pub struct Stage<'a> {
    pub events: Vec<&'static str>,
    perf: &'a Path,
    cgroups: &'a Cgroups,
    /// The tool runs in here, so that the scheduler counts its CPU time.
    own: &'a Cgroups,
    paths: &'a [String],
    collector: &'a Collector,
    /// Without contention, and with it.
    policies: [NamedTempFile; 2],
    printed: NamedTempFile,
}

impl<'a> Stage<'a> {
    pub fn new(
        perf: &'a Path,
        cgroups: &'a Cgroups,
        own: &'a Cgroups,
        paths: &'a [String],
        collector: &'a Collector,
    ) -> Self {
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
        let policies = ["", "contention"].map(|sets| {
            policy_file(&format!(
                "{{interval: 1s, counters: {{sets: [{sets}], events: {events:?}}}}}"
            ))
        });
        Self {
            events,
            perf,
            cgroups,
            own,
            paths,
            collector,
            policies,
            printed: NamedTempFile::new().unwrap(),
        }
    }

    /// Returns just after the tool's first output.
    pub fn start(&self, contender: Contender) -> Process {
        let mut command = self.own.workload("tool", &["exec"]);
        if contender.is_peer() {
            self.perf_arguments(&mut command, contender == Contender::PerfWithBpf);
        } else {
            self.agent_arguments(&mut command, contender);
        }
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

    fn perf_arguments(&self, command: &mut Command, bpf: bool) {
        let names: Vec<_> = self.paths.iter().map(|path| self.cgroups.perf_name(path)).collect();
        // One argument holds at most 128 KiB, so a long list becomes a pattern.
        let list = Some(names.join(",")).filter(|list| list.len() < 120_000);
        let list = list.unwrap_or_else(|| {
            format!("^{}", self.cgroups.perf_name("kubepods/burstable/pod[^/]*/."))
        });
        command.arg(self.perf).args([
            "stat",
            "-a",
            "-x,",
            "-I",
            "1000",
            "-e",
            &self.events.join(","),
            "--for-each-cgroup",
            &list,
        ]);
        // Unbuffered stderr would cost perf several writes for each line.
        command.arg("-o").arg(self.printed.path()).args(bpf.then_some("--bpf-counters"));
    }

    fn agent_arguments(&self, command: &mut Command, contender: Contender) {
        let backend = if contender == Contender::AgentWithoutBpf { "cgroup" } else { "bpf" };
        command.arg(agent_command().get_program()).args(["run", "--backend", backend]);
        command
            .arg("--policy")
            .arg(self.policies[usize::from(contender == Contender::AgentWithContention)].path())
            .arg("--cgroup-root")
            .arg(&self.cgroups.root);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", self.collector.address));
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    }
}
