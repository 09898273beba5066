//! Puts the scene on: a real API server and operator, and a real agent for each node.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use podpmu_tests::{Cgroups, CpuLimit, Process, agent_command, sibling_binary, until};
use serde_json::{Value, json};

use crate::facts::Facts;
use crate::machine::Machine;
use crate::scene::{BROKEN_NODE, LIMITED, NODES, Node, PODS, Run, policies};
use crate::tap::Tap;
use podpmu_tests::lab::{get, install_crds, policy, run, try_run};

/// In the order in which they must end.
struct Host {
    agent: Process,
    machine: Option<Machine>,
    _processes: Vec<Process>,
    _limit: Option<CpuLimit>,
    _cgroups: Cgroups,
    node: &'static Node,
    runs: Vec<Run>,
}

pub struct Stage {
    hosts: Vec<Host>,
    _operator: Process,
}

fn kubectl(verb: &str, objects: impl IntoIterator<Item = Value>) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
    try_run(&format!("kubectl {verb} --validate=false -f -"), &list).unwrap();
}

fn object(kind: &str, metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})
}

fn pod_name(index: usize) -> String {
    format!("pod-{index}")
}

/// The numbers of a pod's runs.
fn numbers(index: usize) -> impl Iterator<Item = usize> {
    (10 * index..).take(PODS[index].containers.len())
}

fn create_objects() {
    install_crds();
    let namespaces = BTreeSet::from_iter(PODS.iter().map(|it| it.namespace));
    let in_namespaces = namespaces.into_iter().flat_map(|name| {
        let account = object("ServiceAccount", json!({"name": "default", "namespace": name}));
        [object("Namespace", json!({"name": name})), account]
    });
    let nodes = NODES.iter().map(|it| (it.name, if it.model.is_empty() { "vm" } else { "metal" }));
    let nodes = nodes
        .chain([(BROKEN_NODE, "none")])
        .map(|(name, pool)| object("Node", json!({"name": name, "labels": {"pool": pool}})));
    let pods = PODS.iter().enumerate().map(|(index, pod)| {
        pod.object(
            &pod_name(index),
            &Vec::from_iter(numbers(index).map(|it| Cgroups::container(it).1)),
        )
    });
    kubectl("apply", in_namespaces.chain(nodes).chain(pods.clone()));
    kubectl("replace --subresource=status", pods);
    run("kubectl wait --for=condition=Established crd --all");
    kubectl("create", policies());
}

fn connected(mut command: Command, tap: &Tap) -> Command {
    command.env_clear().env("KUBECONFIG", std::env::var_os("KUBECONFIG").unwrap());
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", tap.address));
    command.env("OTEL_METRIC_EXPORT_INTERVAL", "500").arg("--log-level=warn");
    command
}

impl Host {
    fn start(node: &'static Node, stored_pods: &[Value], tap: &Tap) -> Self {
        let cgroups = Cgroups::create();
        let (mut limit, mut processes, mut runs) = (None, Vec::new(), Vec::new());
        for (index, pod) in PODS.iter().enumerate().filter(|it| it.1.node == node.name) {
            let stored = stored_pods.iter().find(|it| it["metadata"]["name"] == pod_name(index));
            let uid = stored.unwrap()["metadata"]["uid"].as_str().unwrap();
            for (number, container) in numbers(index).zip(pod.containers) {
                let path = format!("kubepods/pod{uid}/{}", Cgroups::container(number).1);
                let folder = cgroups.make(&path);
                let work: &[_] =
                    if node.model.is_empty() { &["--cpu=0", "spin", "600000"] } else { &["tick"] };
                let process = Process::spawn(&mut cgroups.workload(&path, work));
                process.await_cgroup(&path);
                if pod.revision == LIMITED {
                    limit.insert(CpuLimit::set(&cgroups, path.as_ref(), 5)).hold(&process, &path);
                }
                processes.push(process);
                let (cgroup, pod_name) = (folder.metadata().unwrap().ino(), pod_name(index));
                runs.push(Run { number, node, pod, pod_name, container, folder, cgroup });
            }
        }
        let mut agent = connected(agent_command(), tap);
        agent.args(["run", "--node-name", node.name, "--peak-memory-bandwidth", node.peak]);
        agent.arg("--cgroup-root").arg(&cgroups.root);
        let machine = (!node.model.is_empty()).then(|| Machine::new(node, &runs, &processes));
        machine.iter().for_each(|it| it.host(&mut agent));
        let agent = Process::spawn(&mut agent);
        Self { agent, machine, _processes: processes, _limit: limit, _cgroups: cgroups, node, runs }
    }
}

impl Stage {
    /// Returns once all have reported.
    pub fn set(tap: &Tap) -> Self {
        create_objects();
        let _operator =
            Process::spawn(&mut connected(Command::new(sibling_binary("podpmu-operator")), tap));
        let items = |what| get(what)["items"].as_array().unwrap().clone();
        until("the configs", || items("profilingagentconfigs").len() == policies().len());
        let pods = items("pods --all-namespaces");
        let mut hosts = Vec::from_iter(NODES.iter().map(|node| Host::start(node, &pods, tap)));
        until("every Resource", || {
            assert_eq!(hosts.iter_mut().find_map(|it| it.agent.0.try_wait().unwrap()), None);
            let mut runs = hosts.iter().flat_map(|it| &it.runs);
            let senders =
                ["podpmu-agent", "podpmu-operator"].map(|job| tap.count(|it| it.job() == job));
            senders == [NODES.len(), 1]
                && runs.all(|run| tap.count(|it| it.attribute("container.id") == run.id()) == 1)
        });
        Self { hosts, _operator }
    }

    /// Gives the operator something to write, and no agent anything to do.
    pub fn add_idle_policy(&self, name: &str) {
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "absent"}}});
        kubectl("create", [policy("ClusterProfilingPolicy", name, spec)]);
    }

    pub fn step(&self) {
        for Host { agent, machine, .. } in &self.hosts {
            machine.iter().for_each(|it| it.step(agent));
        }
    }

    pub fn modelled_facts(&self) -> Facts {
        let mut facts = Facts::default();
        let modelled = self.hosts.iter().filter(|it| it.machine.is_some());
        modelled.for_each(|it| it.node.describe(&it.runs, &mut facts));
        facts
    }
}
