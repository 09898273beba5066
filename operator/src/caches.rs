//! The watched objects.

use std::fmt::Debug;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::{DeserializeGuard, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{Store, store};
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use podpmu_crds::{
    ClusterProfilingPolicy, Namespaces, ProfilingAgentConfig, ProfilingNode, ProfilingPolicy,
};
use serde::de::DeserializeOwned;
use tokio::sync::watch::Sender;

/// Our own kinds are guarded, so that one malformed object cannot stall a watch.
pub struct Caches {
    pub policies: Store<DeserializeGuard<ProfilingPolicy>>,
    pub cluster_policies: Store<DeserializeGuard<ClusterProfilingPolicy>>,
    pub configs: Store<DeserializeGuard<ProfilingAgentConfig>>,
    pub nodes: Store<DeserializeGuard<ProfilingNode>>,
    namespaces: Store<PartialObjectMeta<Namespace>>,
    owner: Option<Store<PartialObjectMeta<ClusterRole>>>,
    /// Anything but a node's report.
    pub specs_changed: Sender<()>,
    pub anything_changed: Sender<()>,
}

impl Caches {
    /// Returns when all are filled: half a list would look like deleted policies.
    pub async fn start(client: &Client, owner: Option<&str>) -> anyhow::Result<Self> {
        let (specs_changed, anything_changed) = (Sender::new(()), Sender::new(()));
        let both = [specs_changed.clone(), anything_changed.clone()];
        let owner = match owner {
            Some(name) => Some(
                watch(client, Config::default().fields(&format!("metadata.name={name}")), &both)
                    .await?,
            ),
            None => None,
        };
        Ok(Self {
            policies: watch(client, Config::default(), &both).await?,
            cluster_policies: watch(client, Config::default(), &both).await?,
            configs: watch(client, Config::default(), &both).await?,
            nodes: watch(client, Config::default(), &both[1..]).await?,
            namespaces: watch(client, Config::default(), &both).await?,
            owner,
            specs_changed,
            anything_changed,
        })
    }

    pub fn namespaces(&self) -> Namespaces {
        self.namespaces.state().iter().map(|it| (it.name_any(), it.labels().clone())).collect()
    }

    /// The owners for new objects. Absent if there should be one and it does not exist.
    pub fn owners(&self) -> Option<Vec<OwnerReference>> {
        let Some(store) = &self.owner else { return Some(Vec::new()) };
        Some(vec![store.state().first()?.owner_ref(&())?])
    }
}

async fn watch<K>(
    client: &Client,
    config: Config,
    listeners: &[Sender<()>],
) -> anyhow::Result<Store<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (reader, writer) = store();
    let listeners = listeners.to_vec();
    let events = watcher(Api::<K>::all(client.clone()), config).default_backoff();
    let events = events.modify(|object| object.meta_mut().managed_fields = None).reflect(writer);
    tokio::spawn(events.for_each(move |event| {
        match event {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(_) => listeners.iter().for_each(|listener| listener.send_replace(())),
            Err(error) => {
                tracing::warn!("cannot watch {}, and will retry: {error}", K::plural(&()))
            }
        }
        std::future::ready(())
    }));
    reader.wait_until_ready().await?;
    Ok(reader)
}
