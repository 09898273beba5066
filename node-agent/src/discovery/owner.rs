//! The workload that owns a pod, worked out from the pod alone: asking the API server would take a
//! cluster-wide watch on every node.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    /// Kinds and names, from the pod's controller up to the workload.
    pub chain: Vec<(String, String)>,
    pub revision: Option<String>,
}

impl Owner {
    pub fn of(pod: &ObjectMeta) -> Self {
        let mut references = pod.owner_references.iter().flatten();
        // A static pod's controller is its Node.
        let Some(controller) =
            references.find(|it| it.controller == Some(true) && it.kind != "Node")
        else {
            return Self::default();
        };
        let label = |key: &str| pod.labels.as_ref()?.get(key).map(String::as_str);
        let (deployment, rollout) =
            (label("pod-template-hash"), label("rollouts-pod-template-hash"));
        let above = controller.name.rsplit_once('-').and_then(|(name, suffix)| {
            let kind = match controller.kind.as_str() {
                "ReplicaSet" if deployment == Some(suffix) => "Deployment",
                "ReplicaSet" if rollout == Some(suffix) => "Rollout",
                "Job" if is_scheduled_minute(suffix, pod) => "CronJob",
                _ => return None,
            };
            Some((kind.to_owned(), name.to_owned()))
        });
        Self {
            chain: [(controller.kind.clone(), controller.name.clone())]
                .into_iter()
                .chain(above)
                .collect(),
            revision: deployment
                .or(rollout)
                .or(label("controller-revision-hash"))
                .map(str::to_owned),
        }
    }
}

/// A CronJob ends each Job's name with its scheduled time, in minutes since 1970. A date or a
/// serial number there is nowhere near the pod's creation.
fn is_scheduled_minute(suffix: &str, pod: &ObjectMeta) -> bool {
    const MONTH: i64 = 31 * 24 * 60;
    let created = pod.creation_timestamp.as_ref().map(|time| time.0.as_second() / 60);
    let minute = suffix.parse::<i64>().ok();
    minute
        .zip(created)
        .is_some_and(|(minute, created)| (created - MONTH..=created + 5).contains(&minute))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(kind: &str, name: &str) -> Option<(String, String)> {
        let pod = serde_json::json!({
            "creationTimestamp": "2027-01-02T00:00:03Z",
            "labels": {"pod-template-hash": "5d4f"},
            "ownerReferences": [{"apiVersion": "v1", "uid": "1", "controller": true, "kind": kind, "name": name}],
        });
        Owner::of(&serde_json::from_value(pod).unwrap()).chain.pop()
    }

    #[test]
    fn generated_names_lead_to_the_workload_and_lookalikes_do_not() {
        for (kind, name, expected) in [
            ("ReplicaSet", "web-shop-5d4f", ("Deployment", "web-shop")),
            ("ReplicaSet", "web-shop", ("ReplicaSet", "web-shop")),
            ("Job", "backup-29980800", ("CronJob", "backup")),
            ("Job", "backup-20270102", ("Job", "backup-20270102")),
            ("StatefulSet", "db-5d4f", ("StatefulSet", "db-5d4f")),
        ] {
            assert_eq!(workload(kind, name), Some((expected.0.into(), expected.1.into())));
        }
        assert_eq!(workload("Node", "worker-1"), None);
    }
}
