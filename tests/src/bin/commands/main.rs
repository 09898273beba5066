//! Times each command of `kubectl podpmu` through a real API server, against a real agent that has
//! all the pods on its node. It runs inside `tests/lab/cluster.sh run`, after `up api-only`.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

mod kubelet;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::Parser;
use comfy_table::{Table, presets};
use http::Method;
use podpmu_tests::{Answer, Cgroups, Cluster, Collector, Process, agent_command, program, until};
use serde_json::json;
use tokio::net::TcpListener;

const NODE_IP: &str = "10.244.0.1";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// With the seconds for which each measures.
const COMMANDS: [(&str, f64); 7] = [
    ("top", 1.0),
    ("top --by container -o json", 1.0),
    ("top -l app=p0", 1.0),
    ("top p0 --threads", 1.0),
    ("why p0 --duration 1s", 1.0),
    ("profile p0 --duration 1s --file p0.html", 1.0),
    ("doctor", 0.0),
];

#[derive(Parser)]
struct Options {
    #[arg(long)]
    plugin: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "10,1000")]
    pods: Vec<usize>,
    #[arg(long, default_value = "5")]
    rounds: usize,
}

fn main() {
    let (options, lab) = (Options::parse(), PathBuf::from(std::env::var("LAB_DIR").unwrap()));
    assert!(std::env::var("LAB_NAME").is_ok(), "this is not the test cluster");
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind((NODE_IP, 0))).unwrap();
    let cluster = runtime.block_on(set_up(listener.local_addr().unwrap().port()));
    runtime.spawn(async move { kubelet::serve(listener, &lab.join("state/pki")).await });

    let (cgroups, collector, folder) =
        (Cgroups::create(), Collector::start([127, 0, 0, 1], None), tempfile::tempdir().unwrap());
    collector.answer(Answer::Discard);
    let mut agent = agent_command();
    agent
        .args(["run", "--node-name=node", "--serve-kubectl=kube-system/agent", "--cgroup-root"])
        .arg(&cgroups.root);
    agent
        .env("KUBECONFIG", std::env::var("KUBECONFIG").unwrap())
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.address));
    let (agent, mut processes) = (Process::spawn(&mut agent), Vec::new());
    let plugin = |line: &str| {
        let mut command = Command::new(&options.plugin);
        command.args(line.split(' ')).current_dir(&folder).stderr(Stdio::null()).output().unwrap()
    };

    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Command",
        "Pods",
        "Beyond the time that it measures, ms",
        "The agent's CPU, ms",
    ]);
    for &pods in &options.pods {
        for n in processes.len()..pods {
            processes.push(runtime.block_on(add_pod(&cluster, &cgroups, n)));
        }
        until("all pods to show", || {
            plugin("top --no-headers").stdout.iter().filter(|&&it| it == b'\n').count() == pods
        });
        for (line, measuring) in COMMANDS {
            let time = |_| {
                let (start, cpu) = (Instant::now(), agent.cpu_seconds());
                assert!(plugin(line).status.success(), "{line}");
                let wall = start.elapsed().as_secs_f64() - measuring;
                // The agent clears up after the command has gone.
                std::thread::sleep(std::time::Duration::from_millis(500));
                [wall, agent.cpu_seconds() - cpu]
            };
            let mut rounds = Vec::from_iter((0..options.rounds).map(time));
            let [wall, cpu] = [0, 1].map(|at| {
                rounds.sort_by(|a, b| a[at].total_cmp(&b[at]));
                format!("{:.0}", rounds[rounds.len() / 2][at] * 1e3)
            });
            table.add_row([line.into(), pods.to_string(), wall, cpu]);
        }
    }
    println!("{table}");
}

/// A node with the default policy, as the chart and the operator would leave it.
async fn set_up(kubelet_port: u16) -> Cluster {
    let crds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crds/podpmu.io.yaml");
    for verb in [&["create"][..], &["wait", "--for=condition=Established"]] {
        assert!(
            Command::new("kubectl")
                .args(verb)
                .arg("-f")
                .arg(&crds)
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let (cluster, ours) = (Cluster::connect().await, "podpmu.io/v1alpha1");
    let status = json!({"addresses": [{"type": "InternalIP", "address": NODE_IP}], "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}}});
    let policy =
        json!({"policy": {"name": "default"}, "intervalMillis": 30_000, "sets": ["os", "ipc"]});
    let account = json!({"metadata": {"name": "default"}});
    for (path, object) in [
        ("/api/v1/nodes", json!({"metadata": {"name": "node"}, "status": status})),
        ("/api/v1/namespaces/default/serviceaccounts", account.clone()),
        ("/api/v1/namespaces/kube-system/serviceaccounts", account),
        ("/api/v1/namespaces/kube-system/pods", pod("agent")),
        (
            "/apis/podpmu.io/v1alpha1/profilingnodes",
            json!({"apiVersion": ours, "kind": "ProfilingNode", "metadata": {"name": "node"}, "spec": {}}),
        ),
        (
            "/apis/podpmu.io/v1alpha1/profilingagentconfigs",
            json!({"apiVersion": ours, "kind": "ProfilingAgentConfig", "metadata": {"name": "default"}, "spec": policy}),
        ),
    ] {
        cluster.write(Method::POST, path, &object).await;
    }
    cluster
}

fn pod(name: &str) -> serde_json::Value {
    json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": {"nodeName": "node", "containers": [{"name": "main", "image": "none"}]}})
}

/// The first is busy, and the others wake twice a second.
async fn add_pod(cluster: &Cluster, cgroups: &Cgroups, n: usize) -> Process {
    let created: serde_json::Value =
        serde_json::from_str(&cluster.write(Method::POST, PODS, &pod(&format!("p{n}"))).await)
            .unwrap();
    let (path, id) = Cgroups::container(n);
    let path = path.replace(&Cgroups::pod_uid(n), created["metadata"]["uid"].as_str().unwrap());
    let process = Process::spawn(&mut match n {
        0 => cgroups.exec(&path, &program("split-c"), &["999999"]),
        _ => cgroups.workload(&path, &["tick"]),
    });
    let container = json!({"name": "main", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "containerID": format!("containerd://{id}"), "state": {"running": {}}});
    let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
    cluster.write(Method::PATCH, &format!("{PODS}/p{n}/status"), &status).await;
    process
}
