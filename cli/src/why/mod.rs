//! `why`: measures one pod for a few seconds, and says what limits it.

mod baseline;
mod findings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap_complete::ArgValueCandidates;
use kube::ResourceExt;
use podpmu_crds::session::{Reading, Request, Trace, Usage};
use serde::Serialize;
use serde_json::json;

pub use self::findings::cpu_suspects;
use self::findings::{Finding, ipc};
use crate::cluster::{Cluster, pod_name};
use crate::output::{self, Format};
use crate::{completion, units};

const SETS: [&str; 6] = ["os", "contention", "ipc", "topdown", "cache", "numa"];

#[derive(Args)]
pub struct Options {
    #[arg(value_parser = pod_name, add = ArgValueCandidates::new(completion::pods))]
    pod: String,
    /// Only this container [default: all that run]
    #[arg(long, short, add = ArgValueCandidates::new(completion::containers))]
    container: Option<String>,
    /// How long to measure
    #[arg(long, short, default_value = "3s", value_name = "TIME", value_parser = |it: &str| units::duration(it, 1..=45))]
    duration: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Verdict<'a> {
    name: &'a str,
    findings: Vec<Finding>,
    /// The causes that could not be looked for.
    not_checked: Vec<&'static str>,
    measured: &'a Usage,
}

impl<'a> Verdict<'a> {
    fn of(usage: &'a Usage, limit: Option<&str>, traces: &[Trace]) -> Self {
        let own = traces.iter().rfind(|it| it.name == usage.name);
        let mut checks = findings::of(usage, limit);
        checks.push(("a fall in IPC", baseline::fall(usage, own, traces).map(Vec::from_iter)));
        Self {
            name: &usage.name.container,
            not_checked: checks.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect(),
            findings: checks.into_iter().filter_map(|it| it.1).flatten().collect(),
            measured: usage,
        }
    }

    fn lines(&self) -> Vec<String> {
        let cpus = self.measured.event("cpu-clock").map(|it| format!("{it:.2} CPUs"));
        let figures = Vec::from_iter(
            cpus.into_iter().chain(ipc(self.measured).map(|it| format!("IPC {it:.2}"))),
        );
        let mut lines = vec![String::new(), format!("{}: {}", self.name, figures.join(", "))];
        lines.extend(self.findings.iter().flat_map(|it| &it.lines).map(|it| format!("  {it}")));
        if self.findings.is_empty() {
            let waits = self.measured.waits.as_ref().map(|it| {
                format!(
                    ": it waited for a CPU {} in each second",
                    units::time(it.for_others() + it.own + it.throttled)
                )
            });
            lines.push(format!("  Nothing found{}.", waits.unwrap_or_default()));
        }
        lines.extend(
            (!self.not_checked.is_empty())
                .then(|| format!("  Not checked: {}.", self.not_checked.join(", "))),
        );
        lines
    }
}

pub async fn run(cluster: &Cluster, options: &Options, format: Format) -> Result<()> {
    let pod = cluster.live_pod(&options.pod).await?;
    let (scope, node) = (pod.scope(options.container.as_deref())?, &pod.spec.node_name);
    let mut agent = cluster.agent(node).await?;
    agent.ask::<Reading>(&Request::Watch { scope, sets: SETS.map(Into::into).into() }).await?;
    tokio::time::sleep(options.duration).await;
    let mut reading: Reading = agent.ask(&Request::Read).await?;
    let traces: Vec<Trace> = agent.ask(&Request::History).await?;
    drop(agent);

    let causes = output::causes(&reading.gaps);
    reading.containers.retain(|it| !it.events.is_empty());
    let refusals =
        reading.gaps.iter().filter(|it| !it.is_limit_of_machine() || it.reason == "IsolatedCpus");
    ensure!(
        !reading.containers.is_empty(),
        "no container of {} was measured for the whole {:?}. {}",
        pod.label(),
        options.duration,
        refusals.map(ToString::to_string).next().unwrap_or("Is it starting, or restarting?".into())
    );
    reading.containers.sort_by(|a, b| a.name.container.cmp(&b.name.container));
    let verdicts = Vec::from_iter(
        reading
            .containers
            .iter()
            .map(|it| Verdict::of(it, pod.cpu_limit(&it.name.container), &traces)),
    );
    let seconds = options.duration.as_secs_f64();
    if format == Format::Json {
        return output::json(&json!({
            "namespace": pod.namespace(), "pod": pod.name_any(), "node": node, "seconds": seconds,
            "containers": verdicts, "gaps": reading.gaps,
        }));
    }
    let mut lines = vec![format!("{} on {node}, over {seconds} s", pod.label())];
    lines.extend(verdicts.iter().flat_map(Verdict::lines));
    if !causes.is_empty() && verdicts.iter().any(|it| !it.not_checked.is_empty()) {
        lines.extend([
            String::new(),
            format!("Not measured: {} `kubectl podpmu doctor` has more.", causes.join(" ")),
        ]);
    }
    output::lines(lines)
}
