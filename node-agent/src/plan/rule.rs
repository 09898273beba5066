//! A config, ready to be matched against this node and its containers.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use podpmu_crds::session::Scope;
use podpmu_crds::{AgentConfigSpec, Ceilings, Gap, Labels, PAUSED_ANNOTATION};
use podpmu_pmu::counters::TIERS;
use serde_json::{Value, json};

use crate::discovery::{Pod, Pods};

pub type SessionId = u64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    /// The config's name.
    pub name: String,
    pub generation: i64,
    pub spec: AgentConfigSpec,
    /// Why it counts nothing for now.
    pub idle: Option<Gap>,
    /// Fields of the config that a newer operator has set.
    pub unknown_fields: Vec<String>,
    /// If it is not a policy's: whose it is, and for which containers.
    pub session: Option<(SessionId, Scope)>,
    /// Over the budget, higher ones are thinned first. Rules of one priority share one.
    pub tier: usize,
    pods: Selector,
    nodes: Selector,
}

impl Rule {
    pub fn new(name: String, generation: i64, spec: AgentConfigSpec) -> anyhow::Result<Self> {
        let pods = spec.pod_selector.clone().unwrap_or_default().try_into()?;
        let nodes = spec.node_selector.clone().unwrap_or_default().try_into()?;
        Ok(Self { name, generation, pods, nodes, ..Self::everywhere(spec) })
    }

    /// For trying a spec out; its selectors are not looked at.
    pub fn everywhere(spec: AgentConfigSpec) -> Self {
        Self { spec, ..Self::default() }
    }

    pub fn of_set(name: &str) -> Self {
        Self::everywhere(AgentConfigSpec { sets: vec![name.into()], ..Default::default() })
    }

    pub fn of_session(id: SessionId, scope: Scope, spec: AgentConfigSpec) -> Self {
        let spec = AgentConfigSpec {
            namespaces: scope.namespace.clone().map(|it| vec![it]),
            containers: Vec::from_iter(scope.container.clone()),
            // It is read when it asks, so it must not shorten anyone's interval.
            interval_millis: u32::MAX,
            ..spec
        };
        Self { session: Some((id, scope)), ..Self::everywhere(spec) }
    }

