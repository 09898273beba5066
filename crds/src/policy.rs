//! The two kinds that users write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Gap;

pub(crate) const MAX_CONTAINERS: usize = 64;
pub(crate) const MAX_EVENTS: usize = 32;
pub(crate) const MAX_EVENT_LENGTH: usize = 256;

/// What to measure in the pods of this namespace. An empty spec counts the sets os and ipc.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(
    group = "podpmu.io",
    version = "v1alpha1",
    kind = "ProfilingPolicy",
    doc = "Chooses pods of its own namespace, and what to measure in them.",
    namespaced,
    category = "podpmu",
    status = "PolicyStatus",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Measured","type":"integer","jsonPath":".status.measuredContainers"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.matchedContainers"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// Pods to measure, by label. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// Nodes on which to measure, by label. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// Containers to measure, by name. The default is all of them, init containers included.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CONTAINERS), inner(length(min = 1, max = 63)))]
    pub containers: Option<Vec<String>>,
    /// Time between reports, from 1s to 2m. The default is 30s. Where policies overlap, the shortest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = r"^([0-9]+(\.[0-9]+)?(ms|s|m))+$"))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s') && duration(self) <= duration('2m')").message("must be between 1s and 2m"))]
    pub interval: Option<String>,
    /// Events to count. The default is the sets os and ipc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counters>,
}

/// What to measure in the pods of any namespace. An empty spec counts the sets os and ipc.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(
    group = "podpmu.io",
    version = "v1alpha1",
    kind = "ClusterProfilingPolicy",
    doc = "Chooses pods of any namespace, and what to measure in them.",
    category = "podpmu",
    status = "PolicyStatus",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Measured","type":"integer","jsonPath":".status.measuredContainers"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.matchedContainers"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPolicySpec {
    /// Namespaces in which to measure, by label. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    #[serde(flatten)]
    pub common: PolicySpec,
}

/// Events to count.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Counters {
    /// Named sets of events. The default is os and ipc, unless other events are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub sets: Option<Vec<CounterSet>>,
    /// Events as perf names them, such as branch-misses or msr/tsc/.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_EVENTS), inner(length(min = 1, max = MAX_EVENT_LENGTH)))]
    pub events: Option<Vec<String>>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterSet {
    Os,
    Ipc,
}

impl CounterSet {
    pub fn name(self) -> &'static str {
        match self {
            Self::Os => "os",
            Self::Ipc => "ipc",
        }
    }
}

/// What the agents make of the policy.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// Ready is true when every running container that matches is measured.
    pub conditions: Vec<Condition>,
    /// Nodes whose agent has applied the policy as it stands.
    pub nodes: u32,
    /// Running containers that the policy selects.
    pub matched_containers: u32,
    /// Those of them for which at least one of its events is counted.
    pub measured_containers: u32,
    /// What is not measured, and why.
    pub gaps: Vec<PolicyGap>,
}

/// One gap, over all nodes that have it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyGap {
    #[serde(flatten)]
    pub gap: Gap,
    /// How many nodes have this gap.
    pub nodes: u32,
    /// A few of them.
    pub example_nodes: Vec<String>,
}
