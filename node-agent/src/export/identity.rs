//! What a workload is called in the export.

use std::collections::BTreeMap;
use std::path::Path;

use opentelemetry_proto::tonic::metrics::v1::ResourceMetrics;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use prost::Message;

use super::encode::{encode_attributes, key_values};
use crate::discovery::{Pod, Run};

/// The workload kinds that the semantic conventions have an attribute for.
const KINDS: [&str; 7] = [
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
    "ReplicationController",
];
/// Prometheus turns `service.*` into `job` and `instance`, which keep series apart, and leaves the
/// rest of a Resource in `target_info`. These are repeated on each point, for queries to select by.
///
/// They take the names that cAdvisor's series have. Their own would not do: VictoriaMetrics joins a
/// Resource's attributes to a point's, and Prometheus drops a series that has a label twice.
const ON_POINTS: [(&str, &str); 5] = [
    ("k8s.node.name", "node"),
    ("k8s.namespace.name", "namespace"),
    ("k8s.pod.name", "pod"),
    ("k8s.container.name", "container"),
    ("podpmu.cgroup.path", "cgroup"),
];

type Attributes = BTreeMap<String, String>;

pub struct NodeIdentity {
    pub name: String,
    pub cpu_model: Option<String>,
    /// The pod labels to export.
    pod_labels: Vec<String>,
    pub(super) attributes: Attributes,
}

impl NodeIdentity {
    pub fn new(name: String, in_cluster: bool, pod_labels: Vec<String>) -> Self {
        let cpu_model = podpmu_pmu::machine::cpu_model_name();
        let from_environment = EnvResourceDetector::new().detect();
        // Attributes that describe the agent's own pod would be wrong for every other.
        let own = [
            "service.",
            "container.",
            "k8s.pod.",
            "k8s.container.",
            "k8s.namespace.",
            "k8s.daemonset.",
        ];
        let mut attributes: Attributes = (from_environment.iter())
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .filter(|(key, _)| !own.iter().any(|prefix| key.starts_with(prefix)))
            .collect();
        attributes
            .insert(if in_cluster { "k8s.node.name" } else { "host.name" }.into(), name.clone());
        attributes.extend(cpu_model.clone().map(|model| ("host.cpu.model.name".into(), model)));
        Self { name, cpu_model, pod_labels, attributes }
    }
}

pub enum Subject<'a> {
    Node,
    Container {
        pod: &'a Pod,
        run: &'a Run,
    },
    /// A container without a cluster to name it.
    Bare {
        pod: &'a str,
        id: &'a str,
    },
    Cgroup {
        path: &'a Path,
        id: u64,
    },
}

/// Encoded once, since it is most of every report.
pub struct Identity {
    /// For people.
    pub label: String,
    /// An encoded `ResourceMetrics` with only its Resource.
    pub(super) resource: Box<[u8]>,
    pub(super) point_attributes: Box<[u8]>,
}

impl Identity {
    pub fn new(node: &NodeIdentity, subject: &Subject<'_>) -> Self {
        let mut attributes = node.attributes.clone();
        let mut set = |key: &str, value: &str| drop(attributes.insert(key.into(), value.into()));
        let short = |id: &str| id.chars().take(12).collect::<String>();
        let label = match *subject {
            Subject::Node => {
                set("service.name", "podpmu-node");
                set("service.instance.id", &node.name);
                // Without an address that is no pod's, the Collector's k8sattributes processor
                // would go by the connection's, and call this the agent's pod.
                set("k8s.pod.ip", "0.0.0.0");
                format!("node {}", node.name)
            }
            Subject::Container { pod, run } => {
                describe_pod(pod, &node.pod_labels, &mut set);
                describe_run(run, &mut set);
                // With the ID, two runs of one container are two series.
                set(
                    "service.instance.id",
                    &format!("{}.{}.{}.{}", pod.namespace, pod.name, run.container, short(&run.id)),
                );
                format!("{}/{}/{}", pod.namespace, pod.name, run.container)
            }
            Subject::Bare { pod, id } => {
                set("k8s.pod.uid", pod);
                set("container.id", id);
                set("service.name", pod);
                set("service.instance.id", id);
                format!("{pod}/{}", short(id))
            }
            Subject::Cgroup { path, id } => {
                let path = path.to_string_lossy();
                set("podpmu.cgroup.path", &path);
                set("service.name", &path);
                set("service.instance.id", &format!("{}.{id}", node.name));
                path.into_owned()
            }
        };
        let pairs = || attributes.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let resource = Some(Resource { attributes: key_values(pairs()), ..Default::default() });
        let on_points = ON_POINTS
            .iter()
            .filter_map(|(key, short)| Some((*short, attributes.get(*key)?.as_str())));
        Self {
            label,
            resource: ResourceMetrics { resource, ..Default::default() }.encode_to_vec().into(),
            point_attributes: encode_attributes(on_points).into(),
        }
    }
}

fn describe_pod(pod: &Pod, labels: &[String], set: &mut impl FnMut(&str, &str)) {
    set("k8s.namespace.name", &pod.namespace);
    set("k8s.pod.name", &pod.name);
    set("k8s.pod.uid", &pod.uid);
    for (kind, name) in pod.owner.chain.iter().filter(|(kind, _)| KINDS.contains(&kind.as_str())) {
        set(&format!("k8s.{}.name", kind.to_lowercase()), name);
    }
    let (kind, name) =
        pod.owner.chain.last().map_or(("Pod", &pod.name), |(kind, name)| (kind, name));
    set("podpmu.workload.kind", kind);
    set("service.name", name);
    set("service.namespace", &pod.namespace);
    if let Some(revision) = &pod.owner.revision {
        set("podpmu.workload.revision", revision);
    }
    for (key, value) in labels.iter().filter_map(|key| pod.labels.get_key_value(key)) {
        set(&format!("k8s.pod.label.{key}"), value);
    }
}

fn describe_run(run: &Run, set: &mut impl FnMut(&str, &str)) {
    set("k8s.container.name", &run.container);
    set("container.id", &run.id);
    set("container.runtime.name", &run.runtime);
    let image = run.image.split('@').next().unwrap_or_default();
    // A colon before the last slash belongs to the registry's port.
    let (name, tag) =
        image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""));
    // For an image that was pulled by digest, the runtime gives only its ID.
    if !["", "sha256"].contains(&name) {
        set("container.image.name", name);
        if !tag.is_empty() {
            set("service.version", tag);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_split_at_its_tag_only() {
        for (image, expected) in [
            ("reg:5000/shop/web:1.2@sha256:ab", vec!["reg:5000/shop/web", "1.2"]),
            ("reg:5000/shop/web", vec!["reg:5000/shop/web"]),
            ("sha256:ab", vec![]),
        ] {
            let mut values = Vec::new();
            describe_run(&Run { image: image.into(), ..Run::default() }, &mut |_, value| {
                values.push(value.to_owned())
            });
            assert_eq!(values[3..], expected);
        }
    }
}
