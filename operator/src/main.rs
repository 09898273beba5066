//! Compiles each policy into a ProfilingAgentConfig, and rolls the nodes' reports up into its status.
//!
//! Each pass compares all that should exist with the watched caches, and writes the difference.

mod caches;
mod configs;
mod default_policy;
mod policies;
mod rollup;
mod writer;

use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use kube::Client;
use podpmu_crds::ClusterPolicySpec;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::Receiver;
use tracing::Level;

use crate::caches::Caches;
use crate::writer::Writer;

/// The least time between two passes over the statuses, which turns a burst of reports into one write.
const STATUS_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// Compiles profiling policies into configs for the podpmu agents.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// Keep a ClusterProfilingPolicy named podpmu-default with this spec, given as JSON
    #[arg(long, value_name = "SPEC", value_parser = default_policy::parse)]
    default_policy: Option<ClusterPolicySpec>,
    /// Make this ClusterRole own what the operator creates, so that it all goes with that role
    #[arg(long, value_name = "NAME")]
    owner_cluster_role: Option<String>,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_max_level(options.log_level).with_writer(std::io::stderr).init();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client =
        Client::try_default().await.context("found no cluster: run in a pod, or set KUBECONFIG")?;
    tokio::select! {
        result = control(client, options) => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

async fn control(client: Client, options: Options) -> anyhow::Result<()> {
    let caches = Caches::start(&client, options.owner_cluster_role.as_deref()).await?;
    tracing::info!("watching policies");
    let write_configs = async |writer: &Writer| {
        // Without its owner, the garbage collector would remove whatever is created.
        let Some(owners) = caches.owners() else { return };
        default_policy::reconcile(&caches, writer, options.default_policy.as_ref(), &owners).await;
        configs::reconcile(&caches, writer, &owners).await;
    };
    let write_statuses = async |writer: &Writer| rollup::reconcile(&caches, writer).await;
    tokio::join!(
        repeat(&client, caches.specs_changed.subscribe(), Duration::ZERO, write_configs),
        repeat(&client, caches.anything_changed.subscribe(), STATUS_PAUSE, write_statuses),
    );
    Ok(())
}

/// Runs a pass now, after each change, and again after one whose writes failed.
async fn repeat(
    client: &Client,
    mut changes: Receiver<()>,
    pause: Duration,
    pass: impl AsyncFn(&Writer),
) {
    loop {
        changes.mark_unchanged();
        let writer = Writer::new(client.clone());
        pass(&writer).await;
        tokio::time::sleep(pause).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = tokio::time::sleep(PAUSE_AFTER_ERROR), if writer.failed() => {}
        }
    }
}
