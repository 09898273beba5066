//! Elects one replica to write. The others watch too, and so can take over at once.
//!
//! The lease goes by wall clocks, so two may lead for a moment. That is safe, since each change
//! to a config or a policy names the version that it replaces.

use std::time::Duration;

use kube::Client;
use kube_lease_manager::{LeaseCreateMode, LeaseManager, LeaseManagerBuilder};
use tokio::sync::watch::Receiver;
use tokio::task::JoinHandle;

const LEASE_SECONDS: u64 = 15;
const RENEW_SECONDS_EARLY: u64 = 5;
const RETRY: Duration = Duration::from_secs(2);

pub struct Election {
    pub leads: Receiver<bool>,
    task: JoinHandle<kube_lease_manager::Result<LeaseManager>>,
}

impl Election {
    /// The chart holds the Lease, so that it goes with the release.
    pub async fn join(client: &Client, lease: &str, identity: &str) -> Self {
        loop {
            let builder = LeaseManagerBuilder::new(client.clone(), lease)
                .with_namespace(client.default_namespace())
                .with_create_mode(LeaseCreateMode::UseExistent)
                .with_identity(identity)
                .with_duration(LEASE_SECONDS)
                .with_grace(RENEW_SECONDS_EARLY);
            match builder.build().await {
                Ok(manager) => {
                    let (leads, task) = manager.watch().await;
                    return Self { leads, task };
                }
                Err(error) => {
                    tracing::warn!("cannot read the Lease {lease}, and will retry: {error}")
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Frees the Lease, unless the API server is away.
    pub async fn leave(self) {
        drop(self.leads);
        tokio::time::timeout(RETRY, self.task).await.ok();
    }
}
