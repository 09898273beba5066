//! Carries the decisions out. A write that fails is logged, and holds up no other.

use std::fmt::Debug;

use futures_util::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::ClusterResourceScope;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client, Resource, ResourceExt};
use podpmu_crds::{ClusterProfilingPolicy, ProfilingAgentConfig, ProfilingNode, ProfilingPolicy};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::decide::{StatusUpdate, Write, is_bad_news};
use crate::health::Health;

const AT_ONCE: usize = 8;
/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Writer {
    client: Client,
    reporter: Reporter,
    health: Health,
}

impl Writer {
    pub fn new(client: Client, instance: String, health: Health) -> Self {
        let reporter =
            Reporter { controller: "podpmu.io/operator".into(), instance: Some(instance) };
        Self { client, reporter, health }
    }

    /// Says whether none needs another try. Deletions come last, so that when one policy takes
    /// over from another, the totals go on.
    pub async fn write_all(&self, writes: Vec<Write>) -> bool {
        let (deletions, others): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|it| matches!(it, Write::DeleteConfig(..)));
        let mut done = true;
        for writes in [others, deletions] {
            let results = stream::iter(writes).map(|it| self.write(it)).buffer_unordered(AT_ONCE);
            done &= results.fold(true, async |all, one| all && one).await;
        }
        done
    }

    async fn write(&self, write: Write) -> bool {
        match write {
            Write::Config(config) => self.put(*config).await,
            Write::DefaultPolicy(policy) => self.put(*policy).await,
            Write::Node(node) => self.put(*node).await,
            Write::DeleteConfig(name, seen) => {
                self.delete::<ProfilingAgentConfig>(&name, seen).await
            }
            Write::DeleteDefaultPolicy(name, seen) => {
                self.delete::<ClusterProfilingPolicy>(&name, seen).await
            }
            Write::DeleteNode(name) => self.delete::<ProfilingNode>(&name, None).await,
            Write::Status(update) => self.set_status(*update).await,
        }
    }

    /// Unlike server-side apply, replacing also removes fields that someone else has added.
    async fn put<K>(&self, object: K) -> bool
    where
        K: Resource<DynamicType = (), Scope = ClusterResourceScope>
            + Clone
            + Debug
            + Serialize
            + DeserializeOwned,
    {
        let (api, name, params) =
            (Api::<K>::all(self.client.clone()), object.name_any(), PostParams::default());
        let result = match object.resource_version() {
            Some(_) => api.replace(&name, &params, &object).await,
            None => api.create(&params, &object).await,
        };
        self.check(&result, "write", &K::kind(&()), &name)
    }

    async fn delete<K>(&self, name: &str, resource_version: Option<String>) -> bool
    where
        K: Resource<DynamicType = (), Scope = ClusterResourceScope>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        let result = Api::<K>::all(self.client.clone()).delete(name, &params).await;
        self.check(&result, "delete", &K::kind(&()), name)
    }

    async fn set_status(&self, StatusUpdate { policy, status, news }: StatusUpdate) -> bool {
        let ObjectMeta { name, namespace, resource_version, .. } = policy;
        // Untyped, since the answer holds a spec that may not be readable.
        let kind = match namespace {
            Some(_) => ApiResource::erase::<ProfilingPolicy>(&()),
            None => ApiResource::erase::<ClusterProfilingPolicy>(&()),
        };
        let api: Api<DynamicObject> = match &namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind),
            None => Api::all_with(self.client.clone(), &kind),
        };
        let name = name.unwrap_or_default();
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "status": status});
        let result = api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
        if let Ok(policy) = &result {
            for condition in news {
                // A recorder that is kept takes two Events of one reason for a repeat, and shows
                // the first one's message for both.
                let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
                let published =
                    recorder.publish(&event(condition), &policy.object_ref(&kind)).await;
                self.check(&published, "write", "Event", &name);
            }
        }
        self.check(&result, "write the status of", &kind.kind, &name)
    }

    fn check<T>(&self, result: &kube::Result<T>, verb: &str, kind: &str, name: &str) -> bool {
        let outcome = match result {
            Ok(_) => "ok",
            // The world is behind, and the event that it lacks will start another pass.
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => "conflict",
            Err(error) => {
                tracing::warn!("cannot {verb} {kind} {name}, and will retry: {error}");
                "error"
            }
        };
        if kind == ProfilingAgentConfig::kind(&()) {
            tracing::info!("{verb} {kind} {name}: {outcome}");
        } else {
            tracing::debug!("{verb} {kind} {name}: {outcome}");
        }
        self.health.wrote(kind, outcome);
        outcome != "error"
    }
}

fn event(mut condition: Condition) -> Event {
    condition.message.truncate(condition.message.floor_char_boundary(MAX_NOTE_BYTES));
    Event {
        type_: if is_bad_news(&condition) { EventType::Warning } else { EventType::Normal },
        reason: condition.reason,
        note: Some(condition.message),
        action: format!("Set{}", condition.type_),
        secondary: None,
    }
}
