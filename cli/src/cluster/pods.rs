//! The little of a Pod that the commands read.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use kube::{Api, ResourceExt};
use podpmu_crds::session::Scope;
use podpmu_crds::{EXCLUDE_ANNOTATION, is_excluded};
use serde::Deserialize;

use super::Cluster;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = v1::Pod)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    resources: v1::ResourceRequirements,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    resources: v1::ResourceRequirements,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

/// It goes into a URL's path, so it may have only what Kubernetes allows in a name.
pub fn object_name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "-.".contains(it);
    let is_name = text.len() <= 253
        && text.starts_with(char::is_alphanumeric)
        && text.chars().all(is_allowed);
    is_name
        .then(|| text.into())
        .ok_or_else(|| "a name has only small letters, digits, - and .".into())
}

/// Also as `kubectl get -o name` prints it.
pub fn pod_name(text: &str) -> Result<String, String> {
    match text.trim().split_once('/') {
        Some(("po" | "pod" | "pods", name)) => object_name(name),
        Some(_) => Err("give one pod's name, and its namespace with -n".into()),
        None => object_name(text),
    }
}

impl Pod {
    pub fn container_names(&self) -> impl Iterator<Item = &str> {
        self.containers().map(|it| it.name.as_str())
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec
            .containers
            .iter()
            .chain(&self.spec.init_containers)
            .chain(&self.spec.ephemeral_containers)
    }

    /// The container's own, or else the pod's.
    pub fn cpu_limit(&self, container: &str) -> Option<&str> {
        let own = self.containers().filter(|it| it.name == container).map(|it| &it.resources);
        own.chain([&self.spec.resources])
            .find_map(|it| Some(it.limits.as_ref()?.get("cpu")?.0.as_str()))
    }

    pub fn scope(&self, container: Option<&str>) -> Result<Scope> {
        if let Some(wanted) =
            container.filter(|wanted| self.container_names().all(|it| it != *wanted))
        {
            bail!(
                "the pod has no container {wanted}, only {}",
                Vec::from_iter(self.container_names()).join(", ")
            );
        }
        Ok(Scope {
            namespace: self.namespace(),
            pod_uid: self.uid(),
            container: container.map(Into::into),
        })
    }

    pub fn label(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }
}

impl Cluster {
    pub async fn pod(&self, name: &str) -> Result<Pod> {
        let api = Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        self.call(&format!("get the pod {}/{name}", self.namespace), api.get(name)).await
    }

    /// One that can be measured. While its init containers run, a pod is still `Pending`.
    pub async fn live_pod(&self, name: &str) -> Result<Pod> {
        let pod = self.pod(name).await?;
        let (label, phase) = (pod.label(), &pod.status.phase);
        ensure!(!pod.spec.node_name.is_empty(), "{label} is not on a node yet");
        ensure!(
            !["Succeeded", "Failed"].contains(&phase.as_str()),
            "{label} has ended: it has {phase}"
        );
        ensure!(
            !is_excluded(&pod.metadata),
            "{label} is never measured, since it has the annotation {EXCLUDE_ANNOTATION}"
        );
        Ok(pod)
    }

    pub async fn live_pods(
        &self,
        namespace: Option<&str>,
        selector: Option<&str>,
        node: Option<&str>,
    ) -> Result<Vec<Pod>> {
        let api = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let on_node = node.map_or("spec.nodeName!=".into(), |it| format!("spec.nodeName={it}"));
        let params = ListParams {
            label_selector: selector.map(Into::into),
            field_selector: Some(format!("{on_node},status.phase!=Succeeded,status.phase!=Failed")),
            ..Default::default()
        };
        self.list("pods", &api, params).await
    }
}

#[cfg(test)]
mod tests {
    use super::pod_name;

    #[test]
    fn a_name_cannot_leave_its_place_in_the_path() {
        assert_eq!([" web-1.a", "pod/web-1.a\n"].map(|it| pod_name(it).unwrap()), ["web-1.a"; 2]);
        for text in ["", "..", "a/log", "pod/../x", "a?watch=1", "a#", "a%2f", "Web", "deploy/web"]
        {
            assert!(pod_name(text).is_err(), "{text}");
        }
    }
}
