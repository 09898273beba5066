//! A config, ready to be matched against this node and its containers.

use std::time::Duration;

use kube::core::{Selector, SelectorExt};
use podpmu_crds::{AgentConfigSpec, Labels};

use crate::discovery::Pod;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The config's name.
    pub name: String,
    pub generation: i64,
    pub spec: AgentConfigSpec,
    pods: Selector,
    nodes: Selector,
}

impl Rule {
    pub fn new(name: String, generation: i64, spec: AgentConfigSpec) -> anyhow::Result<Self> {
        let pods = spec.pod_selector.clone().unwrap_or_default().try_into()?;
        let nodes = spec.node_selector.clone().unwrap_or_default().try_into()?;
        Ok(Self { name, generation, spec, pods, nodes })
    }

    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.spec.interval_millis.max(1000).into())
    }

    pub fn selects_node(&self, labels: &Labels) -> bool {
        self.nodes.matches(labels)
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
