//! What one agent says about its node.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Empty: a ProfilingNode is all status.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(
    group = "podpmu.io",
    version = "v1alpha1",
    kind = "ProfilingNode",
    doc = "What is measured on the node of the same name, and why the rest is not. Its agent owns it.",
    category = "podpmu",
    status = "NodeStatus",
    printcolumn = r#"{"name":"Backend","type":"string","jsonPath":".status.backend"}"#,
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
    pub kernel: String,
    pub cpu_model: String,
    /// v1 or v2: the hierarchy that scopes the counters.
    pub cgroup_version: String,
    /// bpf or cgroup: the back end that the agent tries first for each event.
    pub backend: String,
    /// Running containers for which at least one event is counted.
    pub measured_containers: u32,
    /// The events that are counted now.
    pub events: Vec<EventStatus>,
    /// The policies that select this node.
    pub policies: Vec<NodePolicyStatus>,
    /// Trouble that concerns every policy, such as a failing export.
    pub gaps: Vec<Gap>,
    /// The reasons of all gaps, the policies' too, for kubectl get.
    pub gap_reasons: String,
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
    pub gaps: Vec<Gap>,
}

/// Something that was asked for and is not measured.
#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Gap {
    /// The kind of gap, as one CamelCase word.
    pub reason: String,
    /// The event or set concerned, if it is just one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    pub message: String,
    pub remedy: String,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(event) = &self.event {
            write!(f, "{}: ", event.escape_debug())?;
        }
        write!(f, "{}. {}", self.message, self.remedy)
    }
}
