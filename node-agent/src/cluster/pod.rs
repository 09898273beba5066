//! The little of a Pod that the agent reads.

use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use podpmu_crds::is_excluded;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::discovery::{Owner, Pod, Run};

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = v1::Pod)]
pub struct ApiPod {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    image: String,
    #[serde(rename = "containerID")]
    id: String,
    state: State,
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct State {
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Deserialize)]
struct Terminated {
    #[serde(rename = "containerID", default)]
    id: String,
}

impl From<ApiPod> for Pod {
    fn from(ApiPod { metadata, status }: ApiPod) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        let lists = [
            status.init_container_statuses,
            status.container_statuses,
            status.ephemeral_container_statuses,
        ];
        for status in lists.into_iter().flatten() {
            // A run that was over quickly may only ever appear as the last state.
            let last = status.last_state.terminated.map(|it| (it.id, false));
            for (url, running) in
                [(status.id, status.state.running.is_some())].into_iter().chain(last)
            {
                let Some((runtime, id)) = url.split_once("://") else { continue };
                if runs.iter().all(|run| run.id != id) {
                    let (container, image) = (status.name.clone(), status.image.clone());
                    runs.push(Run {
                        id: id.into(),
                        runtime: runtime.into(),
                        container,
                        image,
                        running,
                        found: false,
                    });
                }
            }
        }
        let annotation = |key: &str| metadata.annotations.as_ref()?.get(key);
        let uid = metadata.uid.clone().unwrap_or_default();
        // A static pod's cgroup is named after its manifest's hash, which cannot be mistaken for a UID.
        let hash = annotation("kubernetes.io/config.mirror").filter(|hash| hash.len() == 32);
        Self {
            key: hash.unwrap_or(&uid).clone(),
            uid,
            excluded: is_excluded(&metadata),
            owner: Owner::of(&metadata),
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            runs,
            deleted: false,
        }
    }
}
