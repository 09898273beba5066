//! Sums up what the nodes say of one policy.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use podpmu_crds::{AgentConfigSpec, Gap, PolicyGap};

use super::fleet::{Agent, Node};

const MAX_GAPS: usize = 16;
const MAX_EXAMPLES: usize = 3;

/// What a gap means for Ready, the least serious first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// The machine's own limit.
    Harmless,
    /// It hides nothing that is known of, but the node cannot say what it has.
    Blind,
    /// It will pass by itself.
    Pending,
    Blocking,
}

#[derive(Default)]
pub struct Tally {
    /// Nodes that the policy selects, and that can run an agent.
    pub eligible: u64,
    /// Those whose agent is ready, and those where it has applied the policy.
    pub ready: u64,
    pub nodes: u64,
    pub matched: u64,
    pub measured: u64,
    pub series: u64,
    /// The most serious first, and then the most widespread.
    pub gaps: Vec<(Weight, PolicyGap)>,
}

struct Sum<'a> {
    worst: Weight,
    total: PolicyGap,
    last_node: &'a str,
}

/// Messages can differ from node to node; the first node's stands for all with that reason and event.
#[derive(Default)]
struct Gaps<'a>(BTreeMap<(&'a str, Option<&'a str>), Sum<'a>>);

impl<'a> Gaps<'a> {
    fn add(&mut self, node: &'a str, gap: &'a Gap, weight: Weight) {
        let first = || {
            let total = PolicyGap { gap: gap.clone(), nodes: 0, example_nodes: Vec::new() };
            Sum { worst: weight, total, last_node: "" }
        };
        let Sum { worst, total, last_node } =
            self.0.entry((&gap.reason, gap.event.as_deref())).or_insert_with(first);
        if weight > *worst {
            // The examples should be nodes where it matters.
            *worst = weight;
            total.example_nodes.clear();
        }
        if std::mem::replace(last_node, node) != node {
            total.nodes += 1;
            if weight == *worst && total.example_nodes.len() < MAX_EXAMPLES {
                total.example_nodes.push(node.into());
            }
        }
    }
}

/// `generation` is that of the stored config, if it is this one.
pub fn tally(
    name: &str,
    config: &AgentConfigSpec,
    generation: Option<i64>,
    nodes: &[Node<'_>],
) -> Tally {
    let selector =
        config.node_selector.clone().and_then(|it| Selector::try_from(it).ok()).unwrap_or_default();
    let is_tenants = config.policy.namespace.is_some();
    let pending = Gap::new(
        "Pending",
        "the node's agent has not reported on the policy as it stands",
        "Wait a few seconds. If it lasts, look at that agent's log.",
    );
    let (mut tally, mut gaps) = (Tally::default(), Gaps::default());
    for node in nodes.iter().filter(|it| selector.matches(it.labels)) {
        let entry =
            node.report.and_then(|it| it.of(name)).filter(|_| node.agent != Agent::Excluded);
        tally.eligible += u64::from(node.agent != Agent::Excluded);
        tally.matched += entry.map_or(0, |it| u64::from(it.matched));
        if let Some(gap) = &node.gap {
            let had_containers = entry.is_some_and(|it| it.matched > 0);
            // Some node of a large cluster is always down. That is no concern of a tenant
            // who had no pods there.
            let weight = match node.agent {
                Agent::Excluded => Weight::Harmless,
                Agent::Starting if had_containers => Weight::Pending,
                Agent::Starting => Weight::Blind,
                _ if is_tenants && node.report.is_some() && !had_containers => Weight::Blind,
                _ => Weight::Blocking,
            };
            gaps.add(node.name, gap, weight);
            continue;
        }
        tally.ready += 1;
        tally.measured += entry.map_or(0, |it| u64::from(it.measured));
        tally.series += entry.map_or(0, |it| u64::from(it.series));
        match node.report.map(|report| (report, entry)) {
            Some((report, Some(entry))) if Some(entry.generation) == generation => {
                tally.nodes += 1;
                for gap in entry.gaps.iter().chain(report.gaps.iter()) {
                    let weight =
                        if gap.is_limit_of_machine() { Weight::Harmless } else { Weight::Blocking };
                    gaps.add(node.name, gap, weight);
                }
            }
            // An agent is silent on a tenant's policy that selects none of its pods.
            Some((_, None)) if is_tenants => {}
            _ => gaps.add(node.name, &pending, Weight::Pending),
        }
    }
    tally.gaps = gaps.0.into_values().map(|it| (it.worst, it.total)).collect();
    tally.sort_gaps();
    tally
}

impl Tally {
    /// Adds a gap that the policy has wherever it applies.
    pub fn add_everywhere(&mut self, gap: Gap, weight: Weight) {
        self.gaps
            .insert(0, (weight, PolicyGap { gap, nodes: self.nodes, example_nodes: Vec::new() }));
        self.sort_gaps();
    }

    pub fn has(&self, weight: Weight) -> Option<&PolicyGap> {
        self.gaps.iter().find(|it| it.0 == weight).map(|it| &it.1)
    }

    fn sort_gaps(&mut self) {
        self.gaps.sort_by_key(|(weight, gap)| Reverse((*weight, gap.nodes)));
        self.gaps.truncate(MAX_GAPS);
    }
}
