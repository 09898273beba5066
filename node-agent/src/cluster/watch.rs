//! Turns watch events into the engine's updates.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource, ResourceExt};
use podpmu_crds::{PEAK_BANDWIDTH_ANNOTATION, ProfilingAgentConfig, is_paused};
use podpmu_kubernetes::events;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::pod::ApiPod;
use crate::discovery::Pod;
use crate::engine::{NodeState, Update};
use crate::plan::Rule;
use crate::sources::uncore::gigabytes;

/// Its spec is parsed apart, so that a malformed one cannot stall the watch.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ProfilingAgentConfig)]
struct ApiConfig {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
}

pub async fn configs(client: Client, updates: mpsc::Sender<Update>) {
    let mut events = pin!(events::<ApiConfig>(Api::all(client), Config::default()));
    let (mut rules, mut listing) = (BTreeMap::new(), true);
    while let Some(event) = events.next().await {
        match event {
            Event::Init => (rules, listing) = (BTreeMap::new(), true),
            Event::InitDone => listing = false,
            Event::InitApply(config) | Event::Apply(config) => {
                drop(rules.insert(config.name_any(), rule(config)))
            }
            Event::Delete(config) => drop(rules.remove(&config.name_any())),
        }
        // Half a list would look like deleted policies, and reset their totals.
        if !listing {
            updates.send(Update::Rules(rules.values().flatten().cloned().collect())).await.ok();
        }
    }
}

fn rule(ApiConfig { metadata, spec }: ApiConfig) -> Option<Arc<Rule>> {
    let name = metadata.name.unwrap_or_default();
    let rule = Rule::parse(name.clone(), metadata.generation.unwrap_or_default(), &spec);
    rule.inspect_err(|error| tracing::warn!("ignoring ProfilingAgentConfig {name}: {error}"))
        .ok()
        .map(Arc::new)
}

pub async fn pods(client: Client, node: String, updates: mpsc::Sender<Update>) {
    // Small pages keep a full node's list from setting the agent's peak memory.
    let config = Config::default().fields(&format!("spec.nodeName={node}")).page_size(50);
    let mut events = pin!(events::<ApiPod>(Api::all(client), config));
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        let update = match event {
            Event::Init => {
                listed.clear();
                continue;
            }
            Event::InitApply(pod) => {
                listed.push(pod.into());
                continue;
            }
            Event::InitDone => Update::AllPods(std::mem::take(&mut listed)),
            Event::Apply(pod) => Update::Pod(Box::new(pod.into())),
            Event::Delete(pod) => Update::Pod(Box::new(Pod { deleted: true, ..pod.into() })),
        };
        updates.send(update).await.ok();
    }
}

pub async fn node(client: Client, name: String, updates: mpsc::Sender<Update>) {
    let config = Config::default().fields(&format!("metadata.name={name}"));
    let mut events = pin!(events::<PartialObjectMeta<Node>>(Api::all(client), config));
    let (mut known, mut last_peak) = (None, None);
    while let Some(event) = events.next().await {
        match event {
            Event::InitApply(node) | Event::Apply(node) => {
                let peak =
                    node.annotations().get(PEAK_BANDWIDTH_ANNOTATION).map(|it| gigabytes(it));
                let state = NodeState {
                    labels: node.labels().clone(),
                    paused: is_paused(&node.metadata),
                    peak_bandwidth: peak.clone().and_then(Result::ok),
                };
                if let Some(Err(why)) = &peak
                    && last_peak != peak
                {
                    tracing::warn!(
                        "ignoring the node's annotation {PEAK_BANDWIDTH_ANNOTATION}: {why}"
                    );
                }
                last_peak = peak;
                if known.replace(state.clone()).as_ref() != Some(&state) {
                    updates.send(Update::Node(state)).await.ok();
                }
            }
            Event::InitDone if known.is_none() => {
                tracing::warn!(
                    "the cluster has no Node {name:?}, so nothing is measured. Set --node-name."
                );
            }
            _ => {}
        }
    }
}
