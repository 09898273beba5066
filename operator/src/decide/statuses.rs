//! Each policy's status, and when to write it.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podpmu_crds::{AgentConfigSpec, Ceilings, PolicyStatus, ProfilingAgentConfig};

use super::conditions::{self, Verdict};
use super::fleet::{self, Agent};
use super::policies::{Compiled, compile_all};
use super::tally::{Index, Tally, Weight, tally};
use super::{Settings, StatusUpdate, Write, series};
use crate::world::World;

/// The least time between two writes of a status in which only the counts differ.
const PAUSE_FOR_COUNTS: SignedDuration = SignedDuration::from_secs(5);

/// How many policies have each value of Ready, and how many nodes each state of their agent.
#[derive(Clone)]
pub struct Census {
    pub policies: BTreeMap<String, u64>,
    pub agents: BTreeMap<String, u64>,
}

impl Default for Census {
    fn default() -> Self {
        let zeros = |keys: &[&str]| keys.iter().map(|it| (it.to_string(), 0)).collect();
        Self { policies: zeros(&["true", "false", "unknown"]), agents: zeros(&Agent::STATES) }
    }
}

#[derive(Default)]
pub struct Statuses {
    /// The recent writes, by config.
    written_at: HashMap<String, Timestamp>,
    pub census: Census,
    /// Whether time alone will soon call for a write.
    pub is_waiting: bool,
}

impl Statuses {
    pub fn writes(&mut self, world: &World, settings: &Settings, now: Timestamp) -> Vec<Write> {
        let (nodes, policies) = (fleet::nodes(world, now), compile_all(world, &settings.ceilings));
        let index = Index::new(&nodes);
        let sum = |it: &Compiled<'_>| {
            let generation = it.stored.and_then(|it| it.metadata.generation);
            it.config
                .as_ref()
                .map(|config| tally(&it.config_name, config, generation, &index))
                .unwrap_or_default()
        };
        let tallies: Vec<_> = policies.iter().map(sum).collect();
        let mut writes = holds(&policies, &tallies, &settings.ceilings);

        (self.census, self.is_waiting) = Default::default();
        nodes
            .iter()
            .for_each(|it| *self.census.agents.entry(it.agent.state().into()).or_default() += 1);
        self.written_at.retain(|_, at| now.duration_since(*at).abs() < PAUSE_FOR_COUNTS);
        for (compiled, tally) in policies.iter().zip(tallies) {
            let (policy, status) =
                (compiled.policy, status(compiled, tally, &settings.ceilings, now));
            let ready = status.conditions[0].status.to_ascii_lowercase();
            let is_put_off = self.written_at.contains_key(&compiled.config_name)
                && gist(&status) == gist(&policy.status);
            self.is_waiting |= ready == "unknown" || (is_put_off && status != policy.status);
            *self.census.policies.entry(ready).or_default() += 1;
            if status != policy.status && !is_put_off {
                self.written_at.insert(compiled.config_name.clone(), now);
                let news = status
                    .conditions
                    .iter()
                    .filter(|it| conditions::is_news(it, policy))
                    .cloned()
                    .collect();
                writes.push(Write::Status(
                    StatusUpdate { policy: policy.metadata.clone(), status, news }.into(),
                ));
            }
        }
        writes
    }
}

/// A status without its counts and messages.
fn gist(status: &PolicyStatus) -> impl PartialEq {
    let conditions = status.conditions.iter().map(|it| (&it.status, &it.reason));
    (status.observed_generation, Vec::from_iter(conditions))
}

/// The configs to hold back or to let go.
fn holds(policies: &[Compiled<'_>], tallies: &[Tally], ceilings: &Ceilings) -> Vec<Write> {
    let mut by_namespace: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (policy, tally) in policies.iter().zip(tallies) {
        if let (Ok(config), Some(stored)) = (&policy.config, policy.stored) {
            by_namespace.entry(&config.policy.namespace).or_default().push((config, tally, stored));
        }
    }
    let mut writes = Vec::new();
    for (namespace, mut policies) in by_namespace {
        policies.sort_by_cached_key(|it| it.0.rank());
        let ceiling = if namespace.is_some() { ceilings.max_series } else { u64::MAX };
        let holds = series::holds(&Vec::from_iter(policies.iter().map(|it| (it.0, it.1))), ceiling);
        for ((config, _, stored), held_back) in policies.into_iter().zip(holds) {
            if held_back != config.held_back {
                let spec = AgentConfigSpec { held_back, ..config.clone() };
                writes.push(Write::Config(
                    ProfilingAgentConfig { metadata: stored.metadata.clone(), spec }.into(),
                ));
            }
        }
    }
    writes
}

fn status(
    compiled: &Compiled<'_>,
    mut tally: Tally,
    ceilings: &Ceilings,
    now: Timestamp,
) -> PolicyStatus {
    let policy = compiled.policy;
    // Why it counts nothing anywhere, which the nodes' gaps would only repeat.
    let stop = compiled.config.as_ref().map_or_else(
        |gap| Some(gap.clone()),
        |config| {
            config.pause(now).or_else(|| {
                let (each, most) = (config.held_back?, ceilings.max_series);
                let wanted = series::wanted(&tally, each);
                let message = format!(
                    "it would make {wanted} series, and a namespace's policies get {most} together"
                );
                Some(Ceilings::gap("maxSeries", message))
            })
        },
    );
    if let Some(gap) = &stop {
        tally.gaps.clear();
        tally.add_everywhere(gap.clone(), Weight::Blocking);
    }
    for (gap, stops_a_series) in &compiled.lost {
        tally.add_everywhere(
            gap.clone(),
            if *stops_a_series { Weight::Blocking } else { Weight::Harmless },
        );
    }
    let ready = match (&stop, &compiled.config) {
        (Some(gap), _) | (_, Err(gap)) => Verdict::refused(gap),
        (None, Ok(config)) => conditions::ready(policy, config, &tally, now),
    };
    let gaps = tally.gaps.iter().map(|it| &it.1.gap).chain(compiled.lost.iter().map(|it| &it.0));
    let limited =
        policy.metadata.namespace.as_ref().map(|_| ("Limited", conditions::limited(gaps, &ready)));
    let verdicts = [("Ready", ready)].into_iter().chain(limited);
    let ours = verdicts.map(|(kind, it)| it.into_condition(kind, policy, now));
    let stored = policy.status.conditions.iter();
    let of_others = stored.filter(|it| !["Ready", "Limited"].contains(&it.type_.as_str()));
    PolicyStatus {
        observed_generation: policy.metadata.generation.unwrap_or_default(),
        conditions: ours.chain(of_others.cloned()).collect(),
        nodes: tally.nodes,
        matched_containers: tally.matched,
        measured_containers: tally.measured,
        series: tally.series,
        gaps: tally.gaps.into_iter().map(|it| it.1).collect(),
    }
}
