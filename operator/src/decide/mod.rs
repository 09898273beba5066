//! Pure decisions. Each compares what should exist with the world, and gives the writes between.

mod conditions;
mod configs;
#[cfg(test)]
mod fixture;
mod fleet;
mod policies;
mod series;
mod statuses;
mod tally;
#[cfg(test)]
mod tests;

pub use conditions::is_bad_news;
pub use configs::config_writes;
pub use fleet::node_writes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, OwnerReference};
use podpmu_crds::{
    Ceilings, ClusterPolicySpec, ClusterProfilingPolicy, PolicyStatus, ProfilingAgentConfig,
    ProfilingNode,
};
pub use statuses::{Census, Statuses};

use crate::world::World;

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "podpmu-operator");

#[derive(Default)]
pub struct Settings {
    pub ceilings: Ceilings,
    pub default_policy: Option<ClusterPolicySpec>,
    /// Whether what the operator creates must have an owner.
    pub needs_owner: bool,
}

/// An object with a resource version replaces that one, and any other is created.
#[derive(Debug)]
pub enum Write {
    Config(Box<ProfilingAgentConfig>),
    /// With the version that was seen. One that has changed since may be wanted, or be a user's.
    DeleteConfig(String, Option<String>),
    DefaultPolicy(Box<ClusterProfilingPolicy>),
    DeleteDefaultPolicy(String, Option<String>),
    Node(Box<ProfilingNode>),
    DeleteNode(String),
    Status(Box<StatusUpdate>),
}

#[derive(Debug)]
pub struct StatusUpdate {
    pub policy: ObjectMeta,
    pub status: PolicyStatus,
    /// The conditions that have changed enough for an Event.
    pub news: Vec<Condition>,
}

/// The owners for new objects. Absent if there should be one and it does not exist, since the
/// release is then being removed.
fn owners(world: &World, settings: &Settings) -> Option<Vec<OwnerReference>> {
    (!settings.needs_owner || !world.owners.is_empty())
        .then(|| world.owners.values().cloned().collect())
}

/// The metadata for an object of the operator's own, which may exist already.
fn own(name: &str, current: Option<&ObjectMeta>, owners: &[OwnerReference]) -> ObjectMeta {
    let mut metadata = current.cloned().unwrap_or_default();
    metadata.name = Some(name.into());
    metadata.labels.get_or_insert_default().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    metadata.owner_references = (!owners.is_empty()).then(|| owners.into());
    metadata
}
