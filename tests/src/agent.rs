//! The real agent, without a cluster.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use tempfile::{NamedTempFile, TempDir};

use crate::{Cgroups, Collector, Process, Profiles, Samples, sibling_binary, until};

pub fn agent_command() -> Command {
    let path = std::env::var_os("PODPMU_AGENT")
        .map_or_else(|| sibling_binary("podpmu-agent"), PathBuf::from);
    let mut command = Command::new(path);
    command.env_clear();
    command
}

/// The agent under one of `workload`'s limits.
pub fn limited_agent(limit: &str) -> Command {
    let mut command = Command::new(sibling_binary("workload"));
    command.env_clear().args([limit, "exec"]).arg(agent_command().get_program());
    command
}

/// A file with one ClusterProfilingPolicy of this spec.
pub fn policy_file(spec: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(
        &file,
        format!("{{apiVersion: podpmu.io/v1alpha1, kind: ClusterProfilingPolicy, spec: {spec}}}"),
    )
    .unwrap();
    file
}

fn is_profile(line: &str) -> bool {
    line.starts_with("{\"resourceProfiles")
}

pub struct Agent {
    pub process: Process,
    folder: TempDir,
    _policy: NamedTempFile,
}

impl Agent {
    /// `command` runs the agent, and has its environment.
    pub fn start(mut command: Command, cgroups: &Cgroups, spec: &str, arguments: &[&str]) -> Self {
        let (folder, policy) = (TempDir::new().unwrap(), policy_file(spec));
        command
            .arg("run")
            .arg("--policy")
            .arg(policy.path())
            .arg("--cgroup-root")
            .arg(&cgroups.root)
            .args(arguments);
        command.stdout(File::create(folder.path().join("out")).unwrap());
        command.stderr(File::create(folder.path().join("log")).unwrap());
        Self { process: Process::spawn(&mut command), folder, _policy: policy }
    }

    /// An agent that counts all the time and prints JSON, once it has printed its first interval.
    pub fn counting(cgroups: &Cgroups, spec: &str, backend: &str) -> Self {
        let arguments = ["--output=json", "--overhead-budget=100", "--backend", backend];
        let mut agent = Self::start(agent_command(), cgroups, spec, &arguments);
        agent.await_interval();
        agent
    }

    /// An agent that exports, with its own metrics too twice a second, once it has sent something.
    pub fn exporting(
        cgroups: &Cgroups,
        collector: &Collector,
        spec: &str,
        arguments: &[&str],
    ) -> Self {
        let (mut command, requests) = (agent_command(), collector.requests().len());
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint());
        command.env("OTEL_METRIC_EXPORT_INTERVAL", "500");
        let mut agent = Self::start(command, cgroups, spec, arguments);
        until("an export", || {
            assert!(agent.process.0.try_wait().unwrap().is_none(), "{}", agent.log());
            collector.requests().len() > requests
        });
        agent
    }

    pub fn await_interval(&mut self) {
        let intervals = |agent: &Self| agent.output().lines().filter(|it| !is_profile(it)).count();
        let before = intervals(self);
        until("an interval", || {
            assert!(
                self.process.0.try_wait().unwrap().is_none(),
                "the agent has exited: {}",
                self.log()
            );
            intervals(self) > before
        });
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.output_file()).unwrap()
    }

    pub fn last_interval(&self) -> Samples {
        let (output, mut samples) = (self.output(), Samples::default());
        samples.add(
            output
                .lines()
                .rev()
                .filter(|it| !is_profile(it))
                .find_map(|line| serde_json::from_str(line).ok())
                .unwrap(),
        );
        samples
    }

    /// All that it has printed.
    pub fn profiles(&self) -> Profiles {
        let (output, mut profiles) = (self.output(), Profiles::default());
        let whole = output.split_inclusive('\n').filter(|it| it.ends_with('\n') && is_profile(it));
        whole.for_each(|line| profiles.add(serde_json::from_str(line).unwrap()));
        profiles
    }

    pub fn output_file(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn stop(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }

    /// Stops it, and gives all that it printed.
    pub fn finish(&mut self) -> Samples {
        assert!(self.stop().success(), "{}", self.log());
        let mut samples = Samples::default();
        self.output()
            .lines()
            .filter(|it| !is_profile(it))
            .for_each(|line| samples.add(serde_json::from_str(line).unwrap()));
        samples
    }
}
