//! The writes of one pass. One that fails is logged, and holds up no other.

use std::cell::Cell;
use std::fmt::Debug;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::ClusterResourceScope;
use kube::{Api, Client, Resource, ResourceExt};
use podpmu_crds::{ClusterProfilingPolicy, PolicyStatus, ProfilingPolicy};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "podpmu-operator");

pub trait ClusterKind:
    Resource<DynamicType = (), Scope = ClusterResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}
impl<K> ClusterKind for K where
    K: Resource<DynamicType = (), Scope = ClusterResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

pub struct Writer {
    client: Client,
    failed: Cell<bool>,
}

impl Writer {
    pub fn new(client: Client) -> Self {
        Self { client, failed: Cell::new(false) }
    }

    pub fn failed(&self) -> bool {
        self.failed.get()
    }

    /// Creates the object, or replaces the `current` one. Unlike server-side apply, that also
    /// removes fields that someone else has added.
    pub async fn put<K: ClusterKind>(
        &self,
        mut object: K,
        current: Option<&ObjectMeta>,
        owners: &[OwnerReference],
    ) {
        if let Some(current) = current {
            *object.meta_mut() = current.clone();
        }
        object.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
        *object.owner_references_mut() = owners.to_vec();
        let (api, name, params) =
            (Api::<K>::all(self.client.clone()), object.name_any(), PostParams::default());
        let result = match current {
            Some(_) => api.replace(&name, &params, &object).await,
            None => api.create(&params, &object).await,
        };
        if self.check(result, "write", &K::kind(&()), &name) {
            tracing::info!("wrote {} {name}", K::kind(&()));
        }
    }

    pub async fn delete<K: ClusterKind>(&self, name: &str) {
        let result =
            Api::<K>::all(self.client.clone()).delete(name, &DeleteParams::default()).await;
        if self.check(result, "delete", &K::kind(&()), name) {
            tracing::info!("deleted {} {name}", K::kind(&()));
        }
    }

    pub async fn set_status(&self, policy: &ObjectMeta, status: &PolicyStatus) {
        let (client, name, params) = (
            self.client.clone(),
            policy.name.as_deref().unwrap_or_default(),
            PatchParams::default(),
        );
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": policy.resource_version}, "status": status}),
        );
        let result = match &policy.namespace {
            Some(namespace) => Api::<ProfilingPolicy>::namespaced(client, namespace)
                .patch_status(name, &params, &patch)
                .await
                .map(drop),
            None => Api::<ClusterProfilingPolicy>::all(client)
                .patch_status(name, &params, &patch)
                .await
                .map(drop),
        };
        self.check(result, "write", "the status of policy", name);
    }

    fn check<T>(&self, result: kube::Result<T>, verb: &str, kind: &str, name: &str) -> bool {
        match &result {
            Ok(_) => {}
            // The cache is behind, and the event that it lacks will start another pass.
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {}
            Err(error) => {
                tracing::warn!("cannot {verb} {kind} {name}, and will retry: {error}");
                self.failed.set(true);
            }
        }
        result.is_ok()
    }
}
