//! Which nodes have a working agent, and one ProfilingNode for each that should.

use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podpmu_crds::{Gap, Labels, NodeSpec, ProfilingNode};

use super::{Settings, Write, own, owners};
use crate::world::{AgentPod, Report, World};

/// How long an agent may take to start or stop, its image's pull included.
const START_UP: SignedDuration = SignedDuration::from_mins(2);
/// A DaemonSet that has made or ended a pod within this time is still at work.
const ROLLOUT_STEP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent<'a> {
    Ready,
    Starting,
    /// With the kubelet's reason, if it gives one.
    Down(Option<&'a str>),
    /// The node should have one, and has no pod.
    Missing,
    /// The agents' DaemonSet leaves the node out, as it does Windows.
    Excluded,
}

pub struct Node<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    pub agent: Agent<'a>,
    /// Unless the agent is ready.
    pub gap: Option<Gap>,
    /// It outlasts the agent that wrote it.
    pub report: Option<&'a Report>,
}

impl Agent<'_> {
    pub const STATES: [&'static str; 5] = ["ready", "starting", "down", "missing", "excluded"];

    pub fn state(self) -> &'static str {
        let [ready, starting, down, missing, excluded] = Self::STATES;
        match self {
            Self::Ready => ready,
            Self::Starting => starting,
            Self::Down(_) => down,
            Self::Missing => missing,
            Self::Excluded => excluded,
        }
    }

    fn gap(self) -> Option<Gap> {
        Some(match self {
            Self::Ready => return None,
            Self::Starting => Gap::new(
                "AgentStarting",
                "the node's agent is starting or being replaced",
                "Wait for it.",
            ),
            Self::Down(trouble) => Gap::new(
                "AgentNotReady",
                format!(
                    "the node's agent is not ready{}",
                    trouble.map(|it| format!(" ({it})")).unwrap_or_default()
                ),
                "Check that the node is up, and look at its agent pod's events and log.",
            ),
            Self::Missing => Gap::new(
                "AgentMissing",
                "the node has no agent pod",
                "Look at the events of the agents' DaemonSet. Pod Security, an SCC or a quota may refuse its pods.",
            ),
            Self::Excluded => Gap::new(
                "NoAgent",
                "the node runs no agent, so its pods are not measured",
                "Agents need Linux. The chart's agent.nodeSelector, affinity and tolerations choose among those nodes.",
            ),
        })
    }
}

/// In the order of their names.
pub fn nodes(world: &World, now: Timestamp) -> Vec<Node<'_>> {
    // A node has two for a moment when one replaces the other.
    let mut pods: HashMap<&str, &AgentPod> = HashMap::new();
    for pod in world.agent_pods.values().filter(|it| world.nodes.contains_key(&it.node)) {
        let known = pods.entry(&pod.node).or_insert(pod);
        *known = if pod.ready { pod } else { known };
    }
    // Only the DaemonSet's controller knows whom taints and affinity leave out. While it lacks no
    // pod, that is every node without one.
    let sets = || world.agent_sets.values();
    let lacks_pods = pods.len() < sets().map(|it| it.desired).sum();
    // In a rollout some nodes are always between two pods.
    let is_rolling = pods.values().any(|it| now.duration_since(it.since) < ROLLOUT_STEP);
    let should_have_one = |labels: &Labels| {
        let selects =
            |selector: &Labels| selector.iter().all(|(key, value)| labels.get(key) == Some(value));
        sets().len() == 0 || (lacks_pods && sets().any(|it| selects(&it.node_selector)))
    };
    let mut nodes = Vec::with_capacity(world.nodes.len());
    for (name, labels) in &world.nodes {
        let agent = match pods.get(name.as_str()) {
            Some(pod) if pod.ready => Agent::Ready,
            Some(pod) if pod.trouble.is_none() && now.duration_since(pod.since) < START_UP => {
                Agent::Starting
            }
            Some(pod) => Agent::Down(pod.trouble.as_deref()),
            None if !should_have_one(labels) => Agent::Excluded,
            None if is_rolling => Agent::Starting,
            None => Agent::Missing,
        };
        let report = world.reports.get(name).and_then(Option::as_ref);
        nodes.push(Node { name, labels, agent, gap: agent.gap(), report });
    }
    nodes
}

/// An agent cannot do this itself: one that is gone cannot clear up, and an object that its Node
/// owns would outlive an uninstall.
pub fn node_writes(world: &World, settings: &Settings, now: Timestamp) -> Vec<Write> {
    let Some(owners) = owners(world, settings) else { return Vec::new() };
    let orphans = world.reports.keys().filter(|it| !world.nodes.contains_key(*it));
    let mut writes: Vec<_> = orphans.cloned().map(Write::DeleteNode).collect();
    let with_pod: HashSet<_> = world.agent_pods.values().map(|it| it.node.as_str()).collect();
    for Node { name, agent, .. } in nodes(world, now) {
        match (agent, world.reports.contains_key(name)) {
            (Agent::Excluded, true) => writes.push(Write::DeleteNode(name.into())),
            (_, false) if with_pod.contains(name) => {
                let node = ProfilingNode {
                    metadata: own(name, None, &owners),
                    spec: NodeSpec {},
                    status: None,
                };
                writes.push(Write::Node(node.into()));
            }
            _ => {}
        }
    }
    writes
}
