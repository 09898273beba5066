//! Checks a policy of either kind and compiles it for the agents.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::policy::{MAX_CONTAINERS, MAX_EVENT_LENGTH, MAX_EVENTS};
use crate::{
    AgentConfigSpec, ClusterPolicySpec, ClusterProfilingPolicy, CounterSet, PolicyRef,
    ProfilingPolicy,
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

fn invalid(field: &'static str, problem: impl Into<String>) -> InvalidPolicy {
    InvalidPolicy { field, problem: problem.into() }
}

impl From<&ProfilingPolicy> for Policy {
    fn from(policy: &ProfilingPolicy) -> Self {
        let namespace = Some(policy.namespace().unwrap_or_default());
        Self {
            source: PolicyRef { namespace, name: policy.name_any() },
            spec: ClusterPolicySpec { common: policy.spec.clone(), ..Default::default() },
        }
    }
}

impl From<&ClusterProfilingPolicy> for Policy {
    fn from(policy: &ClusterProfilingPolicy) -> Self {
        Self {
            source: PolicyRef { namespace: None, name: policy.name_any() },
            spec: policy.spec.clone(),
        }
    }
}

impl Policy {
    /// A policy file meets no API server, so this repeats the schema's limits.
    pub fn compile(&self, namespaces: &Namespaces) -> Result<AgentConfigSpec, InvalidPolicy> {
        let spec = &self.spec.common;
        let counters = spec.counters.clone().unwrap_or_default();
        let events = names("counters.events", counters.events, MAX_EVENTS, MAX_EVENT_LENGTH)?;
        let sets = match counters.sets {
            Some(sets) => sets,
            None if events.is_empty() => DEFAULT_SETS.into(),
            None => Vec::new(),
        };
        if sets.is_empty() && events.is_empty() {
            return Err(invalid("counters", "counts nothing; list a set or an event"));
        }
        selector("podSelector", &spec.pod_selector)?;
        selector("nodeSelector", &spec.node_selector)?;
        Ok(AgentConfigSpec {
            policy: self.source.clone(),
            namespaces: self.namespaces(namespaces)?,
            pod_selector: spec.pod_selector.clone(),
            node_selector: spec.node_selector.clone(),
            containers: names("containers", spec.containers.clone(), MAX_CONTAINERS, 63)?,
            interval_millis: interval(spec.interval.as_deref())?.as_millis() as u32,
            sets: sets.iter().map(|set| set.name().to_owned()).collect(),
            events,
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

fn interval(given: Option<&str>) -> Result<Duration, InvalidPolicy> {
    let Some(text) = given else { return Ok(DEFAULT_INTERVAL) };
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|time| !time.is_negative());
    parsed.map(Duration::from).filter(|time| INTERVALS.contains(time)).ok_or_else(|| {
        invalid("interval", format!("{text:?} is not a time between 1s and 2m, such as 30s"))
    })
}

fn names(
    field: &'static str,
    given: Option<Vec<String>>,
    most: usize,
    longest: usize,
) -> Result<Vec<String>, InvalidPolicy> {
    let given = given.unwrap_or_default();
    if given.len() > most {
        return Err(invalid(field, format!("has {} entries; the limit is {most}", given.len())));
    }
    let trimmed: Vec<String> = given.iter().map(|name| name.trim().to_owned()).collect();
    if trimmed.iter().any(|name| !(1..=longest).contains(&name.chars().count())) {
        return Err(invalid(field, format!("each entry must have 1 to {longest} characters")));
    }
    Ok(trimmed)
}
