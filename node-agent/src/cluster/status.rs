//! Keeps the status of this node's ProfilingNode, which the operator creates.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::api::PostParams;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Resource};
use podpmu_crds::{Gap, NodeSpec, NodeStatus, ProfilingNode};
use podpmu_kubernetes::{Clients, events};
use podpmu_telemetry::Probes;
use tokio::sync::watch::Receiver;
use tokio::time::Instant;

/// The least time between two writes, when someone waits for the news, and when pods come and go.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FOR_CHURN: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
pub struct Report {
    status: NodeStatus,
    /// Changes with the policies and the node, and not with its pods.
    revision: u64,
}

impl Report {
    pub fn new(mut status: NodeStatus, revision: u64) -> Self {
        status.policies.iter_mut().for_each(|it| Gap::bound(&mut it.gaps));
        Gap::bound(&mut status.gaps);
        Self { status, revision }
    }

    /// How long after the `last` report that was stored this one should follow.
    fn pause_after(&self, last: Option<&Self>) -> Duration {
        let is_churn = last
            .is_some_and(|it| it.revision == self.revision && it.status.gaps == self.status.gaps);
        if is_churn { PAUSE_FOR_CHURN } else { PAUSE }
    }
}

/// It compares with what is stored, so a restart writes nothing, and an edit is undone.
pub async fn publish(
    clients: Clients,
    node: String,
    mut wanted: Receiver<Option<Report>>,
    probes: Probes,
) {
    let config = Config::default().fields(&format!("metadata.name={node}"));
    let mut events =
        pin!(events::<DeserializeGuard<ProfilingNode>>(Api::all(clients.watching), config));
    let api = Api::<ProfilingNode>::all(clients.writing);
    let mut stored: Option<DeserializeGuard<ProfilingNode>> = None;
    let (mut last, mut written_at) = (None, None);
    loop {
        let report = wanted.borrow_and_update().clone();
        let mut due = None;
        if let Some((report, object)) = report.as_ref().zip(stored.as_ref()) {
            let status = object.0.as_ref().ok().and_then(|it| it.status.as_ref());
            if status == Some(&report.status) {
                last = Some(report.clone());
                probes.set_ready();
            } else {
                let pause = report.pause_after(last.as_ref().filter(|_| status.is_some()));
                due = Some(written_at.map_or_else(Instant::now, |it: Instant| it + pause));
            }
        }
        tokio::select! {
            changed = wanted.changed() => if changed.is_err() { return },
            Some(event) = events.next() => match event {
                Event::InitApply(object) | Event::Apply(object) => stored = Some(object),
                Event::Init | Event::Delete(_) => stored = None,
                Event::InitDone => {}
            },
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                // After a conflict, the watch tells what is stored.
                let Some((report, object)) = report.zip(stored.take()) else { continue };
                let new = ProfilingNode {
                    metadata: object.meta().clone(),
                    spec: NodeSpec {},
                    status: Some(report.status.clone()),
                };
                match api.replace_status(&node, &PostParams::default(), &new).await {
                    // The API server may have pruned fields that its CRD lacks, so this is not
                    // compared with the answer: that would be a write every second.
                    Ok(answer) => stored = Some(DeserializeGuard(Ok(ProfilingNode { metadata: answer.metadata, ..new }))),
                    Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {}
                    Err(error) => {
                        tracing::warn!("cannot write ProfilingNode {node}, and will retry: {error}");
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                        stored = Some(object);
                    }
                }
                written_at = Some(Instant::now());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_pods_waits() {
        let first = Report::new(NodeStatus::default(), 1);
        let churn = NodeStatus { measured_containers: 9, ..NodeStatus::default() };
        let outage = NodeStatus { gaps: vec![Gap::new("ExportFailing", "", "")], ..churn.clone() };
        let pauses = [(churn.clone(), 1), (churn, 2), (outage, 1)]
            .map(|(status, revision)| Report::new(status, revision).pause_after(Some(&first)));
        assert_eq!(pauses, [PAUSE_FOR_CHURN, PAUSE, PAUSE]);
    }
}
