//! Keeps the world in step with the API server.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::pin::pin;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource, ResourceExt};
use podpmu_crds::Labels;
use serde::de::DeserializeOwned;
use tokio::sync::watch::Sender;

use super::convert::{self, ApiClusterPolicy, ApiPolicy};
use crate::world::World;

/// One page of a list is in memory whole, and that sets the operator's peak.
const PAGE: u32 = 100;

#[derive(Default)]
pub struct Watches {
    world: RefCell<World>,
    /// How many kinds have not been listed yet; absent until the watches start.
    unlisted: Sender<Option<usize>>,
    /// What the configs are made from, and the configs.
    pub specs_changed: Sender<()>,
    /// Nodes, agents and their reports.
    pub fleet_changed: Sender<()>,
}

impl Watches {
    pub fn world(&self) -> Ref<'_, World> {
        self.world.borrow()
    }

    /// Half a list would look like deleted policies.
    pub async fn listed(&self) {
        self.unlisted.subscribe().wait_for(|it| *it == Some(0)).await.ok();
    }

    /// Runs for ever. The agents are those with these labels in the client's namespace.
    pub async fn run(&self, client: &Client, agents: &str, owner: Option<&str>) {
        let all = || Config::default().page_size(PAGE);
        let (specs, fleet) = (&self.specs_changed, &self.fleet_changed);
        let owner = async {
            let Some(name) = owner else { return };
            let config = all().fields(&format!("metadata.name={name}"));
            let reference =
                |role: PartialObjectMeta<ClusterRole>| role.owner_ref(&()).unwrap_or_default();
            self.follow(Api::all(client.clone()), config, specs, |it| &mut it.owners, reference)
                .await;
        };
        let policy = |it: ApiPolicy| convert::policy(it.metadata, it.parts);
        let cluster_policy = |it: ApiClusterPolicy| convert::policy(it.metadata, it.parts);
        let client = || client.clone();
        tokio::join!(
            owner,
            self.follow(Api::all(client()), all(), specs, |it| &mut it.policies, policy),
            self.follow(
                Api::all(client()),
                all(),
                specs,
                |it| &mut it.cluster_policies,
                cluster_policy
            ),
            self.follow(Api::all(client()), all(), specs, |it| &mut it.configs, convert::config),
            self.follow(
                Api::all(client()),
                all(),
                specs,
                |it| &mut it.namespaces,
                labels::<Namespace>
            ),
            self.follow(Api::all(client()), all(), fleet, |it| &mut it.nodes, labels::<Node>),
            self.follow(Api::all(client()), all(), fleet, |it| &mut it.reports, convert::report),
            self.follow(
                Api::default_namespaced(client()),
                all().labels(agents),
                fleet,
                |it| &mut it.agent_pods,
                convert::agent_pod
            ),
            self.follow(
                Api::default_namespaced(client()),
                all().labels(agents),
                fleet,
                |it| &mut it.agent_sets,
                convert::agent_set
            ),
        );
    }

    /// kube's reflector keeps whole objects, and a second copy of all of them while it lists again.
    /// This keeps what `convert` makes of each, and updates that in place.
    async fn follow<K, V: PartialEq>(
        &self,
        api: Api<K>,
        config: Config,
        changed: &Sender<()>,
        field: fn(&mut World) -> &mut BTreeMap<String, V>,
        convert: impl Fn(K) -> V,
    ) where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        // Every watch gets here before any can have an answer.
        self.unlisted.send_modify(|count| *count.get_or_insert(0) += 1);
        let key =
            |it: &K| Vec::from_iter(it.namespace().into_iter().chain([it.name_any()])).join("/");
        let (mut unseen, mut is_first_list) = (BTreeSet::new(), true);
        let mut events = pin!(podpmu_kubernetes::events(api, config));
        while let Some(event) = events.next().await {
            let mut world = self.world.borrow_mut();
            let known = field(&mut world);
            match event {
                Event::Init => unseen = known.keys().cloned().collect(),
                Event::InitApply(object) | Event::Apply(object) => {
                    let (key, value) = (key(&object), convert(object));
                    unseen.remove(&key);
                    if known.get(&key) != Some(&value) {
                        known.insert(key, value);
                        changed.send_replace(());
                    }
                }
                Event::Delete(object) => {
                    known.remove(&key(&object));
                    changed.send_replace(());
                }
                Event::InitDone => {
                    std::mem::take(&mut unseen).iter().for_each(|key| drop(known.remove(key)));
                    changed.send_replace(());
                    if std::mem::take(&mut is_first_list) {
                        self.unlisted.send_modify(|count| *count = count.map(|it| it - 1));
                    }
                }
            }
        }
    }
}

fn labels<K>(object: PartialObjectMeta<K>) -> Labels {
    object.metadata.labels.unwrap_or_default()
}
