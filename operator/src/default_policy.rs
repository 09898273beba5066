//! The policy that the chart's values describe. The chart cannot hold it itself: Helm would
//! create it in the same step as its CRD.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use podpmu_crds::{ClusterPolicySpec, ClusterProfilingPolicy, Namespaces, parse_policies};
use serde_json::{Value, json};

use crate::caches::Caches;
use crate::writer::{MANAGED_BY, Writer};

const NAME: &str = "podpmu-default";

pub fn parse(spec: &str) -> anyhow::Result<ClusterPolicySpec> {
    let (version, kind) =
        (ClusterProfilingPolicy::api_version(&()), ClusterProfilingPolicy::kind(&()));
    let document =
        json!({"apiVersion": version, "kind": kind, "spec": serde_json::from_str::<Value>(spec)?});
    let policy = parse_policies(document.to_string().as_bytes())?.remove(0);
    policy.compile(&Namespaces::new())?;
    Ok(policy.spec)
}

pub async fn reconcile(
    caches: &Caches,
    writer: &Writer,
    spec: Option<&ClusterPolicySpec>,
    owners: &[OwnerReference],
) {
    let current = caches.cluster_policies.get(&ObjectRef::new(NAME));
    // One that a user made under this name is theirs.
    if current
        .as_ref()
        .is_some_and(|it| it.labels().get(MANAGED_BY.0).is_none_or(|by| by != MANAGED_BY.1))
    {
        return;
    }
    let Some(spec) = spec else {
        if current.is_some() {
            writer.delete::<ClusterProfilingPolicy>(NAME).await;
        }
        return;
    };
    let is_right =
        |it: &ClusterProfilingPolicy| it.spec == *spec && it.owner_references() == owners;
    if !current.as_ref().is_some_and(|it| it.0.as_ref().is_ok_and(is_right)) {
        let policy = ClusterProfilingPolicy::new(NAME, spec.clone());
        writer.put(policy, current.as_ref().map(|it| it.meta()), owners).await;
    }
}
