//! Nodes, their agents and the policies, of the sizes that real ones have.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use podpmu_crds::{Abilities, EventStatus, Gap, NodePolicyStatus, NodeStatus};
use serde_json::{Value, json};

use podpmu_tests::Cluster;

/// That of the kubeconfig, which the operator takes for its own.
pub const NAMESPACE: &str = "default";
/// The first policies. Each of the others has a namespace of its own.
pub const CLUSTER_POLICIES: usize = 3;
const API: &str = "/apis/podpmu.io/v1alpha1";
const AT_ONCE: usize = 16;

pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    pub nodes: usize,
    pub policies: usize,
    pub per_node: usize,
    /// Each ProfilingNode's metadata, which a real agent has from its watch.
    pub known: RefCell<HashMap<usize, Value>>,
}

fn node_name(node: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", node / 250, node % 250)
}

/// Its collection, and the name of its config.
fn place_of(policy: usize) -> (String, String) {
    if policy < CLUSTER_POLICIES {
        return (format!("{API}/clusterprofilingpolicies"), format!("cluster.p{policy}"));
    }
    (
        format!("{API}/namespaces/team-{policy}/profilingpolicies"),
        format!("ns.team-{policy}.p{policy}"),
    )
}

async fn until(mut check: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !check().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(300), waiting).await.unwrap();
}

