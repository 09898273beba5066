//! Writes this node's ProfilingNode.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use podpmu_crds::{NodeStatus, ProfilingNode};
use serde_json::json;
use tokio::sync::watch::Receiver;

/// The least time between two writes, which turns a burst of pod changes into one.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

pub async fn publish(
    client: Client,
    node: String,
    mut status: Receiver<NodeStatus>,
    mut node_uid: Receiver<Option<String>>,
) {
    let api = Api::all(client);
    let mut created_for = None;
    while tokio::select! { it = status.changed() => it.is_ok(), it = node_uid.changed() => it.is_ok() }
    {
        let (wanted, owner) =
            (status.borrow_and_update().clone(), node_uid.borrow_and_update().clone());
        let Some(owner) = owner.filter(|_| wanted != NodeStatus::default()) else { continue };
        let exists = created_for.take().is_some_and(|uid| uid == owner);
        let pause = match write(&api, &node, (!exists).then_some(&owner), &wanted).await {
            Ok(()) => {
                created_for = Some(owner);
                PAUSE
            }
            Err(error) => {
                tracing::warn!("cannot write ProfilingNode {node}, and will retry: {error}");
                status.mark_changed();
                PAUSE_AFTER_ERROR
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// With an `owner`, it first creates the object, which then goes when its Node does.
async fn write(
    api: &Api<ProfilingNode>,
    node: &str,
    owner: Option<&str>,
    status: &NodeStatus,
) -> kube::Result<()> {
    let params = PatchParams::apply("podpmu-agent").force();
    let object = |field: &str, value| {
        let (version, kind) = (ProfilingNode::api_version(&()), ProfilingNode::kind(&()));
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": node}, field: value})
    };
    if let Some(uid) = owner {
        let mut object = object("spec", json!({}));
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]);
        api.patch(node, &params, &Patch::Apply(object)).await?;
    }
    api.patch_status(node, &params, &Patch::Apply(object("status", json!(status)))).await.map(drop)
}
