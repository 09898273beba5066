//! What one agent says about its node.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Gap;

/// Empty: a ProfilingNode is all status.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(
    group = "podpmu.io",
    version = "v1alpha1",
    kind = "ProfilingNode",
    doc = "What is measured on the node of the same name, and why the rest is not. Its agent writes the status.",
    category = "podpmu",
    status = "NodeStatus",
    printcolumn = r#"{"name":"Backend","type":"string","jsonPath":".status.backend"}"#,
    printcolumn = r#"{"name":"PMU","type":"boolean","jsonPath":".status.abilities.hardwarePmu"}"#,
    printcolumn = r#"{"name":"Containers","type":"integer","jsonPath":".status.measuredContainers"}"#,
    printcolumn = r#"{"name":"Gaps","type":"string","jsonPath":".status.gapReasons"}"#,
    printcolumn = r#"{"name":"Kernel","type":"string","priority":1,"jsonPath":".status.kernel"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","priority":1,"jsonPath":".status.cpuModel"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct NodeSpec {}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStatus {
    pub agent_version: String,
    /// NAMESPACE/NAME of the pod that answers kubectl podpmu. Unlike a label, no tenant can claim this.
    pub agent_pod: String,
    pub kernel: String,
    pub cpu_model: String,
    /// v1 or v2: the hierarchy that scopes the counters.
    pub cgroup_version: String,
    /// bpf or cgroup: the back end that the agent tries first for each event.
    pub backend: String,
    pub abilities: Abilities,
    /// Running containers for which at least one event is counted.
    pub measured_containers: u32,
    /// The events that are counted now.
    pub events: Vec<EventStatus>,
    /// The cluster policies that select this node, and the namespaced ones that select a pod on it.
    pub policies: Vec<NodePolicyStatus>,
    /// Trouble that concerns every policy, such as a failing export.
    pub gaps: Vec<Gap>,
    /// The reasons of all gaps, the policies' too, for kubectl get.
    pub gap_reasons: String,
}

/// What a policy could get on this node, as found when its agent started.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Abilities {
    /// Whether it counts hardware events, such as cycles.
    pub hardware_pmu: bool,
    /// The sets that it counts in full.
    pub sets: Vec<String>,
    /// The sets of which it counts some members.
    pub partial_sets: Vec<String>,
    /// The fields of rdt that it can measure.
    pub rdt: Vec<String>,
    pub uncore_sets: Vec<String>,
    /// Those of the fields sampling, loadLatency and regions that it can serve.
    pub profiling: Vec<String>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventStatus {
    pub name: String,
    /// bpf or cgroup.
    pub backend: String,
    /// Why it is not bpf.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_reason: Option<String>,
    /// Its set or group did not fit the free counters at once, so ratios within that are estimates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub split: bool,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePolicyStatus {
    /// The name of the policy's ProfilingAgentConfig.
    pub config: String,
    /// The generation of that config that is in force.
    pub observed_generation: i64,
    pub matched_containers: u32,
    pub measured_containers: u32,
    /// How many series the policy makes here.
    pub series: u32,
    pub gaps: Vec<Gap>,
}
