//! Sums up what the nodes say of one policy.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use kube::core::{Selector, SelectorExt};
use podpmu_crds::{AgentConfigSpec, Gap, PolicyGap};

use super::fleet::{Agent, Node};
use crate::world::Entry;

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
    /// Whether any node that the policy selects can run an agent, and whether any does.
    pub has_eligible_node: bool,
    pub has_ready_agent: bool,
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

/// The nodes, with what each says of each policy. A tenant's is on few of them, and its tally
/// looks only at those and at the nodes that are not heard from.
pub struct Index<'a> {
    nodes: &'a [Node<'a>],
    /// Both go by positions in `nodes`.
    entries: HashMap<&'a str, Vec<(usize, &'a Entry)>>,
    unheard: Vec<usize>,
}

impl<'a> Index<'a> {
    pub fn new(nodes: &'a [Node<'a>]) -> Self {
        let mut index = Self { nodes, entries: HashMap::new(), unheard: Vec::new() };
        for (position, node) in nodes.iter().enumerate() {
            if node.agent != Agent::Ready || node.report.is_none() {
                index.unheard.push(position);
            }
            let report = node.report.filter(|_| node.agent != Agent::Excluded);
            for entry in report.iter().flat_map(|it| &it.entries) {
                index.entries.entry(&entry.config).or_default().push((position, entry));
            }
        }
        index
    }

    /// In order, each once.
    fn concerned(
        &self,
        config: &str,
        is_tenants: bool,
    ) -> impl Iterator<Item = (&'a Node<'a>, Option<&'a Entry>)> {
        let entries = self.entries.get(config).into_iter().flatten();
        let mut found: Vec<_> = entries.map(|&(position, entry)| (position, Some(entry))).collect();
        if is_tenants {
            found.extend(self.unheard.iter().map(|&it| (it, None)));
        } else {
            found.extend((0..self.nodes.len()).map(|it| (it, None)));
        }
        found.sort_by_key(|it| it.0);
        found.dedup_by_key(|it| it.0);
        found.into_iter().map(|(position, entry)| (&self.nodes[position], entry))
    }
}

/// `generation` is that of the stored config, if it is this one.
pub fn tally(
    name: &str,
    config: &AgentConfigSpec,
    generation: Option<i64>,
    index: &Index<'_>,
) -> Tally {
    let selector =
        config.node_selector.clone().and_then(|it| Selector::try_from(it).ok()).unwrap_or_default();
    let is_tenants = config.policy.namespace.is_some();
    let pending = Gap::new(
        "Pending",
        "the node's agent has not reported on the policy as it stands",
        "Wait a few seconds. If it lasts, look at that agent's log.",
    );
    let selects = |wanted: fn(Agent<'_>) -> bool| {
        index.nodes.iter().any(|it| wanted(it.agent) && selector.matches(it.labels))
    };
    let mut tally = Tally {
        has_eligible_node: selects(|it| it != Agent::Excluded),
        has_ready_agent: selects(|it| it == Agent::Ready),
        ..Tally::default()
    };
    let mut gaps = Gaps::default();
    for (node, entry) in
        index.concerned(name, is_tenants).filter(|it| selector.matches(it.0.labels))
    {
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
        tally.measured += entry.map_or(0, |it| u64::from(it.measured));
        tally.series += entry.map_or(0, |it| u64::from(it.series));
        match node.report.zip(entry) {
            Some((report, entry)) if Some(entry.generation) == generation => {
                tally.nodes += 1;
                for gap in entry.gaps.iter().chain(report.gaps.iter()) {
                    let weight =
                        if gap.is_limit_of_machine() { Weight::Harmless } else { Weight::Blocking };
                    gaps.add(node.name, gap, weight);
                }
            }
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
