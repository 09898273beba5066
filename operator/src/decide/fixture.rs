//! A world that takes the decisions' writes as an API server would.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podpmu_crds::{Gap, NodePolicyStatus, NodeStatus, PolicyStatus, parse_spec};
use serde_json::Value;

use super::{Settings, Statuses, Write, config_writes, node_writes};
use crate::world::{AgentPod, AgentSet, StoredConfig, StoredPolicy, World};

#[derive(Default)]
pub struct Cluster {
    pub world: World,
    pub settings: Settings,
    pub now: Timestamp,
    /// The reasons of the Events so far.
    pub events: Vec<String>,
    statuses: Statuses,
}

impl Cluster {
    /// Linux nodes `n0`, `n1` and so on, each with an agent that has reported no policy.
    pub fn of(nodes: usize) -> Self {
        let mut cluster = Self::default();
        let linux = || [("os".into(), "linux".into())].into();
        for node in (0..nodes).map(|it| format!("n{it}")) {
            cluster.world.nodes.insert(node.clone(), linux());
            cluster.world.reports.insert(node.clone(), Some(NodeStatus::default().into()));
            let pod =
                AgentPod { node: node.clone(), ready: true, since: cluster.now, trouble: None };
            cluster.world.agent_pods.insert(node, pod);
        }
        cluster
            .world
            .agent_sets
            .insert("agents".into(), AgentSet { node_selector: linux(), desired: nodes });
        cluster
    }

    /// `key` is `namespace/name`, or a cluster policy's name.
    pub fn apply(&mut self, key: &str, spec: Value) {
        let (namespace, name) = key.split_once('/').map_or((None, key), |it| (Some(it.0), it.1));
        let policies = if namespace.is_some() {
            &mut self.world.policies
        } else {
            &mut self.world.cluster_policies
        };
        let metadata = ObjectMeta {
            namespace: namespace.map(Into::into),
            name: Some(name.into()),
            creation_timestamp: Some(Time(self.now)),
            ..Default::default()
        };
        let new =
            StoredPolicy { metadata, spec: parse_spec(spec), status: PolicyStatus::default() };
        let policy = policies.entry(key.into()).or_insert(new.clone());
        policy.spec = new.spec;
        *policy.metadata.generation.get_or_insert(0) += 1;
        self.pass(0);
    }

    /// Each entry is a config, its matched and measured containers, and the reasons of its gaps.
    /// A measured container has ten series.
    pub fn report(&mut self, node: &str, entries: &[(&str, u32, u32, &[&str])]) {
        let entry =
            |&(config, matched, measured, reasons): &(&str, u32, u32, &[&str])| NodePolicyStatus {
                config: config.into(),
                observed_generation: self.world.configs[config].metadata.generation.unwrap(),
                matched_containers: matched,
                measured_containers: measured,
                series: 10 * measured,
                gaps: reasons.iter().map(|it| Gap::new(it, "m", "r")).collect(),
            };
        let status =
            NodeStatus { policies: entries.iter().map(entry).collect(), ..Default::default() };
        self.world.reports.insert(node.into(), Some(status.into()));
    }

    /// Lets time pass, runs each loop once, and says how many writes that took.
    pub fn pass(&mut self, seconds: i64) -> usize {
        self.now += SignedDuration::from_secs(seconds);
        let mut count = self.store(config_writes(&self.world, &self.settings));
        count += self.store(node_writes(&self.world, &self.settings, self.now));
        let writes = self.statuses.writes(&self.world, &self.settings, self.now);
        count + self.store(writes)
    }

    fn store(&mut self, writes: Vec<Write>) -> usize {
        let (world, count) = (&mut self.world, writes.len());
        for write in writes {
            match write {
                Write::Config(mut config) => {
                    *config.metadata.generation.get_or_insert(0) += 1;
                    let name = config.metadata.name.clone().unwrap();
                    world.configs.insert(
                        name,
                        StoredConfig { metadata: config.metadata, spec: Some(config.spec) },
                    );
                }
                Write::DeleteConfig(name, _) => drop(world.configs.remove(&name)),
                Write::Node(node) => drop(world.reports.insert(node.metadata.name.unwrap(), None)),
                Write::DeleteNode(name) => drop(world.reports.remove(&name)),
                Write::Status(update) => {
                    let mut all =
                        world.policies.values_mut().chain(world.cluster_policies.values_mut());
                    all.find(|it| it.metadata == update.policy).unwrap().status = update.status;
                    self.events.extend(update.news.into_iter().map(|it| it.reason));
                }
                other => panic!("{other:?}"),
            }
        }
        count
    }

    /// The status once all has come to rest.
    pub fn status(&mut self, key: &str) -> &PolicyStatus {
        assert!((0..4).any(|_| self.pass(6) == 0), "the writes never end");
        &self.world.policies.get(key).or(self.world.cluster_policies.get(key)).unwrap().status
    }

    /// As `kubectl get` shows it.
    pub fn row(&mut self, key: &str) -> String {
        let PolicyStatus {
            conditions, nodes, measured_containers, matched_containers, series, ..
        } = self.status(key);
        let ready = &conditions[0];
        format!(
            "{} {} {nodes} {measured_containers}/{matched_containers} {series}",
            ready.status, ready.reason
        )
    }
}
