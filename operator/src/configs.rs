//! Keeps one ProfilingAgentConfig for each valid policy, and no other.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use podpmu_crds::ProfilingAgentConfig;

use crate::caches::Caches;
use crate::policies::compile_all;
use crate::writer::Writer;

pub async fn reconcile(caches: &Caches, writer: &Writer, owners: &[OwnerReference]) {
    let mut existing: BTreeMap<_, _> =
        caches.configs.state().into_iter().map(|it| (it.name_any(), it)).collect();
    for policy in compile_all(caches) {
        let Ok(spec) = policy.config else { continue };
        let current = existing.remove(&policy.config_name);
        let is_right =
            |it: &ProfilingAgentConfig| it.spec == spec && it.owner_references() == owners;
        if !current.as_ref().is_some_and(|it| it.0.as_ref().is_ok_and(is_right)) {
            let config = ProfilingAgentConfig::new(&policy.config_name, spec);
            writer.put(config, current.as_ref().map(|it| it.meta()), owners).await;
        }
    }
    // Last, so that when one policy takes over from another, the totals go on.
    for name in existing.keys() {
        writer.delete::<ProfilingAgentConfig>(name).await;
    }
}
