//! `podpmu-agent run`: the event loop around the engine.

use std::collections::BTreeSet;
use std::future::pending;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use podpmu_crds::NodeStatus;
use podpmu_pmu::cgroup::{Claim, Hierarchy};
use podpmu_pmu::counters::Backend;
use podpmu_pmu::cpus::Hotplug;
use podpmu_pmu::privileges::{self, Needs};
use podpmu_pmu::resctrl::Resctrl;
use podpmu_pmu::{cpus, machine};
use podpmu_telemetry::Probes;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Counting, policy_file};
use crate::cluster::{self, Cluster, Report};
use crate::engine::{Engine, Update};
use crate::export::otlp::{self, Queue};
use crate::export::{NodeIdentity, Output};
use crate::plan::Rule;
use crate::sources::abilities;
use crate::sources::counters::CounterSource;
use crate::text::{gigabytes, printable};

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
    counting: Counting,
    /// This node's name in the cluster [default: the host name]
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// One socket's memory bandwidth in GB/s, unless the node states it [default: the firmware's]
    #[arg(long, value_name = "GB/S", value_parser = gigabytes)]
    peak_memory_bandwidth: Option<f64>,
    /// Pod labels to export, with commas between them
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    pod_labels: Vec<String>,
    /// Answer /livez and /readyz on port 8081 of this address
    #[arg(long, value_name = "IP")]
    probe_address: Option<IpAddr>,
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
    let rules = options.policy.as_deref().map(policy_file::load).transpose()?;
    let resctrl = options.counting.resctrl();
    privileges::keep_only(&Needs {
        bpf: !matches!(options.backend, BackendChoice::Cgroup),
        resctrl: Resctrl::open(&resctrl).is_ok().then_some(&resctrl),
    })?;
    cpus::stay_off_isolated(&options.counting.roots.sys_root);
    // One thread does it all: an interval takes milliseconds, and waking others costs more.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(start(options, rules));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn start(options: Options, rules: Option<Vec<Rule>>) -> Result<ExitCode> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let probes = Probes::serve(options.probe_address).await?;
    let name = options.node_name.unwrap_or_else(machine::host_name);
    let node = NodeIdentity::new(name, rules.is_none(), options.pod_labels);
    let (output, export) = match options.output {
        OutputKind::Otlp => {
            let (queue, sender) = otlp::start(&node)?;
            (Output::otlp(queue.clone()), Some((queue, sender)))
        }
        OutputKind::Table => (Output::table(), None),
        OutputKind::Json => (Output::json(), None),
    };
    let cluster = match rules {
        None => Some(cluster::connect(&node.name, probes).await?),
        Some(_) => {
            probes.set_ready();
            None
        }
    };
    let backend = match options.backend {
        BackendChoice::Auto => None,
        BackendChoice::Bpf => Some(Backend::Bpf),
        BackendChoice::Cgroup => Some(Backend::Cgroup),
    };
    let settings = options.counting.settings(backend)?;
    let Some(_claim) = claim(&settings.hierarchy, cluster.is_some(), &mut signals).await? else {
        return Ok(ExitCode::SUCCESS);
    };
    // Before the CPUs are first listed, so that no change falls between.
    let hotplug = readable(Hotplug::watch()?)?;
    let abilities = cluster.as_ref().map(|_| abilities::find(&settings)).unwrap_or_default();
    let mut engine = Engine::new(CounterSource::start(settings)?, output, node, rules);
    (engine.peak_bandwidth, engine.abilities) = (options.peak_memory_bandwidth, abilities);

    let (queue, sender) = export.unzip();
    let mut agent =
        Agent { engine, cluster, queue: queue.clone(), hotplug, signals, logged: BTreeSet::new() };
    agent.refuse_to_count_nothing()?;
    let Some((queue, sender)) = queue.zip(sender) else {
        return agent.run(options.count).await.map(|()| ExitCode::SUCCESS);
    };
    let mut sending = std::pin::pin!(sender.run());
    tokio::select! {
        result = agent.run(options.count) => result?,
        () = &mut sending => {}
    }
    // Its groups in resctrl must go even if the last export takes all the time that is left.
    drop(agent);
    queue.close();
    if tokio::time::timeout(LAST_EXPORT, sending).await.is_err() && queue.gap().is_none() {
        bail!(
            "the last totals were not exported: the Collector gave no answer within {LAST_EXPORT:?}"
        );
    }
    // The sender has said why.
    Ok(if queue.gap().is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// In a cluster it waits, since the owner may be a predecessor on its way out. A signal gives nothing.
async fn claim(
    hierarchy: &Hierarchy,
    waits: bool,
    signals: &mut [Signal; 2],
) -> Result<Option<Claim>> {
    let taken = format!("another podpmu agent counts in, above or below {:?}", hierarchy.root);
    let mut said = false;
    loop {
        match Claim::take(hierarchy)? {
            None if !waits => {
                bail!("{taken}. Stop it, or give this one a --cgroup-root apart from it.")
            }
            None if std::mem::replace(&mut said, true) => {}
            None => tracing::warn!("{taken}. This one waits until it has gone."),
            claim => return Ok(claim),
        }
        if tokio::time::timeout(Duration::from_millis(250), stopped(signals)).await.is_ok() {
            return Ok(None);
        }
    }
}

async fn stopped([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
}

#[expect(
    deprecated,
    reason = "its successor is unsafe, and with an owned descriptor this is sound"
)]
fn readable<T: AsRawFd>(owned: T) -> std::io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(owned, Interest::READABLE)
}

struct Agent {
    engine: Engine,
    cluster: Option<Cluster>,
    queue: Option<Queue>,
    hotplug: AsyncFd<Hotplug>,
    signals: [Signal; 2],
    logged: BTreeSet<String>,
}

impl Agent {
    /// In a cluster the agent stays, to say why in its status and to wait for other policies.
    fn refuse_to_count_nothing(&self) -> Result<()> {
        if self.cluster.is_some() || self.engine.can_measure() {
            return Ok(());
        }
        let status = self.engine.status();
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
        let cgroups = readable(self.engine.descriptor().try_clone_to_owned()?)?;
        let mut interval_end = self.engine.next_interval_end(Instant::now());
        self.publish_status();
        loop {
            let wake = self.engine.next_due().map_or(interval_end, |due| due.min(interval_end));
            let (mut updates, mut stop) = (Vec::new(), false);
            let mut cpus_changed = false;
            tokio::select! {
                () = tokio::time::sleep_until(wake.into()) => {}
                ready = cgroups.readable() => ready?.clear_ready(),
                () = receive(&mut self.cluster, &mut updates) => {}
                () = export_changed(self.queue.as_ref()) => self.publish_status(),
                ready = self.hotplug.readable() => {
                    ready?.clear_ready();
                    cpus_changed = self.hotplug.get_ref().take();
                }
                () = stopped(&mut self.signals) => stop = true,
            }
            self.engine.absorb(updates.into_iter().chain(cpus_changed.then_some(Update::Cpus)));

            let now = Instant::now();
            let interval_ended = now >= interval_end;
            if interval_ended {
                intervals_left = intervals_left.map(|left| left - 1);
                stop |= intervals_left == Some(0);
            }
            if stop || now >= wake {
                self.engine.tick(now, stop);
                self.engine.output.print(interval_ended)?;
                if self.engine.take_status_change() {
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
        if let Some(cluster) = self.cluster.as_ref().filter(|_| self.engine.is_informed()) {
            let report = Some(Report::new(status, self.engine.revision));
            cluster.status.send_if_modified(|old| std::mem::replace(old, report) != *old);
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
