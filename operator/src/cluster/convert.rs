//! From the API's objects to the world's.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::Resource;
use kube::core::{DeserializeGuard, ObjectMeta};
use podpmu_crds::{ClusterProfilingPolicy, ProfilingAgentConfig, ProfilingNode, ProfilingPolicy};
use serde::Deserialize;
use serde_json::Value;

use crate::world::{AgentPod, AgentSet, Report, StoredConfig, StoredPolicy};

/// A policy's parts are read apart, so that a spec that cannot be read stalls no watch, and still
/// has a status to say so.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Parts {
    spec: Value,
    status: Value,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ProfilingPolicy)]
pub struct ApiPolicy {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub parts: Parts,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ClusterProfilingPolicy)]
pub struct ApiClusterPolicy {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub parts: Parts,
}

pub fn policy(mut metadata: ObjectMeta, Parts { spec, status }: Parts) -> StoredPolicy {
    metadata.managed_fields = None;
    StoredPolicy {
        metadata,
        spec: podpmu_crds::parse_spec(spec),
        status: serde_json::from_value(status).unwrap_or_default(),
    }
}

pub fn config(config: DeserializeGuard<ProfilingAgentConfig>) -> StoredConfig {
    let metadata = ObjectMeta { managed_fields: None, ..config.meta().clone() };
    StoredConfig { metadata, spec: config.0.ok().map(|it| it.spec) }
}

pub fn report(node: DeserializeGuard<ProfilingNode>) -> Option<Report> {
    node.0.ok()?.status.map(Report::from)
}

pub fn agent_pod(Pod { metadata, spec, status }: Pod) -> AgentPod {
    let status = status.unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    let condition = |name| conditions.iter().find(|it| it.type_ == name);
    let mut containers = status.container_statuses.into_iter().flatten();
    let waiting = containers.find_map(|it| it.state?.waiting?.reason);
    let is_ready = condition("Ready").is_some_and(|it| it.status == "True");
    AgentPod {
        node: spec.and_then(node_of).unwrap_or_default(),
        ready: is_ready && metadata.deletion_timestamp.is_none(),
        since: metadata
            .deletion_timestamp
            .or(metadata.creation_timestamp)
            .map(|it| it.0)
            .unwrap_or_default(),
        trouble: (waiting.filter(|it| it != "ContainerCreating"))
            .or_else(|| condition("PodScheduled")?.reason.clone()),
    }
}

/// Until a DaemonSet's pod is scheduled, only its affinity names its node.
fn node_of(spec: PodSpec) -> Option<String> {
    spec.node_name.or_else(|| {
        let required =
            spec.affinity?.node_affinity?.required_during_scheduling_ignored_during_execution?;
        required
            .node_selector_terms
            .into_iter()
            .find_map(|it| it.match_fields?.pop()?.values?.pop())
    })
}

pub fn agent_set(set: DaemonSet) -> AgentSet {
    AgentSet {
        node_selector: set.spec.and_then(|it| it.template.spec?.node_selector).unwrap_or_default(),
        desired: set.status.map_or(0, |it| it.desired_number_scheduled.max(0) as usize),
    }
}
