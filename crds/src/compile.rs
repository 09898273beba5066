//! Checks a policy of either kind and compiles it for the agents.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use regex_lite::Regex;

use crate::policy::{
    CLUSTER_SETS, CPU_MODEL, MAX_CONTAINERS, MAX_CPU_MODELS, MAX_EVENT_LENGTH, MAX_EVENTS,
    MAX_UNCORE_EVENTS,
};
use crate::{
    AgentConfigSpec, ClusterPolicySpec, CounterSet, CustomEvent, LoadLatency, PolicyRef, Rdt,
    Region, Sampling, Uncore,
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const INTERVALS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(120);
const DEFAULT_SETS: [CounterSet; 2] = [CounterSet::Os, CounterSet::Ipc];

pub type Labels = BTreeMap<String, String>;
/// The labels of each namespace, by its name.
pub type Namespaces = BTreeMap<String, Labels>;

/// A policy of either kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub source: PolicyRef,
    pub spec: ClusterPolicySpec,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct InvalidPolicy {
    field: &'static str,
    problem: String,
}

pub(crate) fn invalid(field: &'static str, problem: impl Into<String>) -> InvalidPolicy {
    InvalidPolicy { field, problem: problem.into() }
}

impl Policy {
    /// A policy file meets no API server, so this repeats the schema's limits.
    pub fn compile(&self, namespaces: &Namespaces) -> Result<AgentConfigSpec, InvalidPolicy> {
        let spec = &self.spec.common;
        let counters = spec.counters.clone().unwrap_or_default();
        let events = names("counters.events", counters.events, MAX_EVENTS, MAX_EVENT_LENGTH)?;
        let custom = custom(counters.custom.unwrap_or_default())?;
        let lists_none = events.is_empty() && custom.is_empty();
        let sets = match counters.sets {
            Some(sets) => sets,
            None if lists_none => DEFAULT_SETS.into(),
            None => Vec::new(),
        };
        let (rdt, uncore) =
            (spec.rdt.clone().unwrap_or_default(), spec.uncore.clone().unwrap_or_default());
        let sampling = Sampling::checked(spec.sampling.as_deref().unwrap_or_default())?;
        let load_latency = self.spec.load_latency.as_ref().map(LoadLatency::checked).transpose()?;
        let regions = Region::checked(self.spec.regions.as_deref().unwrap_or_default())?;
        let profiles = !sampling.is_empty() || load_latency.is_some() || !regions.is_empty();
        if sets.is_empty()
            && lists_none
            && rdt == Rdt::default()
            && uncore == Uncore::default()
            && !profiles
        {
            return Err(invalid("counters", "counts nothing; list a set or an event"));
        }
        if self.source.namespace.is_some()
            && let Some((_, why)) = CLUSTER_SETS.iter().find(|it| sets.contains(&it.0))
        {
            return Err(invalid("counters.sets", *why));
        }
        selector("podSelector", &spec.pod_selector)?;
        selector("nodeSelector", &spec.node_selector)?;
        let given_interval = spec.interval.as_deref().map_or(Ok(DEFAULT_INTERVAL), interval);
        Ok(AgentConfigSpec {
            policy: self.source.clone(),
            namespaces: self.namespaces(namespaces)?,
            pod_selector: spec.pod_selector.clone(),
            node_selector: spec.node_selector.clone(),
            containers: names("containers", spec.containers.clone(), MAX_CONTAINERS, 63)?,
            interval_millis: given_interval.map_err(|it| invalid("interval", it))?.as_millis()
                as u32,
            // Kubernetes stores whole seconds, and the operator compares with what is stored.
            expires_at: spec
                .expires_at
                .as_ref()
                .map(|it| Time(Timestamp::from_second(it.0.as_second()).unwrap_or(it.0))),
            suspend: spec.suspend.unwrap_or_default(),
            priority: spec.priority.unwrap_or_default(),
            interrupt_isolated_cpus: self.spec.interrupt_isolated_cpus.unwrap_or_default(),
            sets: set_names(&sets),
            events,
            custom,
            cache_occupancy: rdt.cache_occupancy,
            memory_bandwidth: rdt.memory_bandwidth,
            uncore_sets: set_names(&uncore.sets),
            uncore_events: names(
                "uncore.events",
                Some(uncore.events),
                MAX_UNCORE_EVENTS,
                MAX_EVENT_LENGTH,
            )?,
            sampling,
            load_latency,
            regions,
            ..Default::default()
        })
    }

    fn namespaces(&self, all: &Namespaces) -> Result<Option<Vec<String>>, InvalidPolicy> {
        if let Some(own) = &self.source.namespace {
            return Ok(Some(vec![own.clone()]));
        }
        let selector = selector("namespaceSelector", &self.spec.namespace_selector)?;
        let matching = all.iter().filter(|(_, labels)| selector.matches(labels));
        Ok((!selector.selects_all()).then(|| matching.map(|(name, _)| name.clone()).collect()))
    }
}

fn selector(field: &'static str, given: &Option<LabelSelector>) -> Result<Selector, InvalidPolicy> {
    let given = given.clone().unwrap_or_default();
    for term in given.match_expressions.iter().flatten() {
        // Kubernetes' own rules. kube lets "NotIn []" through, which selects everything.
        let has_values = term.values.as_ref().is_some_and(|values| !values.is_empty());
        let problem = match (term.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
            ("In" | "NotIn", false) => "needs at least one value",
            ("Exists" | "DoesNotExist", true) => "takes no values",
            _ => "is not one of In, NotIn, Exists and DoesNotExist",
        };
        return Err(invalid(field, format!("the operator {:?} {problem}", term.operator)));
    }
    Selector::try_from(given).map_err(|error| invalid(field, error.to_string()))
}

pub(crate) fn interval(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|time| !time.is_negative());
    let within = parsed.map(Duration::from).filter(|time| INTERVALS.contains(time));
    within.ok_or_else(|| format!("{text:?} is not a time between 1s and 2m, such as 30s"))
}