impl Fleet<'_> {
    fn policies_on(&self, node: usize) -> impl Iterator<Item = usize> {
        let tenants = self.policies - CLUSTER_POLICIES;
        let own = (0..self.per_node.min(tenants)).map(move |it| (node * 7 + it) % tenants);
        (0..CLUSTER_POLICIES).chain(own.map(|it| CLUSTER_POLICIES + it))
    }

    pub fn nodes_of(&self, policy: usize) -> Vec<usize> {
        (0..self.nodes).filter(|&node| self.policies_on(node).any(|it| it == policy)).collect()
    }

    pub async fn create(&self) {
        let post =
            async |path: &str, object: Value| self.cluster.write(Method::POST, path, &object).await;
        let set = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/podpmu-agent");
        let status = json!({"status": {"desiredNumberScheduled": self.nodes}});
        self.cluster.write(Method::PATCH, &format!("{set}/status"), &status).await;
        let template = &self.cluster.get(&set).await["spec"]["template"];
        let create_node = async |node| {
            let (name, pods) = (node_name(node), format!("/api/v1/namespaces/{NAMESPACE}/pods"));
            let mut labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": name});
            (0..20).for_each(|it| {
                labels[format!("cloud.example.com/label-{it}")] =
                    format!("value-{}", node % 7).into()
            });
            post("/api/v1/nodes", json!({"metadata": {"name": name, "labels": labels}})).await;
            let mut pod = template.clone();
            (pod["metadata"]["name"], pod["spec"]["nodeName"]) =
                (format!("agent-{node}").into(), name.into());
            post(&pods, pod).await;
            let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            self.cluster.write(Method::PATCH, &format!("{pods}/agent-{node}/status"), &ready).await;
        };
        stream::iter(0..self.nodes).for_each_concurrent(AT_ONCE, create_node).await;
        for policy in 0..self.policies {
            let mut kind = "ClusterProfilingPolicy";
            if policy >= CLUSTER_POLICIES {
                post("/api/v1/namespaces", json!({"metadata": {"name": format!("team-{policy}")}}))
                    .await;
                kind = "ProfilingPolicy";
            }
            let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}});
            let metadata = json!({"name": format!("p{policy}")});
            post(&place_of(policy).0, json!({"apiVersion": "podpmu.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})).await;
        }
    }

    async fn generation(&self, policy: usize) -> Option<i64> {
        let config =
            self.cluster.get(&format!("{API}/profilingagentconfigs/{}", place_of(policy).1)).await;
        config["metadata"]["generation"].as_i64()
    }

    /// Returns when its config has followed.
    pub async fn edit(&self, policy: usize, spec: Value) {
        let (before, path) =
            (self.generation(policy).await, format!("{}/p{policy}", place_of(policy).0));
        self.cluster.write(Method::PATCH, &path, &json!({"spec": spec})).await;
        until(async || self.generation(policy).await > before).await;
    }

    /// These nodes' agents report on the configs as they stand.
    pub async fn report(&self, nodes: &[usize]) {
        let mut generations = HashMap::new();
        until(async || {
            let configs = self.cluster.get(&format!("{API}/profilingagentconfigs")).await;
            let all = configs["items"].as_array().unwrap().iter().map(|it| &it["metadata"]);
            generations = all
                .map(|it| {
                    (it["name"].as_str().unwrap().to_owned(), it["generation"].as_i64().unwrap())
                })
                .collect();
            generations.len() == self.policies
        })
        .await;
        let report = async |&node: &usize| {
            let path = format!("{API}/profilingnodes/{}", node_name(node));
            let mut metadata = self.known.borrow_mut().remove(&node).unwrap_or_default();
            until(async || {
                if metadata.is_null() {
                    metadata = self.cluster.get(&path).await["metadata"].take();
                }
                !metadata.is_null()
            })
            .await;
            let status = self.status(node, &generations);
            let object = json!({"apiVersion": "podpmu.io/v1alpha1", "kind": "ProfilingNode", "metadata": metadata, "spec": {}, "status": status});
            let answer = self.cluster.write(Method::PUT, &format!("{path}/status"), &object).await;
            self.known
                .borrow_mut()
                .insert(node, serde_json::from_str::<Value>(&answer).unwrap()["metadata"].take());
        };
        stream::iter(nodes).for_each_concurrent(AT_ONCE, report).await;
    }

    /// That of a VM with no PMU, so that each policy has a gap.
    fn status(&self, node: usize, generations: &HashMap<String, i64>) -> NodeStatus {
        let remedy =
            "Use bare metal, or a VM type with a virtual PMU: `podpmu-agent doctor` lists them.";
        let gap = Gap::new("NoHardwarePmu", "this machine has no hardware PMU", remedy);
        let entry = |policy| {
            let config = place_of(policy).1;
            NodePolicyStatus {
                observed_generation: generations[&config],
                config,
                matched_containers: 3,
                measured_containers: 3,
                series: 15,
                gaps: vec![gap.clone().about("cycles (set ipc), instructions (set ipc)")],
            }
        };
        let events =
            ["cpu-clock", "context-switches", "cpu-migrations", "minor-faults", "major-faults"];
        NodeStatus {
            agent_pod: "podpmu/podpmu-agent-abcde".into(),
            agent_version: "0.1.0".into(),
            kernel: "6.12.0".into(),
            cpu_model: "Intel(R) Xeon(R) Platinum 8488C".into(),
            cgroup_version: "v2".into(),
            backend: "bpf".into(),
            abilities: Abilities { sets: vec!["os".into(), "kernel".into()], ..Default::default() },
            measured_containers: 40,
            events: events
                .map(|it| EventStatus {
                    name: it.into(),
                    backend: "bpf".into(),
                    ..Default::default()
                })
                .into(),
            policies: self.policies_on(node).map(entry).collect(),
            gaps: Vec::new(),
            gap_reasons: gap.reason.clone(),
        }
    }

    /// Returns when the status has the right sums, for the policy as it stands.
    pub async fn await_status(&self, policy: usize) {
        let (nodes, path) =
            (self.nodes_of(policy).len(), format!("{}/p{policy}", place_of(policy).0));
        until(async || {
            let policy = self.cluster.get(&path).await;
            let status = &policy["status"];
            status["observedGeneration"] == policy["metadata"]["generation"]
                && status["conditions"][0]["status"] == "True"
                && [&status["nodes"], &status["measuredContainers"], &status["series"]]
                    == [nodes, 3 * nodes, 15 * nodes]
        })
        .await;
    }
}
