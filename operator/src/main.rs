//! Compiles each policy into a ProfilingAgentConfig, and rolls the nodes' reports up into its status.
//!
//! ```text
//! cluster::watches ─► world ─► decide ─► cluster::writer
//! ```

mod cluster;
mod control;
mod decide;
mod health;
mod world;

use std::net::IpAddr;

use anyhow::Context;
use clap::Parser;
use podpmu_crds::{Ceilings, ClusterPolicySpec, Namespaces, Policy, PolicyRef, parse_spec};
use podpmu_kubernetes::Clients;
use podpmu_telemetry::Probes;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use crate::cluster::leader::Election;
use crate::cluster::watches::Watches;
use crate::cluster::writer::Writer;
use crate::decide::Settings;
use crate::health::Health;

/// Compiles profiling policies into configs for the podpmu agents, and reports on them.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// Keep a ClusterProfilingPolicy named podpmu-default with this spec, given as JSON
    #[arg(long, value_name = "SPEC", value_parser = default_policy)]
    default_policy: Option<ClusterPolicySpec>,
    /// The ceilings for each namespace's policies, given as JSON like the chart's tenants
    #[arg(long, value_name = "CEILINGS", default_value = "{}", value_parser = |it: &str| serde_json::from_str::<Ceilings>(it))]
    tenants: Ceilings,
    /// The labels of the agents' DaemonSet and pods, which are in the operator's namespace
    #[arg(
        long,
        value_name = "SELECTOR",
        default_value = "app.kubernetes.io/name=podpmu,app.kubernetes.io/component=agent"
    )]
    agents: String,
    /// Make this ClusterRole own what the operator creates, so that it all goes with that role
    #[arg(long, value_name = "NAME")]
    owner_cluster_role: Option<String>,
    /// Write only while holding this Lease, which is in the operator's namespace
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
    /// This replica's name in the Lease, in Events and in its metrics
    #[arg(long, env = "POD_NAME", value_name = "NAME", default_value = "podpmu-operator")]
    identity: String,
    /// Answer /livez and /readyz on port 8081 of this address
    #[arg(long, value_name = "IP")]
    probe_address: Option<IpAddr>,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

fn default_policy(json: &str) -> anyhow::Result<ClusterPolicySpec> {
    let spec = parse_spec(serde_json::from_str(json)?).map_err(anyhow::Error::msg)?;
    let policy = Policy { source: PolicyRef::default(), spec };
    policy.compile(&Namespaces::new())?;
    // As it will be stored, with whole seconds. Otherwise it would differ from that for ever.
    parse_spec(serde_json::to_value(policy.spec)?).map_err(anyhow::Error::msg)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    podpmu_telemetry::log_to_stderr(
        &["podpmu_operator", "podpmu_kubernetes", "kube_lease_manager"],
        options.log_level,
    );
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let probes = Probes::serve(options.probe_address).await?;
    let Clients { watching, writing } =
        Clients::connect().await.context("found no cluster: run in a pod, or set KUBECONFIG")?;
    let health = Health::start(options.identity.clone())?;
    let writer = Writer::new(writing.clone(), options.identity.clone(), health.clone());
    let settings = Settings {
        ceilings: options.tenants,
        default_policy: options.default_policy,
        needs_owner: options.owner_cluster_role.is_some(),
    };
    let (watches, mut election) = (Watches::default(), None);
    let lead = || control::lead(&watches, &writer, &settings, &health);
    let take_part = async {
        watches.listed().await;
        let Some(lease) = &options.lease else {
            probes.set_ready();
            return lead().await;
        };
        let leads =
            &mut election.insert(Election::join(&writing, lease, &options.identity).await).leads;
        probes.set_ready();
        while leads.wait_for(|it| *it).await.is_ok() {
            tracing::info!("leading");
            tokio::select! { () = lead() => {}, _ = leads.wait_for(|it| !it) => {} }
            tracing::info!("standing by");
            health.set(None);
        }
    };
    tokio::select! {
        () = watches.run(&watching, &options.agents, options.owner_cluster_role.as_deref()) => {}
        () = take_part => anyhow::bail!("the election has ended"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if let Some(election) = election {
        election.leave().await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::default_policy;

    #[test]
    fn the_default_policy_is_checked_and_taken_as_it_will_be_stored() {
        let expiring = |time| default_policy(&format!(r#"{{"expiresAt": "{time}"}}"#)).unwrap();
        assert_eq!(expiring("2030-01-01T13:00:00.5+01:00"), expiring("2030-01-01T12:00:00Z"));
        let error = default_policy(r#"{"counters": {"sets": []}}"#).unwrap_err();
        assert!(error.to_string().starts_with("spec.counters: counts nothing"));
    }
}