/// Each once, in order.
pub(crate) fn set_names<Set: std::fmt::Debug + PartialEq>(sets: &[Set]) -> Vec<String> {
    let firsts = sets.iter().enumerate().filter(|(index, set)| !sets[..*index].contains(set));
    firsts.map(|(_, set)| format!("{set:?}").to_ascii_lowercase()).collect()
}

fn custom(mut entries: Vec<CustomEvent>) -> Result<Vec<CustomEvent>, InvalidPolicy> {
    let events = Some(entries.iter().map(|it| it.event.clone()).collect());
    names("counters.custom", events, MAX_EVENTS, MAX_EVENT_LENGTH)?;
    for CustomEvent { name, cpu_models, .. } in &mut entries {
        is_identifier("counters.custom.name", name)?;
        let field = "counters.custom.cpuModels";
        *cpu_models = names(field, Some(std::mem::take(cpu_models)), MAX_CPU_MODELS, 63)?;
        if cpu_models.is_empty() || !cpu_models.iter().all(|it| is_cpu_model(it)) {
            return Err(invalid(field, "must list models such as GenuineIntel-6-8F or 0x410fd0c0"));
        }
    }
    Ok(entries)
}

pub(crate) fn is_identifier(field: &'static str, name: &str) -> Result<(), InvalidPolicy> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    if !(1..=63).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err(invalid(field, "must be 1 to 63 letters, digits, _, . and -"));
    }
    Ok(())
}

fn is_cpu_model(text: &str) -> bool {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(CPU_MODEL).ok());
    PATTERN.as_ref().is_some_and(|it| it.is_match(text))
}

pub(crate) fn at_most(field: &'static str, count: usize, most: usize) -> Result<(), InvalidPolicy> {
    if count > most {
        return Err(invalid(field, format!("has {count} entries; the limit is {most}")));
    }
    Ok(())
}

pub(crate) fn names(
    field: &'static str,
    given: Option<Vec<String>>,
    most: usize,
    longest: usize,
) -> Result<Vec<String>, InvalidPolicy> {
    let given = given.unwrap_or_default();
    at_most(field, given.len(), most)?;
    let trimmed: Vec<String> = given.iter().map(|name| name.trim().to_owned()).collect();
    if trimmed.iter().any(|name| !(1..=longest).contains(&name.chars().count())) {
        return Err(invalid(field, format!("each entry must have 1 to {longest} characters")));
    }
    Ok(trimmed)
}
