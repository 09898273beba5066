//! The cached policies of both kinds, compiled.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use podpmu_crds::{AgentConfigSpec, Namespaces, Policy, PolicyStatus};

use crate::caches::Caches;

const MAX_NAME_LENGTH: usize = 253;

pub struct Compiled {
    pub metadata: ObjectMeta,
    pub status: Option<PolicyStatus>,
    pub config_name: String,
    /// Or why the policy is invalid.
    pub config: Result<AgentConfigSpec, String>,
}

pub fn compile_all(caches: &Caches) -> Vec<Compiled> {
    let namespaces = caches.namespaces();
    let (namespaced, cluster) = (caches.policies.state(), caches.cluster_policies.state());
    let namespaced = namespaced.iter().map(|it| compile(it, &namespaces, |it| it.status.clone()));
    namespaced
        .chain(cluster.iter().map(|it| compile(it, &namespaces, |it| it.status.clone())))
        .collect()
}

fn compile<K>(
    policy: &DeserializeGuard<K>,
    namespaces: &Namespaces,
    status: fn(&K) -> Option<PolicyStatus>,
) -> Compiled
where
    K: Resource,
    for<'a> &'a K: Into<Policy>,
{
    let config = match &policy.0 {
        Ok(policy) => policy.into().compile(namespaces).map_err(|error| error.to_string()),
        Err(malformed) => Err(malformed.error.clone()),
    };
    Compiled {
        metadata: policy.meta().clone(),
        status: policy.0.as_ref().ok().and_then(status),
        config_name: config_name(
            policy.namespace(),
            &policy.name_any(),
            &policy.uid().unwrap_or_default(),
        ),
        config,
    }
}

/// A namespace has no dot in its name, so no two policies share a config.
fn config_name(namespace: Option<String>, name: &str, uid: &str) -> String {
    let name = match namespace {
        Some(namespace) => format!("ns.{namespace}.{name}"),
        None => format!("cluster.{name}"),
    };
    if name.len() <= MAX_NAME_LENGTH { name } else { format!("uid.{uid}") }
}

#[cfg(test)]
mod tests {
    use super::config_name;

    #[test]
    fn config_names_are_distinct_and_short_enough() {
        assert_eq!(config_name(Some("cluster".into()), "a", "1"), "ns.cluster.a");
        assert_eq!(config_name(None, "ns.cluster.a", "1"), "cluster.ns.cluster.a");
        assert_eq!(config_name(None, &"a".repeat(253), "1"), "uid.1");
    }
}
