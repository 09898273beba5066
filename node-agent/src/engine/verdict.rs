//! Decides what to count in one workload.

use std::time::Duration;

use podpmu_pmu::counters::TIERS;

use crate::discovery::{Pod, Run};
use crate::plan::{Plan, Rule, Wants};

/// How much the cluster has said about a container so far.
#[derive(Clone, Copy)]
pub enum Known<'a> {
    Nothing,
    Pod(&'a Pod),
    Run(&'a Pod, &'a Run),
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// Positions in the plan's series, sorted.
    pub series: Vec<usize>,
    pub wants: Wants,
    /// The positions of the rules that sample it or count its regions.
    pub profilers: Vec<usize>,
    /// The positions of the sessions' rules. They add to no other field but the profilers.
    pub sessions: Vec<usize>,
    pub interval: Duration,
    /// The lowest of its rules'.
    pub tier: usize,
}

impl Verdict {
    pub fn nothing() -> Self {
        Self {
            series: Vec::new(),
            wants: Wants::default(),
            profilers: Vec::new(),
            sessions: Vec::new(),
            interval: Duration::MAX,
            tier: TIERS - 1,
        }
    }

    /// Every rule applies that is not ruled out yet: a container's ID can reach its pod's status
    /// after the container has gone.
    pub fn of(known: Known<'_>, rules: &[Rule], plan: &Plan) -> Self {
        let mut verdict = Self::nothing();
        for (index, (rule, grant)) in rules.iter().zip(&plan.grants).enumerate() {
            let wants = Wants::of(rule, index);
            let applies = match known {
                Known::Nothing => true,
                Known::Pod(pod) => rule.selects_pod(pod),
                Known::Run(pod, run) => {
                    rule.selects_container(&run.container) && rule.selects_pod(pod)
                }
            };
            if rule.session.is_some() {
                let is_watched = applies && rule.idle.is_none() && matches!(known, Known::Run(..));
                verdict.sessions.extend(is_watched.then_some(index));
                verdict.tier = verdict.tier.min(if is_watched { rule.tier } else { TIERS });
                verdict.profilers.extend((is_watched && wants.profiling).then_some(index));
            } else if applies && (!grant.series.is_empty() || wants.any()) {
                verdict.wants = verdict.wants.and(wants);
                verdict.profilers.extend(wants.profiling.then_some(index));
                verdict.series.extend(&grant.series);
                verdict.interval = verdict.interval.min(rule.interval());
                verdict.tier = verdict.tier.min(rule.tier);
            }
        }
        verdict.series.sort_unstable();
        verdict.series.dedup();
        verdict
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixture::{Host, rule};

    #[test]
    fn rules_add_up_until_they_are_ruled_out() {
        let rules = [
            json!({"intervalMillis": 9000, "events": ["cs", "faults"]}),
            json!({"intervalMillis": 5000, "events": ["faults", "cycles"], "containers": ["server"]}),
            json!({"intervalMillis": 2000, "events": ["branches"], "namespaces": ["bank"]}),
        ]
        .map(rule);
        let plan = Host::zen(4).plan(&rules, 6);
        let judge = |known| {
            let Verdict { series, interval, .. } = Verdict::of(known, &rules, &plan);
            (series, interval.as_secs())
        };
        let (pod, sidecar) =
            (Pod::default(), Run { container: "sidecar".into(), ..Run::default() });
        assert_eq!(judge(Known::Nothing), (vec![0, 1, 2, 3], 2));
        assert_eq!(judge(Known::Pod(&pod)), (vec![0, 1, 2], 5));
        assert_eq!(judge(Known::Run(&pod, &sidecar)), (vec![0, 1], 9));
    }
}
