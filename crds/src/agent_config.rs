//! A policy in the form that agents read.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CustomEvent, Gap, LoadLatency, Region, Sampling};

/// A checked policy, with its defaults filled in and its namespaces resolved.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(
    group = "podpmu.io",
    version = "v1alpha1",
    kind = "ProfilingAgentConfig",
    doc = "One policy, compiled for the agents. The operator owns it.",
    printcolumn = r#"{"name":"Namespace","type":"string","jsonPath":".spec.policy.namespace"}"#,
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".spec.policy.name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AgentConfigSpec {
    pub policy: PolicyRef,
    /// The namespaces that it covers. Absent means all, and an empty list none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// Container names. Empty means all.
    #[serde(default)]
    pub containers: Vec<String>,
    pub interval_millis: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(default)]
    pub suspend: bool,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub interrupt_isolated_cpus: bool,
    // Sets are plain strings, so that an older agent can name one that it does not know.
    #[serde(default)]
    pub sets: Vec<String>,
    #[serde(default)]
    pub events: Vec<String>,
    #[serde(default)]
    pub custom: Vec<CustomEvent>,
    #[serde(default)]
    pub cache_occupancy: bool,
    #[serde(default)]
    pub memory_bandwidth: bool,
    #[serde(default)]
    pub uncore_sets: Vec<String>,
    #[serde(default)]
    pub uncore_events: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sampling: Vec<Sampling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_latency: Option<LoadLatency>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<Region>,
    /// The most events, RMIDs, and samples a second on each CPU, that all policies of its namespace get on a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_events: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rmids: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_sampling_frequency: Option<u32>,
    /// Set while its namespace has no room for its series: how many it made for each container that it matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back: Option<u32>,
}

impl AgentConfigSpec {
    /// Policies are served in this order: the cluster's first, then by priority, then by name.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.policy.namespace.is_some(), std::cmp::Reverse(self.priority), self.policy.clone())
    }

    /// Whether it measures in a container all that `other` does.
    pub fn asks_for_all_of(&self, other: &Self) -> bool {
        fn has_all<T: PartialEq>(all: &[T], some: &[T]) -> bool {
            some.iter().all(|it| all.contains(it))
        }
        has_all(&self.sets, &other.sets)
            && has_all(&self.events, &other.events)
            && has_all(&self.custom, &other.custom)
            && has_all(&self.uncore_sets, &other.uncore_sets)
            && has_all(&self.sampling, &other.sampling)
            && has_all(self.load_latency.as_slice(), other.load_latency.as_slice())
            && has_all(&self.regions, &other.regions)
            && self.cache_occupancy >= other.cache_occupancy
            && self.memory_bandwidth >= other.memory_bandwidth
            && self.max_events >= other.max_events
    }

    /// Why its author wants nothing counted at `now`.
    pub fn pause(&self, now: Timestamp) -> Option<Gap> {
        if self.suspend {
            return Some(Gap::new(
                "Suspended",
                "the policy is suspended",
                "Set spec.suspend to false.",
            ));
        }
        let has_expired = self.expires_at.as_ref().is_some_and(|it| it.0 <= now);
        has_expired.then(|| {
            Gap::new("Expired", "the policy has expired", "Move or remove spec.expiresAt.")
        })
    }
}

/// The policy that a config was compiled from.
#[derive(
    JsonSchema, Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize,
)]
pub struct PolicyRef {
    /// Absent for a ClusterProfilingPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl fmt::Display for PolicyRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "ProfilingPolicy {namespace}/{}", self.name),
            None => write!(f, "ClusterProfilingPolicy {}", self.name),
        }
    }
}
