//! Sums the nodes' reports into each policy's status.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use podpmu_crds::{Gap, NodePolicyStatus, PolicyGap, PolicyStatus};

use crate::caches::Caches;
use crate::policies::compile_all;
use crate::writer::Writer;

const MAX_GAPS: usize = 16;
const MAX_EXAMPLES: usize = 3;
/// What a machine lacks, as most VMs do a PMU. That leaves a policy ready, if it counts something else.
const LIMITS_OF_THE_MACHINE: [&str; 6] = [
    "NoHardwarePmu",
    "UnusablePmu",
    "UnsupportedCpu",
    "NothingCounted",
    "IsolatedCpus",
    "NoMemoryStatistics",
];

/// What one node says of one policy.
struct Report<'a> {
    node: &'a str,
    policy: &'a NodePolicyStatus,
    node_gaps: &'a [Gap],
}

pub async fn reconcile(caches: &Caches, writer: &Writer) {
    let mut nodes = caches.nodes.state();
    nodes.sort_by_cached_key(|node| node.name_any());
    let mut by_config: HashMap<&str, Vec<Report<'_>>> = HashMap::new();
    for node in nodes.iter().filter_map(|node| node.0.as_ref().ok()) {
        let (Some(node), Some(status)) = (&node.metadata.name, &node.status) else { continue };
        for policy in &status.policies {
            by_config.entry(&policy.config).or_default().push(Report {
                node,
                policy,
                node_gaps: &status.gaps,
            });
        }
    }
    for policy in compile_all(caches) {
        let stored = caches.configs.get(&ObjectRef::new(&policy.config_name));
        let stored = stored
            .as_ref()
            .and_then(|it| it.0.as_ref().ok())
            .filter(|it| Ok(&it.spec) == policy.config.as_ref());
        let mut reports = by_config.remove(policy.config_name.as_str()).unwrap_or_default();
        reports.retain(|report| {
            Some(report.policy.observed_generation) == stored.and_then(|it| it.metadata.generation)
        });

        let mut status = sum(&reports);
        let (ready, reason, message) = match policy.config {
            Ok(_) => readiness(&status),
            Err(problem) => (false, "InvalidPolicy".into(), problem),
        };
        let ready = if ready { "True" } else { "False" };
        let before = policy
            .status
            .as_ref()
            .and_then(|it| it.conditions.first())
            .filter(|it| it.status == ready);
        status.conditions.push(Condition {
            type_: "Ready".into(),
            status: ready.into(),
            reason,
            message,
            observed_generation: policy.metadata.generation,
            last_transition_time: before
                .map_or_else(|| Time(Timestamp::now()), |it| it.last_transition_time.clone()),
        });
        if policy.status.as_ref() != Some(&status) {
            writer.set_status(&policy.metadata, &status).await;
        }
    }
}

fn sum(reports: &[Report<'_>]) -> PolicyStatus {
    let mut status = PolicyStatus::default();
    let mut gaps = BTreeMap::new();
    for report in reports {
        status.nodes += 1;
        status.matched_containers =
            status.matched_containers.saturating_add(report.policy.matched_containers);
        status.measured_containers =
            status.measured_containers.saturating_add(report.policy.measured_containers);
        for gap in report.policy.gaps.iter().chain(report.node_gaps) {
            // Messages can differ from node to node; the first node's stands for all.
            let total = gaps.entry((&gap.reason, &gap.event)).or_insert_with(|| PolicyGap {
                gap: gap.clone(),
                nodes: 0,
                example_nodes: Vec::new(),
            });
            total.nodes += 1;
            if total.example_nodes.len() < MAX_EXAMPLES {
                total.example_nodes.push(report.node.into());
            }
        }
    }
    status.gaps = gaps.into_values().collect();
    status.gaps.sort_by_key(|gap| std::cmp::Reverse(gap.nodes));
    status.gaps.truncate(MAX_GAPS);
    status
}

/// The Ready condition's status, reason and message.
fn readiness(status: &PolicyStatus) -> (bool, String, String) {
    let PolicyStatus { matched_containers: matched, measured_containers: measured, .. } = *status;
    let gaps = || status.gaps.iter().map(|it| &it.gap);
    let blocking = gaps()
        .find(|gap| !LIMITS_OF_THE_MACHINE.contains(&gap.reason.as_str()))
        .or(gaps().find(|_| measured < matched));
    if status.nodes == 0 {
        (
            false,
            "NoNodes".into(),
            "No agent has applied the policy. Check its nodeSelector, and that the agents run."
                .into(),
        )
    } else if let Some(gap) = blocking {
        (false, gap.reason.clone(), gap.to_string())
    } else if matched == 0 {
        (true, "NothingMatched".into(), "No running container matches the policy.".into())
    } else {
        (true, "Measuring".into(), format!("{measured} of {matched} containers are measured."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(nodes: usize, measured_containers: u32, reason: &str) -> PolicyStatus {
        let gap =
            Gap { reason: reason.into(), event: None, message: "m".into(), remedy: "r".into() };
        let policy = NodePolicyStatus {
            matched_containers: 2,
            measured_containers,
            gaps: vec![gap],
            ..Default::default()
        };
        sum(&Vec::from_iter((0..nodes).map(|_| Report {
            node: "n",
            policy: &policy,
            node_gaps: &[],
        })))
    }

    #[test]
    fn a_gap_on_many_nodes_is_one_entry_with_a_few_examples() {
        let status = status(100, 1, "LimitReached");
        assert_eq!(
            (status.nodes, status.matched_containers, status.measured_containers),
            (100, 200, 100)
        );
        assert_eq!(
            (status.gaps.len(), status.gaps[0].nodes, status.gaps[0].example_nodes.len()),
            (1, 100, 3)
        );
    }

    #[test]
    fn a_missing_pmu_counts_against_ready_only_if_nothing_else_is_counted() {
        let ready = |status| {
            let (ready, reason, _) = readiness(&status);
            format!("{ready} {reason}")
        };
        assert_eq!(ready(status(1, 2, "NoHardwarePmu")), "true Measuring");
        assert_eq!(ready(status(1, 0, "NoHardwarePmu")), "false NoHardwarePmu");
        assert_eq!(ready(status(1, 2, "UnknownEvent")), "false UnknownEvent");
        assert_eq!(ready(status(0, 0, "")), "false NoNodes");
    }
}
