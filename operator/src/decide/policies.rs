//! The policies of both kinds, compiled and fitted under the ceilings.

use std::collections::HashMap;

use podpmu_crds::{AgentConfigSpec, Ceilings, Gap, Policy, PolicyRef};

use crate::world::{StoredConfig, StoredPolicy, World};

const MAX_NAME_LENGTH: usize = 253;

pub struct Compiled<'a> {
    pub policy: &'a StoredPolicy,
    pub config_name: String,
    /// Or why it gets none.
    pub config: Result<AgentConfigSpec, Gap>,
    /// The config that exists, if it is this one.
    pub stored: Option<&'a StoredConfig>,
    /// What the ceilings took, and whether each stops a series.
    pub lost: Vec<(Gap, bool)>,
}

pub fn compile_all<'a>(world: &'a World, ceilings: &Ceilings) -> Vec<Compiled<'a>> {
    let mut policies: Vec<_> =
        world.policies.values().chain(world.cluster_policies.values()).collect();
    // Oldest first, so that a policy too many displaces no other.
    policies.sort_by_key(|it| &it.metadata.creation_timestamp);
    let mut counts = HashMap::new();
    let compile = |policy: &'a StoredPolicy| {
        let metadata = &policy.metadata;
        let source = PolicyRef {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone().unwrap_or_default(),
        };
        let config_name = config_name(&source, metadata.uid.as_deref().unwrap_or_default());
        let count = counts.entry(&metadata.namespace).or_insert(0);
        *count += 1;
        let mut config = if source.namespace.is_some() && *count > ceilings.max_policies {
            let message = format!(
                "a namespace may have {} policies, and older ones come first",
                ceilings.max_policies
            );
            Err(Ceilings::gap("maxPolicies", message))
        } else {
            (policy.spec.clone())
                .and_then(|spec| {
                    Policy { source, spec }.compile(&world.namespaces).map_err(|it| it.to_string())
                })
                .map_err(|problem| {
                    Gap::new("InvalidPolicy", problem, "Correct the policy.").shortened()
                })
        };
        let lost = config.as_mut().map(|it| ceilings.apply(it)).unwrap_or_default();
        let current = world.configs.get(&config_name);
        let before = current.and_then(|it| it.spec.as_ref());
        // Whether it is held back is decided with its status. Only an edit that may lessen each
        // container's series is worth a new trial.
        if let Some((config, before)) = config.as_mut().ok().zip(before) {
            config.held_back = before.held_back.filter(|_| config.asks_for_all_of(before));
        }
        let stored = current.filter(|_| before.is_some() && before == config.as_ref().ok());
        Compiled { policy, config_name, config, stored, lost }
    };
    policies.into_iter().map(compile).collect()
}

/// A namespace has no dot in its name, so no two policies share a config.
fn config_name(policy: &PolicyRef, uid: &str) -> String {
    let name = match &policy.namespace {
        Some(namespace) => format!("ns.{namespace}.{}", policy.name),
        None => format!("cluster.{}", policy.name),
    };
    if name.len() <= MAX_NAME_LENGTH { name } else { format!("uid.{uid}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn config_names_are_distinct_and_short_enough() {
        let name = |namespace: Option<&str>, name: &str| {
            config_name(&PolicyRef { namespace: namespace.map(Into::into), name: name.into() }, "1")
        };
        assert_eq!(name(Some("cluster"), "a"), "ns.cluster.a");
        assert_eq!(name(None, "ns.cluster.a"), "cluster.ns.cluster.a");
        assert_eq!(name(None, &"a".repeat(253)), "uid.1");
    }
}
