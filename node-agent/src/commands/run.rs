//! `podpmu-agent run`: the event loop around the engine.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use podpmu_crds::NodeStatus;
use podpmu_pmu::counters::Backend;
use podpmu_pmu::{machine, privileges};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Roots, policy_file};
use crate::cluster::{self, Cluster};
use crate::engine::{CounterSource, Engine, Update};
use crate::export::otlp::{self, Queue};
use crate::export::{NodeIdentity, Output};
use crate::text::printable;

/// How long the last export may take, well within Kubernetes' default grace period.
const LAST_EXPORT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Options {
    /// Run without a cluster, on the policies in this file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Where the totals go. otlp follows the OTEL_EXPORTER_OTLP_* variables
    #[arg(long, short, default_value = "otlp")]
    output: OutputKind,
    /// Stop after this many intervals
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// How to count. auto is bpf, or cgroup where BPF is refused
    #[arg(long, default_value = "auto")]
    backend: BackendChoice,
    #[command(flatten)]
    roots: Roots,
    /// This node's name in the cluster [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// Pod labels to export, with commas between them
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    pod_labels: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputKind {
    Otlp,
    Table,
    /// OTLP/JSON, one request a line
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendChoice {
    Auto,
    Bpf,
    Cgroup,
}

pub fn run(options: Options) -> Result<ExitCode> {
    privileges::drop_unneeded()?;
    // One thread does it all: the work is a millisecond an interval, and waking others costs more.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(start(options));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn start(options: Options) -> Result<ExitCode> {
    let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let rules = options.policy.as_deref().map(policy_file::load).transpose()?;
    let name = options.node_name.unwrap_or_else(machine::host_name);
    let node = NodeIdentity::new(name, rules.is_none(), options.pod_labels);
    let (output, export) = match options.output {
        OutputKind::Otlp => {
            let (queue, sender) = otlp::start(otlp::Settings::from_environment()?, &node)?;
            (Output::otlp(queue.clone()), Some((queue, sender)))
        }
        OutputKind::Table => (Output::table(), None),
        OutputKind::Json => (Output::json(), None),
    };
    let cluster = if rules.is_none() { Some(cluster::connect(&node.name).await?) } else { None };
    let backend = match options.backend {
        BackendChoice::Auto => None,
        BackendChoice::Bpf => Some(Backend::Bpf),
        BackendChoice::Cgroup => Some(Backend::Cgroup),
    };
    let hierarchy = options.roots.hierarchy()?;
    let source = CounterSource::start(options.roots.sys_root, hierarchy, backend)?;
    let engine = Engine::new(source, output, node, rules);

    let (queue, sender) = export.unzip();
    let mut agent =
        Agent { engine, cluster, queue: queue.clone(), signals, logged: BTreeSet::new() };
    agent.refuse_to_count_nothing()?;
    let Some((queue, sender)) = queue.zip(sender) else {
        return agent.run(options.count).await.map(|()| ExitCode::SUCCESS);
    };
    let mut sending = std::pin::pin!(sender.run());
    tokio::select! {
        result = agent.run(options.count) => result?,
        () = &mut sending => {}
    }
    queue.close();
    if tokio::time::timeout(LAST_EXPORT, sending).await.is_err() && queue.gap().is_none() {
        bail!(
            "the last totals were not exported: the Collector gave no answer within {LAST_EXPORT:?}"
        );
    }
    // The sender has said why.
    Ok(if queue.gap().is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Agent {
    engine: Engine,
    cluster: Option<Cluster>,
    queue: Option<Queue>,
    signals: [Signal; 2],
    logged: BTreeSet<String>,
}

impl Agent {
    /// In a cluster the agent stays, to say why in its status and to wait for other policies.
    fn refuse_to_count_nothing(&self) -> Result<()> {
        let status = self.engine.status();
        if self.cluster.is_some() || !status.events.is_empty() {
            return Ok(());
        }
        let gaps: Vec<_> = status.policies.into_iter().flat_map(|policy| policy.gaps).collect();
        match gaps.iter().find(|gap| gap.reason == "PermissionDenied") {
            Some(gap) => bail!("{}. {}", gap.message, gap.remedy),
            None => bail!(
                "nothing can be counted. {}",
                Vec::from_iter(gaps.iter().map(ToString::to_string)).join(" ")
            ),
        }
    }

    async fn run(&mut self, mut intervals_left: Option<u64>) -> Result<()> {
        #[expect(
            deprecated,
            reason = "its successor is unsafe, and with an owned descriptor this is sound"
        )]
        let cgroups = AsyncFd::with_interest(
            self.engine.descriptor().try_clone_to_owned()?,
            Interest::READABLE,
        )?;
        let mut interval_end = self.engine.next_interval_end(Instant::now());
        let mut status_is_stale = true;
        self.publish_status();
        loop {
            let wake = self.engine.next_due().map_or(interval_end, |due| due.min(interval_end));
            let (mut updates, mut stop) = (Vec::new(), false);
            let [terminate, interrupt] = &mut self.signals;
            tokio::select! {
                () = tokio::time::sleep_until(wake.into()) => {}
                ready = cgroups.readable() => ready?.clear_ready(),
                () = receive(&mut self.cluster, &mut updates) => {}
                () = export_changed(self.queue.as_ref()) => self.publish_status(),
                _ = terminate.recv() => stop = true,
                _ = interrupt.recv() => stop = true,
            }
            status_is_stale |= self.engine.absorb(updates);

            let now = Instant::now();
            let interval_ended = now >= interval_end;
            if interval_ended {
                intervals_left = intervals_left.map(|left| left - 1);
                stop |= intervals_left == Some(0);
            }
            if stop || now >= wake {
                self.engine.tick(now, stop);
                self.engine.output.print(interval_ended)?;
                if std::mem::take(&mut status_is_stale) {
                    self.publish_status();
                }
            }
            if stop {
                return Ok(());
            }
            interval_end = self.engine.next_interval_end(now);
        }
    }

    fn publish_status(&mut self) {
        let status = self.engine.status();
        self.log_news(&status);
        if let Some(cluster) = &self.cluster {
            cluster.status.send_if_modified(|old| std::mem::replace(old, status) != *old);
        }
    }

    /// Logs each gap, and each reason to count without BPF, once for as long as it holds.
    fn log_news(&mut self, status: &NodeStatus) {
        let gaps = status.policies.iter().flat_map(|policy| &policy.gaps).chain(&status.gaps);
        // The sender logs its own.
        let gaps = gaps
            .filter(|gap| gap.reason != "ExportFailing")
            .map(|gap| format!("not measured: {gap}"));
        let fallbacks = status.events.iter().filter_map(|event| event.backend_reason.as_ref());
        let news: BTreeSet<_> = gaps
            .chain(fallbacks.map(|why| format!("counting with the cgroup back end: {why}")))
            .collect();
        news.difference(&self.logged).for_each(|line| tracing::warn!("{}", printable(line, 2000)));
        self.logged = news;
    }
}

async fn receive(cluster: &mut Option<Cluster>, updates: &mut Vec<Update>) {
    let Some(cluster) = cluster else { return pending().await };
    if cluster.updates.recv_many(updates, usize::MAX).await == 0 {
        pending().await
    }
}

async fn export_changed(queue: Option<&Queue>) {
    match queue {
        Some(queue) => queue.gap_changed().await,
        None => pending().await,
    }
}
