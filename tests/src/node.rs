//! A node for a real agent: objects in a real API server, and cgroups as a kubelet would make them.
//! It is for programs that run inside `tests/lab/cluster.sh run`, after `up api-only`.

use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::lab::{NODE_IP, install_crds};
use crate::{Cgroups, Cluster, Collector, agent_command};

const PODS: &str = "/api/v1/namespaces/default/pods";
const CONFIGS: &str = "/apis/podpmu.io/v1alpha1/profilingagentconfigs";

pub struct SimulatedNode {
    pub cgroups: Cgroups,
    pub runtime: Runtime,
    cluster: Cluster,
}

/// As of a Deployment, so that it has all the attributes.
fn pod(name: &str) -> Value {
    let hash = "7d9c6b5f48";
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("checkout-{name}-{hash}"), "uid": "1", "controller": true});
    let labels = json!({"app": name, "pod-template-hash": hash, "app.kubernetes.io/part-of": "shop", "team": "payments"});
    json!({
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": "node", "terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "image": "none"}]},
    })
}

impl SimulatedNode {
    /// With the default policy, as the chart and the operator would leave it.
    pub fn create() -> Self {
        install_crds();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let node = Self {
            cgroups: Cgroups::create(),
            cluster: runtime.block_on(Cluster::connect()),
            runtime,
        };
        let (account, ours) = (json!({"metadata": {"name": "default"}}), "podpmu.io/v1alpha1");
        let policy =
            json!({"policy": {"name": "default"}, "intervalMillis": 30_000, "sets": ["os", "ipc"]});
        for (path, object) in [
            ("/api/v1/nodes", json!({"metadata": {"name": "node"}})),
            ("/api/v1/namespaces/default/serviceaccounts", account.clone()),
            ("/api/v1/namespaces/kube-system/serviceaccounts", account),
            ("/api/v1/namespaces/kube-system/pods", pod("agent")),
            (
                "/apis/podpmu.io/v1alpha1/profilingnodes",
                json!({"apiVersion": ours, "kind": "ProfilingNode", "metadata": {"name": "node"}, "spec": {}}),
            ),
            (
                CONFIGS,
                json!({"apiVersion": ours, "kind": "ProfilingAgentConfig", "metadata": {"name": "default"}, "spec": policy}),
            ),
        ] {
            node.write(Method::POST, path, &object);
        }
        node
    }

    fn write(&self, method: Method, path: &str, body: &Value) -> Value {
        serde_json::from_str(&self.runtime.block_on(self.cluster.write(method, path, body)))
            .unwrap()
    }

    pub fn set_kubelet_port(&self, port: u16) {
        let status = json!({"addresses": [{"type": "InternalIP", "address": NODE_IP}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
        self.write(Method::PATCH, "/api/v1/nodes/node/status", &json!({"status": status}));
    }

    /// Changes these fields of the config.
    pub fn edit_policy(&self, fields: Value) {
        self.write(Method::PATCH, &format!("{CONFIGS}/default"), &json!({"spec": fields}));
    }

    /// The pod `p<n>`. Gives the path of its one container.
    pub fn add_pod(&self, n: usize, is_excluded: bool) -> String {
        let mut pod = pod(&format!("p{n}"));
        pod["metadata"]["annotations"] =
            json!({podpmu_crds::EXCLUDE_ANNOTATION: is_excluded.to_string()});
        let (created, (path, id)) = (self.write(Method::POST, PODS, &pod), Cgroups::container(n));
        let path = path.replace(&Cgroups::pod_uid(n), created["metadata"]["uid"].as_str().unwrap());
        let path = if is_excluded { path.replace("burstable", "besteffort") } else { path };
        self.cgroups.make(&path);
        let container = json!({
            "name": "main", "image": "registry.example.com/shop/checkout:2.14.1", "imageID": "", "ready": true,
            "restartCount": 0, "containerID": format!("containerd://{id}"), "state": {"running": {}},
        });
        let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        self.write(Method::PATCH, &format!("{PODS}/p{n}/status"), &status);
        path
    }

    pub fn remove_pod(&self, n: usize, path: &str) {
        self.cgroups.remove(path.rsplit_once('/').unwrap().0);
        self.write(Method::DELETE, &format!("{PODS}/p{n}"), &json!({}));
    }

    /// The agent's command. It runs in the cgroup `tool` of `own`, where the scheduler counts its time.
    pub fn agent(&self, own: &Cgroups, collector: &Collector) -> Command {
        let mut command = own.agent(&self.cgroups, collector);
        command.args(["--node-name=node", "--pod-labels=app,team"]);
        command.env("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=production-eu-1");
        command
    }
}

impl Cgroups {
    /// `podpmu-agent run` in the cgroup `tool`, on other cgroups, exporting over gRPC.
    pub fn agent(&self, measured: &Self, collector: &Collector) -> Command {
        let mut command =
            self.exec("tool", agent_command().get_program().as_ref(), &["run", "--cgroup-root"]);
        command.arg(&measured.root).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint());
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        command
    }
}
