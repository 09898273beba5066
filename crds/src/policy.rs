//! The two kinds that users write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::profiling::{MAX_REGIONS, MAX_SAMPLINGS};
use crate::rules::selector_schema;
use crate::{LoadLatency, PolicyStatus, Region, Sampling};

pub(crate) const MAX_CONTAINERS: usize = 64;
pub(crate) const MAX_EVENTS: usize = 32;
pub(crate) const MAX_CPU_MODELS: usize = 32;
pub(crate) const MAX_UNCORE_EVENTS: usize = 8;
pub(crate) const MAX_EVENT_LENGTH: usize = 256;
pub(crate) const IDENTIFIER: &str = r"^[A-Za-z0-9_.-]+$";
/// An Arm's MIDR, or VENDOR-FAMILY-MODEL with an optional stepping.
pub(crate) const CPU_MODEL: &str =
    r"^ *((0[xX])?[0-9A-Fa-f]{1,16}|[^-]+(-(0[xX])?[0-9A-Fa-f]{1,8}){2,3}) *$";

/// The sets that a namespace may not ask for, and why.
pub(crate) const CLUSTER_SETS: [(CounterSet, &str); 2] = [
    (
        CounterSet::Kernel,
        "kernel slows every pod on the node, so it is for a ClusterProfilingPolicy",
    ),
    (
        CounterSet::Contention,
        "contention names other namespaces' pods, so it is for a ClusterProfilingPolicy",
    ),
];

/// Why a namespace may not ask for the set of this name, if so.
pub fn kept_for_the_cluster(set: &str) -> Option<&'static str> {
    CLUSTER_SETS.iter().find(|it| serde_json::json!(it.0) == set).map(|it| it.1)
}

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
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Measured","type":"integer","jsonPath":".status.measuredContainers"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.matchedContainers"}"#,
    printcolumn = r#"{"name":"Series","type":"integer","jsonPath":".status.series"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// Pods to measure, by label. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "selector_schema")]
    pub pod_selector: Option<LabelSelector>,
    /// Nodes on which to measure, by label. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "selector_schema")]
    pub node_selector: Option<LabelSelector>,
    /// Containers to measure, by name. The default is all of them, init containers included.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CONTAINERS), inner(length(min = 1, max = 63), regex(pattern = r"^ *[a-z0-9]([-a-z0-9]*[a-z0-9])? *$")))]
    pub containers: Option<Vec<String>>,
    /// Time between reports, from 1s to 2m. The default is 30s. Where policies overlap, the shortest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = r"^([0-9]+(\.[0-9]+)?(ms|s|m))+$"))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s') && duration(self) <= duration('2m')").message("must be between 1s and 2m"))]
    pub interval: Option<String>,
    /// When to stop counting, as in 2030-01-01T12:00:00Z. The policy itself stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self < timestamp('9999-01-01T00:00:00Z')").message("must be before the year 9999; leave it out for no end"))]
    pub expires_at: Option<Time>,
    /// Releases the counters. The totals go on when this is false again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// Who gets a node's counters first: cluster policies, and then the higher number. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = i32::MIN, max = i32::MAX))]
    pub priority: Option<i32>,
    /// Events to count. The default is the sets os and ipc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counters>,
    /// Cache and memory monitoring for each container, through resctrl.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdt: Option<Rdt>,
    /// Counters of whole sockets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncore: Option<Uncore>,
    /// Profiles: which call chains cause an event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_SAMPLINGS))]
    pub sampling: Option<Vec<Sampling>>,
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
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Measured","type":"integer","jsonPath":".status.measuredContainers"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.matchedContainers"}"#,
    printcolumn = r#"{"name":"Series","type":"integer","jsonPath":".status.series"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterPolicySpec {
    /// Namespaces in which to measure, by label. The default is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(default, schema_with = "selector_schema")]
    pub namespace_selector: Option<LabelSelector>,
    /// Lets the agents count on nohz_full CPUs, for all policies. Each read then interrupts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt_isolated_cpus: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_latency: Option<LoadLatency>,
    /// Counts calls, and the policy's events, between two functions.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_REGIONS))]
    pub regions: Option<Vec<Region>>,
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
    /// Events as perf names them, such as instructions:u, mem_load_retired.l3_miss or {cycles,branches}.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_EVENTS), inner(length(min = 1, max = MAX_EVENT_LENGTH), regex(pattern = r"\S")))]
    pub events: Option<Vec<String>>,
    /// Raw encodings. A name may have several entries, for different CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_EVENTS))]
    pub custom: Option<Vec<CustomEvent>>,
}

/// Each container takes one of the node's RMIDs.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rdt {
    /// The bytes of last-level cache that each container holds.
    pub cache_occupancy: bool,
    /// Each container's local and remote memory traffic.
    pub memory_bandwidth: bool,
}

/// These are reported for the node. With the set memory, each container also gets its estimated part.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Uncore {
    #[schemars(length(max = 3))]
    pub sets: Vec<UncoreSet>,
    /// Events as perf names them, such as uncore_imc/clockticks/.
    #[schemars(length(max = MAX_UNCORE_EVENTS), inner(length(min = 1, max = MAX_EVENT_LENGTH), regex(pattern = r"\S")))]
    pub events: Vec<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UncoreSet {
    Memory,
    Interconnect,
    Power,
}

/// An event that is given as numbers.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CustomEvent {
    /// What to export it as, in the attribute event.
    #[schemars(length(max = 63), regex(pattern = IDENTIFIER))]
    pub name: String,
    /// As in cpu/event=0xd1,umask=0x20/ or r20d1.
    #[schemars(length(min = 1, max = MAX_EVENT_LENGTH), regex(pattern = r"\S"))]
    pub event: String,
    /// The CPUs on which it means that, as in GenuineIntel-6-8F or 0x410fd0c0. podpmu-agent doctor prints a node's.
    #[schemars(length(min = 1, max = MAX_CPU_MODELS), inner(length(min = 1, max = 63), regex(pattern = CPU_MODEL)))]
    pub cpu_models: Vec<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterSet {
    Os,
    Ipc,
    Branch,
    Cache,
    Tlb,
    Topdown,
    Numa,
    Kernel,
    Contention,
}