    /// They come first, so they keep their positions.
    pub fn of_policies(all: &[Self]) -> impl Iterator<Item = &Self> {
        all.iter().take_while(|it| it.session.is_none())
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|it| it.0)
    }

    /// Takes what it knows of a config's spec, and notes the rest.
    pub fn parse(name: String, generation: i64, spec: &Value) -> anyhow::Result<Self> {
        let mut unknown = Vec::new();
        let known = serde_ignored::deserialize(spec, |path| {
            // serde_ignored shows each Option as a "?" step.
            unknown.push(path.to_string().replace("?.", ""));
        })?;
        // The operator writes every field, whether or not the policy uses it.
        let unused = [Value::Null, false.into(), 0.into(), "".into(), json!([]), json!({})];
        unknown.retain(|path| {
            let value = spec.pointer(&format!("/{}", path.replace('.', "/")));
            value.is_none_or(|it| !unused.contains(it))
        });
        Ok(Self { unknown_fields: unknown, ..Self::new(name, generation, known)? })
    }

    /// The rules for a node as they stand at `now`, in the order in which they are served.
    ///
    /// Counters are node-wide, so a tenant's rule is left out until the node has a pod for it.
    pub fn for_node<'a>(
        all: impl IntoIterator<Item = &'a Self>,
        labels: &Labels,
        paused: bool,
        pods: Option<&Pods>,
        now: Timestamp,
    ) -> Vec<Self> {
        let is_here = |rule: &&Self| {
            let pods = pods.filter(|_| rule.spec.policy.namespace.is_some());
            rule.nodes.matches(labels)
                && pods.is_none_or(|all| all.iter().any(|it| rule.selects_pod(it)))
        };
        let mut rules: Vec<_> = all.into_iter().filter(is_here).cloned().collect();
        for Rule { spec, idle, .. } in &mut rules {
            let held_back =
                || Ceilings::gap("maxSeries", "its namespace has no room for its series");
            let node_paused = || {
                let remedy = format!("Remove its annotation {PAUSED_ANNOTATION}.");
                Gap::new("NodePaused", "the node is paused", remedy)
            };
            *idle = (spec.pause(now).or_else(|| spec.held_back.map(|_| held_back())))
                .or_else(|| paused.then(node_paused));
        }
        rules.sort_by_cached_key(|rule| (rule.session_id(), rule.spec.rank()));
        // Sessions share the last policy's.
        let standing = |it: &Self| (it.spec.policy.namespace.is_some(), it.spec.priority);
        let peers = rules.chunk_by_mut(|a, b| b.session.is_some() || standing(a) == standing(b));
        for (tier, peers) in peers.enumerate() {
            peers.iter_mut().for_each(|it| it.tier = tier.min(TIERS - 1));
        }
        rules
    }

    pub fn unknown_fields_gap(&self) -> Option<Gap> {
        let message = "this agent does not know the field, and does the rest";
        let gap =
            || Gap::new("UnknownField", message, "Upgrade the agent, or wait for the rollout.");
        (!self.unknown_fields.is_empty()).then(|| gap().about(self.unknown_fields.join(", ")))
    }

    /// The time left, for one that has an end and has not reached it.
    pub fn expires_in(&self, now: Timestamp) -> Option<Duration> {
        let left = self.spec.expires_at.as_ref()?.0.duration_since(now);
        left.try_into().ok().filter(|left: &Duration| !left.is_zero())
    }

    pub fn samples(&self) -> bool {
        !self.spec.sampling.is_empty() || self.spec.load_latency.is_some()
    }

    pub fn profiles(&self) -> bool {
        self.samples() || !self.spec.regions.is_empty()
    }

    pub fn times_waits(&self) -> bool {
        self.spec.sets.iter().any(|it| it == "contention")
            && self.spec.policy.namespace.is_none()
            && self.idle.is_none()
    }

    pub fn interrupts_isolated_cpus(&self) -> bool {
        self.spec.interrupt_isolated_cpus
            && self.spec.policy.namespace.is_none()
            && self.idle.is_none()
    }

    /// Whether the two have a namespace in common.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let both = self.spec.namespaces.as_ref().zip(other.spec.namespaces.as_ref());
        both.is_none_or(|(ours, theirs)| ours.iter().any(|it| theirs.contains(it)))
    }

    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.spec.interval_millis.max(1000).into())
    }

    pub fn selects_pod(&self, pod: &Pod) -> bool {
        let in_namespace =
            self.spec.namespaces.as_ref().is_none_or(|names| names.contains(&pod.namespace));
        let uid = self.session.as_ref().and_then(|it| it.1.pod_uid.as_ref());
        !pod.excluded
            && in_namespace
            && uid.is_none_or(|it| *it == pod.uid)
            && self.pods.matches(&pod.labels)
    }

    pub fn selects_container(&self, name: &str) -> bool {
        self.spec.containers.is_empty() || self.spec.containers.iter().any(|it| it == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_policies_come_first_and_then_priority_and_each_may_be_idle() {
        let rules = [
            json!({"policy": {"namespace": "a", "name": "low"}, "suspend": true}),
            json!({"policy": {"namespace": "b", "name": "high"}, "priority": 9}),
            json!({"policy": {"name": "cluster"}, "priority": -9, "expiresAt": "1970-01-01T00:01:00Z"}),
        ]
        .map(crate::plan::fixture::rule);
        let at = |second, paused| {
            let rules = Rule::for_node(
                &rules,
                &Labels::new(),
                paused,
                None,
                Timestamp::from_second(second).unwrap(),
            );
            let show = |it: Rule| {
                format!(
                    "{} {} {}",
                    it.tier,
                    it.spec.policy.name,
                    it.idle.map_or("on".into(), |it| it.reason)
                )
            };
            Vec::from_iter(rules.into_iter().map(show))
        };
        assert_eq!(at(59, false), ["0 cluster on", "1 high on", "2 low Suspended"]);
        assert_eq!(at(60, true)[..2], ["0 cluster Expired", "1 high NodePaused"]);
    }

    #[test]
    fn a_tenants_rule_is_only_where_its_pods_are() {
        let rules = [
            json!({"policy": {"name": "cluster"}, "namespaces": ["bank"]}),
            json!({"policy": {"namespace": "bank", "name": "absent"}, "namespaces": ["bank"]}),
            json!({"policy": {"namespace": "shop", "name": "present"}, "namespaces": ["shop"]}),
        ]
        .map(crate::plan::fixture::rule);
        let mut pods = Pods::default();
        pods.update(Pod { namespace: "shop".into(), ..Pod::default() });
        let here = Rule::for_node(&rules, &Labels::new(), false, Some(&pods), Timestamp::MIN);
        assert_eq!(
            Vec::from_iter(here.iter().map(|it| &it.spec.policy.name)),
            ["cluster", "present"]
        );
    }

    #[test]
    fn a_newer_operators_fields_are_named_if_they_are_used() {
        let spec = json!({
            "policy": {"name": "p"}, "intervalMillis": 1000, "sets": ["os"],
            "tracing": [{"event": "cycles"}], "zones": [], "kernelFrames": false,
            "custom": [{"name": "a", "event": "r1", "cpuModels": [], "scale": 2}],
        });
        let rule = Rule::parse("p".into(), 1, &spec).unwrap();
        assert_eq!(rule.unknown_fields_gap().unwrap().event.unwrap(), "custom.0.scale, tracing");
        assert_eq!(rule.spec.sets, ["os"]);
    }

    #[test]
    fn a_pod_needs_the_namespace_and_the_labels_and_no_exclusion() {
        let spec = json!({
            "policy": {"name": "p"}, "intervalMillis": 1000,
            "namespaces": ["shop"], "podSelector": {"matchLabels": {"app": "web"}},
        });
        let rule = Rule::new("p".into(), 1, serde_json::from_value(spec).unwrap()).unwrap();
        let pod = Pod {
            namespace: "shop".into(),
            labels: [("app".into(), "web".into())].into(),
            ..Pod::default()
        };
        assert!(rule.selects_pod(&pod));
        assert!(!rule.selects_pod(&Pod { namespace: "bank".into(), ..pod.clone() }));
        assert!(!rule.selects_pod(&Pod { labels: Labels::new(), ..pod.clone() }));
        assert!(!rule.selects_pod(&Pod { excluded: true, ..pod }));
    }
}
