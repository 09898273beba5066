//! The cluster that the dashboards are to show: its nodes, pods and policies.

use std::path::PathBuf;

use podpmu_tests::Cgroups;
use serde_json::{Value, json};

use crate::facts::{Labels, MODEL, REVISION};
use podpmu_tests::lab::policy;

pub struct Node {
    pub name: &'static str,
    /// Empty for the machine that runs the test, whose scheduler is real.
    pub model: &'static str,
    /// Each hardware event has a counter once in so many.
    pub turns: u64,
    /// In GB/s. A step passes within a second or a few, so the first node is above it,
    /// and the second below.
    pub peak: &'static str,
}

/// As a regular expression, the first name would match the second too.
pub const NODES: [Node; 3] = [
    Node { name: "rack.1", model: "Model X", turns: 2, peak: "10" },
    Node { name: "rack-1", model: "Model Y", turns: 16, peak: "9999" },
    Node { name: "vm", model: "", turns: 1, peak: "10" },
];
/// Its agent crashes.
pub const BROKEN_NODE: &str = "broken";

pub struct Pod {
    pub node: &'static str,
    pub namespace: &'static str,
    pub workload: &'static str,
    pub revision: &'static str,
    /// A name that is there twice has been restarted.
    pub containers: &'static [&'static str],
}

const fn pod(
    node: &'static str,
    namespace: &'static str,
    workload: &'static str,
    revision: &'static str,
    containers: &'static [&'static str],
) -> Pod {
    Pod { node, namespace, workload, revision, containers }
}

pub const PODS: &[Pod] = &[
    pod("rack.1", "shop", "web.v2", "old", &["server", "proxy", "logs"]),
    pod("rack.1", "shop", "web.v2", "new", &["server", "server"]),
    pod("rack.1", "shop", "web-v2", "old", &["server"]),
    pod("rack.1", "shop", "idle", "old", &["server"]),
    pod("rack.1", "batch", "report", "one", &["server"]),
    pod("rack.1", "default", "podpmu-agent", "one", &["agent"]),
    pod("rack.1", "default", "podpmu-operator", "one", &["operator"]),
    pod("rack-1", "shop", "web.v2", "old", &["server"]),
    pod("rack-1", "shop", "web.v2", "new", &["server", "proxy"]),
    pod("rack-1", "shop", "web.v2", "new", &["server"]),
    pod("rack-1", "staging", "web.v2", "next", &["server"]),
    pod("rack-1", "staging", "a\"}", "one", &["proxy"]),
    pod("rack-1", "staging", "log-agent", "one", &["agent"]),
    pod("rack-1", "default", "podpmu-agent", "one", &["agent"]),
    pod("vm", "shop", "web.v2", "old", &["server", "proxy"]),
    pod("vm", "shop", "web.v2", LIMITED, &["server"]),
    pod("vm", "batch", "report", "one", &["server"]),
    pod("vm", "default", "podpmu-agent", "one", &[]),
    pod(BROKEN_NODE, "default", "podpmu-agent", "one", &[]),
];
/// The revision that has a CPU limit.
pub const LIMITED: &str = "limited";

/// On a modelled machine, these get every kind of data.
const MAIN_CONTAINERS: [&str; 3] = ["server", "agent", "operator"];
/// The others have one side of a ratio only.
const SIDECARS: [(&str, &[&str]); 2] = [("proxy", &["os", "ipc"]), ("logs", &["cache"])];

pub fn policies() -> Vec<Value> {
    let on = |pool: &str, name: &str, containers: &[&str], mut spec: Value| {
        spec["nodeSelector"] = json!({"matchLabels": {"pool": pool}});
        (spec["containers"], spec["interval"]) = (containers.into(), "1s".into());
        policy("ClusterProfilingPolicy", &format!("{pool}-{name}"), spec)
    };
    let counting = |sets: &[&str]| json!({"counters": {"sets": sets}});
    let everything = json!({
        "counters": {
            "sets": ["os", "ipc", "branch", "cache", "tlb", "topdown", "numa"],
            "events": ["instructions:u", "cycles:k", "branch-misses:u"],
        },
        "rdt": {"cacheOccupancy": true, "memoryBandwidth": true},
        "uncore": {"sets": ["memory", "interconnect", "power"]},
        "loadLatency": {"thresholdCycles": 64},
    });
    let mut all = vec![
        on("metal", "main", &MAIN_CONTAINERS, everything),
        on("vm", "main", &["server"], counting(&["os", "contention"])),
        on("vm", "proxy", &["proxy"], counting(&["os"])),
    ];
    all.extend(SIDECARS.map(|(name, sets)| on("metal", name, &[name], counting(sets))));
    all
}

/// One run of a container.
#[derive(Clone)]
pub struct Run {
    pub number: usize,
    pub node: &'static Node,
    pub pod: &'static Pod,
    pub pod_name: String,
    pub container: &'static str,
    pub folder: PathBuf,
    pub cgroup: u64,
}

impl Run {
    pub fn id(&self) -> String {
        Cgroups::container(self.number).1
    }

    pub fn has_everything(&self) -> bool {
        MAIN_CONTAINERS.contains(&self.container)
    }

    pub fn has(&self, set: &str) -> bool {
        SIDECARS.iter().find(|it| it.0 == self.container).is_none_or(|it| it.1.contains(&set))
    }

    pub fn labels(&self) -> Labels {
        let labels = [
            ("node", self.node.name),
            ("namespace", self.pod.namespace),
            ("pod", &self.pod_name),
            ("container", self.container),
            ("job", &self.pod.job()),
            ("instance", &self.id()),
            (REVISION, self.pod.revision),
            (MODEL, self.node.model),
        ];
        Labels::from(labels.map(|(name, value)| (name.into(), value.into())))
    }
}

impl Pod {
    pub fn job(&self) -> String {
        format!("{}/{}", self.namespace, self.workload)
    }

    /// `ids` are those of its containers' runs.
    pub fn object(&self, name: &str, ids: &[String]) -> Value {
        let Self { workload, revision, .. } = self;
        let mut labels = json!({"pod-template-hash": revision});
        if *workload == "podpmu-agent" {
            labels["app.kubernetes.io/name"] = "podpmu".into();
            labels["app.kubernetes.io/component"] = "agent".into();
        }
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{workload}-{revision}"),
            "uid": "1", "controller": true,
        });
        let mut statuses: Vec<Value> = Vec::new();
        for (container, id) in self.containers.iter().zip(ids) {
            let id = format!("containerd://{id}");
            match statuses.iter_mut().find(|it| it["name"] == *container) {
                Some(it) => it["lastState"] = json!({"terminated": {"containerID": id}}),
                None => statuses
                    .push(json!({"name": container, "containerID": id, "state": {"running": {}}})),
            }
        }
        let is_ready = self.node != BROKEN_NODE;
        if !is_ready {
            statuses
                .push(json!({"name": "a", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}));
        }
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": self.namespace, "labels": labels, "ownerReferences": [owner]},
            "spec": {"nodeName": self.node, "containers": [{"name": "a", "image": "none"}]},
            "status": {
                "containerStatuses": statuses,
                "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
            },
        })
    }
}
