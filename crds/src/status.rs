//! What the operator says about a policy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Gap;

/// What the agents make of the policy.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// The generation of the policy that this describes.
    pub observed_generation: i64,
    /// Ready: all that it asks for is measured, as far as the machines can. Limited: it meets a ceiling for tenants.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Nodes whose agent runs, and has applied the policy as it stands.
    pub nodes: u64,
    /// Running containers that the policy selects.
    pub matched_containers: u64,
    /// Those of them for which at least one of its events is counted.
    pub measured_containers: u64,
    /// How many series it makes. Those that it shares with another policy count in both.
    pub series: u64,
    /// What is not measured, and why: at most 16 entries, the most serious first.
    pub gaps: Vec<PolicyGap>,
}

/// One gap, over all nodes that have it.
#[derive(JsonSchema, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyGap {
    #[serde(flatten)]
    pub gap: Gap,
    /// How many nodes have this gap.
    pub nodes: u64,
    /// A few of them.
    pub example_nodes: Vec<String>,
}
