//! `podpmu-agent run`: puts the agent together, and sees its last data out.

use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use futures_util::future::OptionFuture;
use podpmu_pmu::cgroup::{Claim, Hierarchy};
use podpmu_pmu::counters::Backend;
use podpmu_pmu::cpus::Hotplug;
use podpmu_pmu::inspector::Inspector;
use podpmu_pmu::privileges::{self, Needs, Privileges};
use podpmu_pmu::resctrl::Resctrl;
use podpmu_pmu::{cpus, machine};
use podpmu_telemetry::Probes;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::event_loop::{Agent, readable, stopped};
use super::{Counting, policy_file};
use crate::engine::Engine;
use crate::export::{NodeIdentity, Output, otlp};
use crate::plan::Rule;
use crate::sources::counters::CounterSource;
use crate::sources::profiling::Profiler;
use crate::sources::uncore::gigabytes;
use crate::{budget, cluster, session, survey};

/// How long the last export may take, well within Kubernetes' default grace period.
const LAST_EXPORT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Options {
    /// Run without a cluster, on the policies in this file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Where the data goes. otlp follows the OTEL_EXPORTER_OTLP_* variables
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
    /// The share of the node's CPU above which the agent counts for only part of the time
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = budget::percent)]
    overhead_budget: f64,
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
    /// Answer kubectl podpmu on 127.0.0.1:8082, as this pod
    #[arg(long, value_name = "NAMESPACE/POD", conflicts_with = "policy")]
    serve_kubectl: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputKind {
    Otlp,
    Table,
    /// OTLP/JSON, one request a line
    Json,
    /// Profiles only, as folded stacks
    Folded,
    /// Profiles only, as one pprof file at the end
    Pprof,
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
    check_output(options.output, rules.as_deref())?;
    // Before any thread starts.
    cpus::stay_off_isolated(&options.counting.roots.sys_root);
    let inspector = privileges::keep_only(&Needs {
        profiling: rules
            .as_ref()
            .map_or(Privileges::current().sys_ptrace, |it| it.iter().any(Rule::profiles)),
        bpf: !matches!(options.backend, BackendChoice::Cgroup),
        resctrl: Resctrl::open(&resctrl).is_ok().then_some(&resctrl),
    })?;
    // One thread does it all: an interval takes milliseconds, and waking others costs more.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(start(options, rules, inspector));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn check_output(output: OutputKind, rules: Option<&[Rule]>) -> Result<()> {
    let only_profiles = matches!(output, OutputKind::Folded | OutputKind::Pprof);
    ensure!(
        !only_profiles || rules.is_none_or(|it| it.iter().any(Rule::samples)),
        "this output has only profiles, and no policy asks for any. Add `sampling: [{{event: cycles}}]` to a spec."
    );
    let is_binary = matches!(output, OutputKind::Pprof);
    ensure!(
        !(is_binary && std::io::stdout().is_terminal()),
        "pprof is not text. Redirect it, as in `> cpu.pprof`."
    );
    Ok(())
}

async fn start(
    options: Options,
    rules: Option<Vec<Rule>>,
    inspector: Option<Inspector>,
) -> Result<ExitCode> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let probes = Probes::serve(options.probe_address).await?;
    let name = options.node_name.unwrap_or_else(machine::host_name);
    let node = NodeIdentity::new(name, rules.is_none(), options.pod_labels);
    let (output, export) = match options.output {
        OutputKind::Otlp => {
            let (queues, sending) = otlp::start(&node, inspector.is_some())?;
            (Output::otlp(queues.clone()), Some((queues, sending)))
        }
        OutputKind::Table => (Output::table(), None),
        OutputKind::Json => (Output::json(), None),
        OutputKind::Folded => (Output::Folded(String::new()), None),
        OutputKind::Pprof => (Output::Pprof(Default::default()), None),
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
    let source = CounterSource::start(settings)?;
    let found = cluster.as_ref().map(|_| survey::listed::find(&source, inspector.is_some()));
    let mut engine = Engine::new(
        source,
        Profiler::new(inspector)?,
        output,
        node,
        rules,
        options.overhead_budget,
    );
    (engine.abilities, engine.checks) = found.unwrap_or_default();
    engine.peak_bandwidth = options.peak_memory_bandwidth;
    let calls = OptionFuture::from(options.serve_kubectl.as_ref().map(|_| session::serve())).await;
    engine.own_pod = options.serve_kubectl.unwrap_or_default();

    let mut agent = Agent::new(engine, cluster, calls.transpose()?, hotplug, signals);
    agent.refuse_to_count_nothing()?;
    let Some((queues, sending)) = export else {
        return agent.run(options.count).await.map(|()| ExitCode::SUCCESS);
    };
    let mut sending = std::pin::pin!(sending);
    let outcome = tokio::select! {
        result = agent.run(options.count) => result,
        () = &mut sending => Ok(()),
    };
    // Its groups in resctrl must go even if the last export takes all the time that is left.
    drop(agent);
    queues.close();
    if tokio::time::timeout(LAST_EXPORT, sending).await.is_err() && !queues.are_failing() {
        bail!(
            "the last totals were not exported: the Collector gave no answer within {LAST_EXPORT:?}"
        );
    }
    outcome?;
    // The sender has said why.
    Ok(if queues.are_failing() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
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
