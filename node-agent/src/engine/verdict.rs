//! Decides what to count in one workload.

use std::time::Duration;

use podpmu_pmu::counters::EventId;

use crate::discovery::{Pod, Run};
use crate::plan::{Plan, Rule};

/// How much the cluster has said about a container so far.
#[derive(Clone, Copy)]
pub enum Known<'a> {
    Nothing,
    Pod(&'a Pod),
    Run(&'a Pod, &'a Run),
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// Sorted.
    pub events: Vec<EventId>,
    pub interval: Duration,
}

impl Verdict {
    pub const NOTHING: Self = Self { events: Vec::new(), interval: Duration::MAX };

    /// Every rule applies that is not ruled out yet: a container's ID can reach its pod's status
    /// after the container has gone.
    pub fn of(known: Known<'_>, rules: &[Rule], plan: &Plan) -> Self {
        let mut verdict = Self::NOTHING;
        for (rule, grant) in rules.iter().zip(&plan.grants) {
            let applies = match known {
                Known::Nothing => true,
                Known::Pod(pod) => rule.selects_pod(pod),
                Known::Run(pod, run) => {
                    rule.selects_container(&run.container) && rule.selects_pod(pod)
                }
            };
            if applies && !grant.events.is_empty() {
                verdict.events.extend(&grant.events);
                verdict.interval = verdict.interval.min(rule.interval());
            }
        }
        verdict.events.sort_unstable();
        verdict.events.dedup();
        verdict
    }
}

#[cfg(test)]
mod tests {
    use podpmu_pmu::events::{Pmus, resolve};
    use serde_json::json;

    use super::*;

    #[test]
    fn rules_add_up_until_they_are_ruled_out() {
        let rules = [
            json!({"intervalMillis": 9000, "events": ["cs", "faults"]}),
            json!({"intervalMillis": 5000, "events": ["faults", "cycles"], "containers": ["server"]}),
            json!({"intervalMillis": 2000, "events": ["branches"], "namespaces": ["bank"]}),
        ]
        .map(|mut spec| {
            spec["policy"] = json!({"name": "p"});
            Rule::new("p".into(), 1, serde_json::from_value(spec).unwrap()).unwrap()
        });
        let pmus = Pmus::read("/nonexistent".as_ref());
        let plan = crate::plan::plan(&rules, &Plan::default(), |name| resolve(name, &pmus));
        let judge = |known| {
            let Verdict { events, interval } = Verdict::of(known, &rules, &plan);
            (events, interval.as_secs())
        };
        let (pod, sidecar) =
            (Pod::default(), Run { container: "sidecar".into(), ..Run::default() });
        assert_eq!(judge(Known::Nothing), (vec![1, 2, 3, 4], 2));
        assert_eq!(judge(Known::Pod(&pod)), (vec![1, 2, 3], 5));
        assert_eq!(judge(Known::Run(&pod, &sidecar)), (vec![1, 2], 9));
    }
}
