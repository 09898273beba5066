//! The agent's side of the API server: what to measure, and its own ProfilingNode.

mod pod;
mod status;
mod watch;

use anyhow::Context;
use podpmu_kubernetes::Clients;
use podpmu_telemetry::Probes;
pub use status::Report;
use tokio::sync::{mpsc, watch::Sender};

use crate::engine::Update;

pub struct Cluster {
    pub updates: mpsc::Receiver<Update>,
    pub status: Sender<Option<Report>>,
}

/// Starts the tasks. They retry for ever, and counting goes on while the API server is away.
pub async fn connect(node: &str, probes: Probes) -> anyhow::Result<Cluster> {
    let clients = Clients::connect().await.ok().context(
        "found no cluster: there is neither a service account nor a usable kubeconfig. \
         To run without one, give --policy FILE.",
    )?;
    let (updates, receiver) = mpsc::channel(256);
    let (status, wanted) = tokio::sync::watch::channel(None);
    let client = &clients.watching;
    tokio::spawn(watch::configs(client.clone(), updates.clone()));
    tokio::spawn(watch::pods(client.clone(), node.to_owned(), updates.clone()));
    tokio::spawn(watch::node(client.clone(), node.to_owned(), updates));
    tokio::spawn(status::publish(clients, node.to_owned(), wanted, probes));
    Ok(Cluster { updates: receiver, status })
}
