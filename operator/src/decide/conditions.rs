//! A policy's conditions, and which changes of them are news.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podpmu_crds::{AgentConfigSpec, CEILING_REACHED, Gap, PolicyGap};

use super::tally::{Tally, Weight};
use crate::world::StoredPolicy;

/// Agents are silent on a policy that matches nothing, so it takes this long to be sure of that.
const TIME_TO_REPORT: SignedDuration = SignedDuration::from_secs(4);

pub struct Verdict {
    /// Absent while it is not known.
    holds: Option<bool>,
    reason: String,
    message: String,
}

impl Verdict {
    fn new(holds: Option<bool>, reason: &str, message: impl Into<String>) -> Self {
        Self { holds, reason: reason.into(), message: message.into() }
    }

    pub fn refused(gap: &Gap) -> Self {
        Self::new(Some(false), &gap.reason, gap.to_string())
    }

    fn because(holds: Option<bool>, total: &PolicyGap) -> Self {
        let PolicyGap { gap, nodes, example_nodes } = total;
        let place = match (nodes, example_nodes.first()) {
            (_, None) => String::new(),
            (1, Some(node)) => format!("On {node}: "),
            (_, Some(node)) => format!("On {nodes} nodes, such as {node}: "),
        };
        Self::new(holds, &gap.reason, format!("{place}{gap}"))
    }

    /// Keeps the time of the last transition.
    pub fn into_condition(self, kind: &str, policy: &StoredPolicy, now: Timestamp) -> Condition {
        let status = self.holds.map_or("Unknown", |it| if it { "True" } else { "False" });
        let before = stored(policy, kind).filter(|it| it.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: self.reason,
            message: self.message,
            observed_generation: policy.metadata.generation,
            last_transition_time: before.map_or(Time(now), |it| it.last_transition_time.clone()),
        }
    }
}

fn stored<'a>(policy: &'a StoredPolicy, kind: &str) -> Option<&'a Condition> {
    policy.status.conditions.iter().find(|it| it.type_ == kind)
}

pub fn ready(
    policy: &StoredPolicy,
    config: &AgentConfigSpec,
    tally: &Tally,
    now: Timestamp,
) -> Verdict {
    let Tally { matched, measured, .. } = *tally;
    if !tally.has_eligible_node {
        let message = match config.node_selector {
            Some(_) => "spec.nodeSelector matches no node that can run an agent.",
            None => "No node can run an agent. Check the chart's agent.nodeSelector.",
        };
        return Verdict::new(Some(false), "NoNodes", message);
    } else if let Some(gap) = tally.has(Weight::Blocking) {
        return Verdict::because(Some(false), gap);
    } else if let Some(gap) =
        tally.has(Weight::Pending).or(tally.has(Weight::Blind).filter(|_| !tally.has_ready_agent))
    {
        return Verdict::because(None, gap);
    } else if matched == 0 {
        return nothing_matched(policy, config, tally, now);
    }
    match tally.gaps.iter().find(|it| measured == 0 && it.1.gap.is_limit_of_machine()) {
        Some((_, gap)) => Verdict::because(Some(true), gap),
        None => Verdict::new(
            Some(true),
            "Measuring",
            format!("{measured} of {matched} containers are measured."),
        ),
    }
}

fn nothing_matched(
    policy: &StoredPolicy,
    config: &AgentConfigSpec,
    tally: &Tally,
    now: Timestamp,
) -> Verdict {
    let is_new = stored(policy, "Ready").is_none_or(|it| {
        let has_waited = now.duration_since(it.last_transition_time.0) >= TIME_TO_REPORT;
        it.observed_generation != policy.metadata.generation
            || (it.status == "Unknown" && !has_waited)
    });
    if is_new && config.policy.namespace.is_some() {
        return Verdict::new(None, "Pending", "The agents have not reported on the policy yet.");
    }
    let mut message = if config.namespaces.as_ref().is_some_and(Vec::is_empty) {
        "spec.namespaceSelector matches no namespace.".into()
    } else {
        let fields = [
            (
                policy.spec.as_ref().is_ok_and(|it| it.namespace_selector.is_some()),
                "spec.namespaceSelector",
            ),
            (config.pod_selector.is_some(), "spec.podSelector"),
            (!config.containers.is_empty(), "spec.containers"),
            (config.node_selector.is_some(), "spec.nodeSelector"),
        ];
        match Vec::from_iter(fields.iter().filter(|it| it.0).map(|it| it.1)).join(" and ").as_str()
        {
            "" => "No container is running that it could measure.".into(),
            fields => format!("No running container matches {fields}."),
        }
    };
    if tally.has(Weight::Blind).is_some() {
        message.push_str(" Some nodes' agents cannot say; see status.gaps.");
    }
    Verdict::new(Some(true), "NothingMatched", message)
}

/// Takes all of a tenant's gaps.
pub fn limited<'a>(mut gaps: impl Iterator<Item = &'a Gap>, ready: &Verdict) -> Verdict {
    match gaps.find(|it| it.reason == CEILING_REACHED) {
        Some(gap) => Verdict::new(Some(true), CEILING_REACHED, gap.to_string()),
        None if ready.holds.is_none() => {
            Verdict::new(None, "Pending", "Some agents have not reported.")
        }
        None => Verdict::new(Some(false), "WithinCeilings", "It meets no ceiling."),
    }
}

/// Whether the condition deserves an Event.
pub fn is_news(condition: &Condition, policy: &StoredPolicy) -> bool {
    match stored(policy, &condition.type_).filter(|it| it.status != "Unknown") {
        _ if condition.status == "Unknown" => false,
        Some(before) => (&before.status, &before.reason) != (&condition.status, &condition.reason),
        None => condition.type_ == "Ready" || is_bad_news(condition),
    }
}

pub fn is_bad_news(condition: &Condition) -> bool {
    let was_asked_for = ["Suspended", "Expired"].contains(&condition.reason.as_str());
    (condition.type_ == "Ready") == (condition.status == "False") && !was_asked_for
}
