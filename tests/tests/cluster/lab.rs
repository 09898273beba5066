//! One test's installation, namespace and Collector.

use std::path::PathBuf;

pub use podpmu_tests::lab::{CHART, NODE_IP, get, policy, run, try_run};
use podpmu_tests::{Collector, Samples, Tls, eventually, until};
use serde_json::{Value, json};

pub const SPIN: &str = "while :; do :; done";
pub const IDLE: &str = "sleep 3600";

pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "localhost/busybox:lab", "imagePullPolicy": "Never", "command": ["sh", "-c", script]})
}

pub fn pod(name: &str, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": containers},
    })
}

pub fn needs_sys_admin() -> bool {
    podpmu_tests::paranoid() > 2
}

pub fn node_name() -> String {
    std::env::var("LAB_NAME").unwrap()
}

/// The folder in /proc of the node's agent.
pub fn agent_process() -> Option<PathBuf> {
    let mut processes = std::fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
    processes.find(|it| std::fs::read(it.join("comm")).is_ok_and(|it| it == b"podpmu-agent\n"))
}

pub struct Lab {
    pub collector: Collector,
    pub namespace: &'static str,
}

impl Lab {
    /// A namespace, and a Collector on the node's own IP.
    pub fn new(namespace: &'static str, tls: Option<&Tls>) -> Self {
        run(&format!("kubectl create namespace {namespace}"));
        eventually("the service account", || {
            get(&format!("-n {namespace} serviceaccount default")).as_object().map(drop)
        });
        Self { collector: Collector::start(NODE_IP, tls), namespace }
    }

    /// No default policy, gRPC to the node's own IP, and tenants who need not wait long for data.
    pub fn values(&self) -> Value {
        let endpoint = format!("http://$(NODE_IP):{}", self.collector.address.port());
        json!({
            "otlp": {"endpoint": endpoint, "protocol": "grpc"},
            "defaultPolicy": {"enabled": false},
            "tenants": {"minInterval": "1s", "uncore": true},
        })
    }

    pub fn installed(namespace: &'static str) -> Self {
        let lab = Self::new(namespace, None);
        lab.install(&lab.values());
        lab
    }

    pub fn install(&self, values: &Value) {
        self.install_with(&format!("helm upgrade --install podpmu {CHART}"), values);
    }

    pub fn install_with(&self, helm: &str, values: &Value) {
        try_run(&format!("{helm} -n {} --values -", self.namespace), values).unwrap();
        self.await_rollout();
    }

    pub fn await_rollout(&self) {
        self.kubectl("rollout status deployment/podpmu-operator --timeout 90s");
        self.kubectl("rollout status daemonset/podpmu-agent --timeout 90s");
    }

    pub fn stop_operator(&self) {
        self.kubectl("scale deployment podpmu-operator --replicas 0");
        self.kubectl(
            "wait --for=delete pods --selector app.kubernetes.io/component=operator --timeout 60s",
        );
    }

    pub fn try_apply(&self, object: &Value) -> Result<String, String> {
        try_run(&format!("kubectl apply -n {} -f -", self.namespace), object)
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.try_apply(object).unwrap();
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        run(&format!("kubectl -n {} {arguments}", self.namespace))
    }

    pub fn get(&self, what: &str) -> Value {
        get(&format!("-n {} {what}", self.namespace))
    }

    /// Waits until the policy's status, for its current spec, has this reason.
    pub fn await_reason(&self, policy: &str, reason: &str) -> Value {
        eventually(&format!("{policy} to be {reason}"), || {
            let policy = self.get(policy);
            let ready = &policy["status"]["conditions"][0];
            (ready["reason"] == reason
                && ready["observedGeneration"] == policy["metadata"]["generation"])
                .then(|| policy["status"].clone())
        })
    }

    pub fn samples(&self, pod: &str) -> Samples {
        self.collector.samples_with("k8s.pod.name", pod)
    }

    /// Waits for two more reports of the pod's one container, and checks that its total has gone on.
    pub fn await_counting(&self, pod: &str) {
        let clock = || self.samples(pod).event("cpu_clock");
        let before = clock().0.len();
        until("counting to go on", || clock().0.len() > before + 2);
        assert!(clock().total() > clock().0[before].value);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let namespace = self.namespace;
        if std::thread::panicking() {
            for what in [
                "get pods,podpmu -o wide",
                "logs daemonset/podpmu-agent",
                "logs --selector app.kubernetes.io/component=operator",
                "get profilingpolicies,clusterprofilingpolicies -o yaml",
            ] {
                println!(
                    "{what}:\n{}",
                    try_run(&format!("kubectl -n {namespace} {what}"), &Value::Null)
                        .unwrap_or_else(|error| error)
                );
            }
        }
        for line in [
            format!("helm uninstall podpmu -n {namespace} --wait --cascade foreground"),
            format!("kubectl delete -n {namespace} deployments,pods --all"),
            format!("kubectl delete namespace {namespace} --wait=false"),
            format!("kubectl delete nodes --selector kubernetes.io/hostname!={}", node_name()),
            "kubectl delete crd --all".into(),
        ] {
            try_run(&line, &Value::Null).ok();
        }
    }
}
