//! All that the operator knows of the cluster, cut down to what its decisions read.

use std::collections::BTreeMap;

use internment::ArcIntern;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use podpmu_crds::{
    AgentConfigSpec, ClusterPolicySpec, Gap, Labels, Namespaces, NodeStatus, PolicyStatus,
};

/// Each map goes by the object's name, after its namespace if it has one.
#[derive(Default)]
pub struct World {
    pub policies: BTreeMap<String, StoredPolicy>,
    pub cluster_policies: BTreeMap<String, StoredPolicy>,
    pub configs: BTreeMap<String, StoredConfig>,
    pub namespaces: Namespaces,
    pub nodes: BTreeMap<String, Labels>,
    /// One for each ProfilingNode, which is empty until its agent has written to it.
    pub reports: BTreeMap<String, Option<Report>>,
    pub agent_pods: BTreeMap<String, AgentPod>,
    pub agent_sets: BTreeMap<String, AgentSet>,
    /// At most one.
    pub owners: BTreeMap<String, OwnerReference>,
}

#[derive(Clone, PartialEq)]
pub struct StoredPolicy {
    pub metadata: ObjectMeta,
    /// Or why it cannot be read.
    pub spec: Result<ClusterPolicySpec, String>,
    pub status: PolicyStatus,
}

#[derive(Clone, PartialEq)]
pub struct StoredConfig {
    pub metadata: ObjectMeta,
    /// Absent if it cannot be read.
    pub spec: Option<AgentConfigSpec>,
}

/// What one agent says. Nodes of one kind say much the same, so the texts are shared.
#[derive(PartialEq)]
pub struct Report {
    pub gaps: ArcIntern<Vec<Gap>>,
    pub entries: Box<[Entry]>,
}

/// What one agent says of one policy.
#[derive(PartialEq)]
pub struct Entry {
    pub config: ArcIntern<String>,
    pub generation: i64,
    pub matched: u32,
    pub measured: u32,
    pub series: u32,
    pub gaps: ArcIntern<Vec<Gap>>,
}

impl From<NodeStatus> for Report {
    fn from(status: NodeStatus) -> Self {
        // An agent runs beside tenants' pods, so its own bounds are not relied on.
        let share = |mut gaps| {
            Gap::bound(&mut gaps);
            ArcIntern::new(gaps)
        };
        let mut entries = Vec::with_capacity(status.policies.len());
        entries.extend(status.policies.into_iter().map(|it| Entry {
            config: ArcIntern::new(it.config),
            generation: it.observed_generation,
            matched: it.matched_containers,
            measured: it.measured_containers,
            series: it.series,
            gaps: share(it.gaps),
        }));
        Self { gaps: share(status.gaps), entries: entries.into() }
    }
}

#[derive(Clone, PartialEq)]
pub struct AgentPod {
    pub node: String,
    pub ready: bool,
    /// When it was created, or is to be deleted.
    pub since: Timestamp,
    /// The kubelet's or the scheduler's word for what holds it up, such as CrashLoopBackOff.
    pub trouble: Option<String>,
}

/// A DaemonSet of agents.
#[derive(PartialEq)]
pub struct AgentSet {
    pub node_selector: Labels,
    /// How many nodes should run one, by the DaemonSet's controller.
    pub desired: usize,
}
