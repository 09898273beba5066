//! `doctor`: sorts the nodes into kinds, and asks one agent of each.

use anyhow::{Result, ensure};
use clap::Args;
use clap_complete::ArgValueCandidates;
use futures_util::{StreamExt, stream};
use kube::ResourceExt;
use podpmu_crds::checks::{self, Check};
use podpmu_crds::session::Request;
use podpmu_crds::{Gap, NodeStatus, ProfilingNode};
use serde::Serialize;

use crate::cluster::{Cluster, object_name};
use crate::completion;
use crate::output::{self, Format};

/// How many of a kind's agents to try, since one may be down.
const TRIES: usize = 3;
const NAMED_NODES: usize = 3;

#[derive(Args)]
pub struct Options {
    /// Only this node
    #[arg(value_parser = object_name, add = ArgValueCandidates::new(completion::nodes))]
    node: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Kind {
    nodes: Vec<String>,
    cpu_model: String,
    kernel: String,
    cgroup_version: String,
    agent_version: String,
    checks: Vec<Check>,
    /// What concerns every policy there now, such as a failing export.
    troubles: Vec<Trouble>,
    /// Why no agent could be asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    lacks_pmu: bool,
}

#[derive(Serialize)]
struct Trouble {
    #[serde(flatten)]
    gap: Gap,
    nodes: Vec<String>,
}

/// Nodes are of one kind if their agents have found the same. The most common comes first.
fn sort_into_kinds(nodes: &[ProfilingNode]) -> Vec<Vec<&ProfilingNode>> {
    fn key(it: &NodeStatus) -> impl PartialEq {
        (
            [&it.cpu_model, &it.kernel, &it.cgroup_version, &it.backend, &it.agent_version],
            &it.abilities,
        )
    }
    let mut kinds: Vec<Vec<&ProfilingNode>> = Vec::new();
    for node in nodes {
        match kinds
            .iter_mut()
            .find(|it| it[0].status.as_ref().map(key) == node.status.as_ref().map(key))
        {
            Some(kind) => kind.push(node),
            None => kinds.push(vec![node]),
        }
    }
    kinds.sort_by_key(|it| std::cmp::Reverse(it.len()));
    kinds
}

fn describe(nodes: &[&ProfilingNode]) -> Kind {
    let mut troubles: Vec<Trouble> = Vec::new();
    for (node, gap) in nodes
        .iter()
        .flat_map(|node| node.status.iter().flat_map(|it| &it.gaps).map(|it| (node.name_any(), it)))
    {
        match troubles.iter_mut().find(|it| it.gap.reason == gap.reason) {
            Some(known) => known.nodes.push(node),
            None => troubles.push(Trouble { gap: gap.clone(), nodes: vec![node] }),
        }
    }
    let NodeStatus { cpu_model, kernel, cgroup_version, agent_version, abilities, .. } =
        nodes[0].status.clone().unwrap_or_default();
    let (lacks_pmu, nodes) = (
        !abilities.hardware_pmu && !kernel.is_empty(),
        nodes.iter().map(|it| it.name_any()).collect(),
    );
    Kind {
        nodes,
        cpu_model,
        kernel,
        cgroup_version,
        agent_version,
        troubles,
        lacks_pmu,
        ..Kind::default()
    }
}

async fn examine(cluster: &Cluster, nodes: Vec<&ProfilingNode>) -> Kind {
    let mut kind = describe(&nodes);
    for node in nodes.iter().take(TRIES) {
        match async { cluster.agent_of(node).await?.ask(&Request::Doctor).await }.await {
            Ok(checks) => return Kind { checks, error: None, ..kind },
            Err(error) => kind.error = Some(format!("{error:#}")),
        }
    }
    kind
}

fn some_of(nodes: &[String]) -> String {
    let (named, others) = nodes.split_at(nodes.len().min(NAMED_NODES));
    named.join(", ")
        + &if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) }
}

fn render(kinds: &[Kind]) -> Vec<String> {
    let mut lines = Vec::new();
    for kind in kinds {
        let Kind { nodes, cpu_model, kernel, cgroup_version, agent_version, .. } = kind;
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(format!(
            "{} node{}: {}",
            nodes.len(),
            if nodes.len() == 1 { "" } else { "s" },
            some_of(nodes)
        ));
        lines.extend((!kernel.is_empty()).then(|| {
            format!("{cpu_model}, Linux {kernel}, cgroup {cgroup_version}, agent {agent_version}")
        }));
        lines.extend(kind.error.iter().map(|it| format!("Not examined: {it}")));
        lines.extend(
            kind.troubles.iter().map(|it| format!("Trouble on {}: {}", some_of(&it.nodes), it.gap)),
        );
        lines.extend(checks::render(&kind.checks));
    }
    lines.extend(checks::about_clouds().filter(|_| kinds.iter().any(|it| it.lacks_pmu)));
    lines
}

pub async fn run(cluster: &Cluster, options: &Options, format: Format) -> Result<()> {
    let nodes = cluster.profiling_nodes(options.node.as_deref()).await?;
    let kinds: Vec<_> = stream::iter(sort_into_kinds(&nodes))
        .map(|it| examine(cluster, it))
        .buffered(16)
        .collect()
        .await;
    match format {
        Format::Text => output::lines(render(&kinds))?,
        Format::Json => output::json(&serde_json::json!({"kinds": kinds}))?,
    }
    ensure!(kinds.iter().any(|it| it.error.is_none()), "no agent could be asked");
    Ok(())
}

#[cfg(test)]
mod tests {
    use podpmu_crds::NodeSpec;

    use super::*;

    #[test]
    fn nodes_that_differ_only_in_their_load_are_one_kind() {
        let node = |n: u32| {
            let mut status = NodeStatus {
                kernel: "6.1".into(),
                measured_containers: n,
                ..NodeStatus::default()
            };
            status.abilities.hardware_pmu = n == 1;
            status.gaps.extend((n > 5).then(|| Gap::new("ExportFailing", "no answer", "Look.")));
            ProfilingNode {
                status: (n > 0).then_some(status),
                ..ProfilingNode::new(&format!("n{n}"), NodeSpec {})
            }
        };
        let nodes = Vec::from_iter((0..8).map(node));
        let kinds = Vec::from_iter(sort_into_kinds(&nodes).iter().map(|it| describe(it)));
        let lines = render(&kinds);
        let titles = lines.iter().filter(|it| it.contains("node") || it.starts_with("Trouble"));
        assert_eq!(
            Vec::from_iter(titles.take(4)),
            [
                "6 nodes: n2, n3, n4 and 3 more",
                "Trouble on n6, n7: no answer. Look.",
                "1 node: n0",
                "1 node: n1"
            ]
        );
    }
}
