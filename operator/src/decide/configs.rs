//! The default policy, one ProfilingAgentConfig for each policy that may have one, and no other.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use podpmu_crds::{ClusterProfilingPolicy, ProfilingAgentConfig};

use super::policies::compile_all;
use super::{MANAGED_BY, Settings, Write, own, owners};
use crate::world::World;

const DEFAULT_POLICY: &str = "podpmu-default";

pub fn config_writes(world: &World, settings: &Settings) -> Vec<Write> {
    let Some(owners) = owners(world, settings) else { return Vec::new() };
    let mut writes = Vec::from_iter(default_policy(world, settings, &owners));
    let mut unwanted: BTreeMap<_, _> = world.configs.iter().collect();
    for policy in compile_all(world, &settings.ceilings) {
        let (Ok(spec), name) = (policy.config, &policy.config_name) else { continue };
        unwanted.remove(name);
        let metadata = own(name, world.configs.get(name).map(|it| &it.metadata), &owners);
        if policy.stored.is_none_or(|it| it.metadata != metadata) {
            writes.push(Write::Config(ProfilingAgentConfig { metadata, spec }.into()));
        }
    }
    writes.extend(
        unwanted.into_iter().map(|(name, it)| {
            Write::DeleteConfig(name.clone(), it.metadata.resource_version.clone())
        }),
    );
    writes
}

/// The chart cannot hold it itself: Helm would create it in the same step as its CRD.
fn default_policy(world: &World, settings: &Settings, owners: &[OwnerReference]) -> Option<Write> {
    let current = world.cluster_policies.get(DEFAULT_POLICY);
    let manager = current.map(|it| it.metadata.labels.as_ref()?.get(MANAGED_BY.0));
    // One that a user made under this name is theirs.
    if manager.is_some_and(|it| it.is_none_or(|name| name != MANAGED_BY.1)) {
        return None;
    }
    let Some(spec) = settings.default_policy.clone() else {
        return current.map(|it| {
            Write::DeleteDefaultPolicy(DEFAULT_POLICY.into(), it.metadata.resource_version.clone())
        });
    };
    let metadata = own(DEFAULT_POLICY, current.map(|it| &it.metadata), owners);
    let is_right =
        current.is_some_and(|it| it.spec.as_ref() == Ok(&spec) && it.metadata == metadata);
    (!is_right).then(|| {
        Write::DefaultPolicy(ClusterProfilingPolicy { metadata, spec, status: None }.into())
    })
}
