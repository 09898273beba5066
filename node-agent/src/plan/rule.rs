//! A config, ready to be matched against this node and its containers.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::core::{Selector, SelectorExt};
use podpmu_crds::{AgentConfigSpec, Gap, Labels, PAUSED_ANNOTATION};

use crate::discovery::Pod;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The config's name.
    pub name: String,
    pub generation: i64,
    pub spec: AgentConfigSpec,
    /// Why it counts nothing for now.
    pub idle: Option<Idle>,
    pods: Selector,
    nodes: Selector,
}

/// The name of each variant is the `reason` that users see in a status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Idle {
    Suspended,
    Expired,
    NodePaused,
}

impl From<Idle> for Gap {
    fn from(idle: Idle) -> Self {
        let (message, remedy) = match idle {
            Idle::Suspended => ("the policy is suspended", "Set spec.suspend to false.".into()),
            Idle::Expired => ("the policy has expired", "Move or remove spec.expiresAt.".into()),
            Idle::NodePaused => {
                ("the node is paused", format!("Remove its annotation {PAUSED_ANNOTATION}."))
            }
        };
        Self { reason: format!("{idle:?}"), event: None, message: message.into(), remedy }
    }
}

impl Rule {
    pub fn new(name: String, generation: i64, spec: AgentConfigSpec) -> anyhow::Result<Self> {
        let pods = spec.pod_selector.clone().unwrap_or_default().try_into()?;
        let nodes = spec.node_selector.clone().unwrap_or_default().try_into()?;
        Ok(Self { name, generation, spec, idle: None, pods, nodes })
    }

    /// The rules for a node as they stand at `now`, in the order in which they are served: cluster
    /// policies first, then by priority, then by name.
    pub fn for_node(all: &[Self], labels: &Labels, paused: bool, now: Timestamp) -> Vec<Self> {
        let mut rules: Vec<_> = all.iter().filter(|it| it.nodes.matches(labels)).cloned().collect();
        for rule in &mut rules {
            let causes = [
                (rule.spec.suspend, Idle::Suspended),
                (rule.spec.expires_at.as_ref().is_some_and(|it| it.0 <= now), Idle::Expired),
                (paused, Idle::NodePaused),
            ];
            rule.idle = causes.into_iter().find(|it| it.0).map(|it| it.1);
        }
        rules.sort_by_cached_key(|Rule { spec, .. }| {
            (spec.policy.namespace.is_some(), std::cmp::Reverse(spec.priority), spec.policy.clone())
        });
        rules
    }

    /// The time left, for one that has an end and has not reached it.
    pub fn expires_in(&self, now: Timestamp) -> Option<Duration> {
        let left = self.spec.expires_at.as_ref()?.0.duration_since(now);
        left.try_into().ok().filter(|left: &Duration| !left.is_zero())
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
        !pod.excluded && in_namespace && self.pods.matches(&pod.labels)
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
            serde_json::json!({"policy": {"namespace": "a", "name": "low"}, "suspend": true}),
            serde_json::json!({"policy": {"namespace": "b", "name": "high"}, "priority": 9}),
            serde_json::json!({"policy": {"name": "cluster"}, "priority": -9, "expiresAt": "1970-01-01T00:01:00Z"}),
        ]
        .map(crate::plan::fixture::rule);
        let at = |second, paused| {
            let rules = Rule::for_node(
                &rules,
                &Labels::new(),
                paused,
                Timestamp::from_second(second).unwrap(),
            );
            Vec::from_iter(rules.iter().map(|it| format!("{} {:?}", it.spec.policy.name, it.idle)))
        };
        assert_eq!(at(59, false), ["cluster None", "high None", "low Some(Suspended)"]);
        assert_eq!(at(60, true)[..2], ["cluster Some(Expired)", "high Some(NodePaused)"]);
    }

    #[test]
    fn a_pod_needs_the_namespace_and_the_labels_and_no_exclusion() {
        let spec = serde_json::json!({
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
