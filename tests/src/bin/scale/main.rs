//! Measures the operator on a real API server, beside simulated nodes and agents. It runs inside
//! `tests/lab/cluster.sh run`, after `up api-only`.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

mod fleet;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use podpmu_tests::Process;
use serde_json::json;

use crate::fleet::{CLUSTER_POLICIES, Fleet, NAMESPACE};
use podpmu_tests::Cluster;

const REST: Duration = Duration::from_secs(30);

#[derive(Parser)]
struct Options {
    #[arg(long)]
    operator: PathBuf,
    #[arg(long)]
    chart: PathBuf,
    #[arg(long, default_value = "5000")]
    nodes: usize,
    #[arg(long, default_value = "200")]
    policies: usize,
    /// How many namespaces' policies select a pod on each node
    #[arg(long, default_value = "10")]
    per_node: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    assert!(std::env::var("LAB_NAME").is_ok(), "this is not the test cluster");
    let mut helm = Command::new("helm");
    helm.args(["install", "podpmu", "-n", NAMESPACE]).arg(&options.chart);
    assert!(
        helm.arg("--set=otlp.endpoint=http://127.0.0.1:4317").output().unwrap().status.success()
    );

    let cluster = Cluster::connect().await;
    let fleet = Fleet {
        cluster: &cluster,
        nodes: options.nodes,
        policies: options.policies,
        per_node: options.per_node,
        known: Default::default(),
    };
    eprintln!("{} nodes: creating them, their agents' pods and the policies", fleet.nodes);
    fleet.create().await;
    let mut operator = start_operator(&options);
    eprintln!("{} nodes: the agents' first reports", fleet.nodes);
    fleet.report(&Vec::from_iter(0..fleet.nodes)).await;
    for policy in 0..fleet.policies {
        fleet.await_status(policy).await;
    }
    println!(
        "\n{} nodes and {} policies, {} on each node.\n",
        fleet.nodes,
        fleet.policies,
        CLUSTER_POLICIES + fleet.per_node
    );

    for (what, policy) in [("a namespace's policy", CLUSTER_POLICIES), ("a cluster policy", 0)] {
        let (before, start) = (cluster.writes().await, Instant::now());
        fleet.edit(policy, json!({"interval": "20s"})).await;
        let compiled = start.elapsed();
        let nodes = fleet.nodes_of(policy);
        fleet.report(&nodes).await;
        let reported = start.elapsed();
        fleet.await_status(policy).await;
        println!(
            "- Editing {what} on {} nodes: its config after {compiled:.2?}, the last report after \
             {reported:.1?}, its status settled after {:.1?}. Writes: {}.",
            nodes.len(),
            start.elapsed(),
            cluster.writes().await.since(&before),
        );
    }

    let (before, cpu) = (cluster.writes().await, operator.cpu_seconds());
    tokio::time::sleep(REST).await;
    println!(
        "- At rest for {REST:?}: {:.2}% of a CPU. Writes: {}.",
        (operator.cpu_seconds() - cpu) * 100.0 / REST.as_secs_f64(),
        cluster.writes().await.since(&before),
    );
    let peak = operator.peak_resident_bytes().unwrap();

    // A new process lists everything, as one does after the API server has been away.
    operator.signal(rustix::process::Signal::TERM);
    operator.wait();
    let (before, start) = (cluster.writes().await, Instant::now());
    operator = start_operator(&options);
    fleet.edit(CLUSTER_POLICIES, json!({"interval": "10s"})).await;
    let restart = start.elapsed();
    fleet.report(&fleet.nodes_of(CLUSTER_POLICIES)).await;
    fleet.await_status(CLUSTER_POLICIES).await;
    println!(
        "- Restarting with an edit waiting: its config after {restart:.1?}. Writes: {}.",
        cluster.writes().await.since(&before)
    );
    let peak = peak.max(operator.peak_resident_bytes().unwrap());
    println!("- The operator's peak memory: {:.1} MiB.", peak as f64 / f64::from(1 << 20));
}

fn start_operator(options: &Options) -> Process {
    let mut command = Command::new(&options.operator);
    command.args([
        "--lease=podpmu-operator",
        "--owner-cluster-role=podpmu-operator",
        "--log-level=warn",
    ]);
    // With --per-node raised, a namespace has more series than the default allows.
    Process::spawn(command.arg(r#"--tenants={"maxSeries": 1000000}"#))
}
