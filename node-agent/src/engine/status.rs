//! What is measured on this node, and why the rest is not.

use std::collections::{BTreeMap, BTreeSet};

use podpmu_crds::{Gap, NodePolicyStatus, NodeStatus};

use super::Engine;
use super::workloads::Workload;
use crate::discovery::{Pod, Run};
use crate::plan::{Rule, Wants, gap};
use crate::sources::counters::isolation::{self, Seen};

/// How many containers a gap names.
const MAX_NAMED: usize = 5;

impl Engine {
    pub fn status(&self) -> NodeStatus {
        let grants = &self.source.plan.grants[..Rule::of_policies(&self.rules).count()];
        let policies: Vec<_> = (0..grants.len()).map(|it| self.policy_status(it)).collect();
        let granted = BTreeSet::from_iter(grants.iter().flat_map(|it| &it.series));
        let watch_gap = self.source.counters.watch_problem().map(|problem| gap(problem, None));
        let isolation_gap = self.source.isolation.as_ref().map(|it| it.1.clone());
        let gaps: Vec<_> =
            [self.output.queues().and_then(|it| it.metrics.gap()), watch_gap, isolation_gap]
                .into_iter()
                .flatten()
                .collect();
        let all_gaps = gaps.iter().chain(policies.iter().flat_map(|it| &it.gaps));
        let reasons: BTreeSet<_> = all_gaps.map(|gap| gap.reason.as_str()).collect();
        let measured = |it: &&Workload| {
            let counts = it.account.series().any(|series| series.proven.get())
                || (it.wants.any() && self.others.measures(it.cgroups[0]))
                || self.profiler.measures(it.cgroups[0], None);
            counts && it.is_reported() && it.ended.is_none() && self.refusal(it).is_none()
        };
        NodeStatus {
            agent_version: crate::VERSION.into(),
            agent_pod: self.own_pod.clone(),
            kernel: podpmu_pmu::machine::kernel_release(),
            cpu_model: self.node.cpu_model.clone().unwrap_or_default(),
            cgroup_version: self.source.settings.hierarchy.version.to_string(),
            backend: self.source.counters.backend().to_string(),
            abilities: self.abilities.clone(),
            measured_containers: self.workloads.all.values().filter(measured).count() as u32,
            events: granted
                .into_iter()
                .filter_map(|it| Some(self.source.counted.get(it)?.status.clone()))
                .collect(),
            gap_reasons: Vec::from_iter(reasons).join(","),
            policies,
            gaps,
        }
    }

    pub(super) fn policy_status(&self, index: usize) -> NodePolicyStatus {
        let rule = &self.rules[index];
        let (matched, wants) = (self.matched_by(rule), Wants::of(rule, index));
        let (mut measured, mut gaps) = (0, BTreeSet::new());
        let (totals, coverages) = self.source.series_of(index);
        let (profiled, of_node) = self.profiler.series(index);
        let mut series = self.others.node_series(index, wants) + of_node;
        for container in &matched {
            let Some(container) = container else {
                gaps.insert(no_cgroup());
                continue;
            };
            if let Some(gap) = self.refusal(container) {
                gaps.insert(gap);
                continue;
            }
            let key = container.cgroups[0];
            measured += u32::from(
                totals > 0
                    || ((wants.rdt() || wants.zones()) && self.others.measures(key))
                    || self.profiler.measures(key, Some(index)),
            );
            series += totals + coverages + profiled + self.others.series(key, wants);
            series += container
                .waits
                .iter()
                .filter(|_| wants.contention)
                .map(|it| it.series())
                .sum::<usize>();
        }
        NodePolicyStatus {
            config: rule.name.clone(),
            observed_generation: rule.generation,
            matched_containers: matched.len() as u32,
            measured_containers: measured,
            series: series as u32,
            gaps: [
                self.source.gaps(index),
                self.others.gaps(index, rule),
                Vec::from_iter(wants.contention.then(|| self.contention.gap()).flatten()),
                Vec::from_iter(
                    (totals + coverages > 0 || wants.contention)
                        .then(|| self.overhead.budget.gap(rule.tier, wants.contention))
                        .flatten(),
                ),
                self.profiler.gaps(index),
                Vec::from_iter(
                    self.output
                        .queues()
                        .filter(|_| rule.samples() && wants.profiling && rule.session.is_none())
                        .and_then(|it| it.profiles_gap()),
                ),
                gaps.into_iter().collect(),
                self.named_gaps(&matched, index, wants),
            ]
            .concat(),
        }
    }

    /// Whether any source has something to measure.
    pub fn can_measure(&self) -> bool {
        let gets_more = |(index, rule): (usize, &Rule)| {
            Wants::of(rule, index).rdt() && self.others.gaps(index, rule).is_empty()
        };
        !self.source.counted.is_empty()
            || self.others.uncore.is_counting()
            || self.profiler.is_busy()
            || self.rules.iter().enumerate().any(gets_more)
    }

    /// One gap for each problem of the other sources, with who has it.
    fn named_gaps(&self, matched: &[Option<&Workload>], rule: usize, wants: Wants) -> Vec<Gap> {
        let mut names: BTreeMap<Gap, Vec<&str>> = BTreeMap::new();
        for workload in matched.iter().flatten() {
            let key = workload.cgroups[0];
            let of_others =
                self.others.problems(key, wants).map(|(source, it)| (source.into(), it));
            for (source, problem) in
                of_others.chain(self.profiler.problems(key, rule).filter(|_| wants.profiling))
            {
                let name = workload.identity.as_ref().map(|it| it.label.as_str());
                names.entry(gap(problem, Some(source))).or_default().extend(name);
            }
        }
        let describe = |(gap, names): (Gap, Vec<&str>)| {
            let (some, more) = names.split_at(names.len().min(MAX_NAMED));
            let more =
                if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            Gap { message: format!("{}: {}{more}", gap.message, some.join(", ")), ..gap }
        };
        names.into_iter().map(describe).collect()
    }

    /// The running containers that a rule selects, each with its workload if that was found.
    fn matched_by(&self, rule: &Rule) -> Vec<Option<&Workload>> {
        let Some(pods) = &self.pods else {
            return self
                .workloads
                .all
                .values()
                .filter(|it| !it.sandbox && it.ended.is_none())
                .map(Some)
                .collect();
        };
        let mut matched = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.deleted && rule.selects_pod(pod)) {
            for run in
                pod.runs.iter().filter(|run| run.running && rule.selects_container(&run.container))
            {
                // The status lags: a run whose cgroup was found and has gone is not missing.
                let workload = self.live_workload(pod, run);
                if workload.is_some() || !run.found {
                    matched.push(workload);
                }
            }
        }
        matched
    }

    fn live_workload(&self, pod: &Pod, run: &Run) -> Option<&Workload> {
        let mut containers =
            self.workloads.of_pod(&pod.key).iter().filter_map(|key| self.workloads.all.get(key));
        containers.find(|it| it.ended.is_none() && it.container_id() == Some(&run.id))
    }

    pub(super) fn refusal(&self, workload: &Workload) -> Option<Gap> {
        if workload.audit.seen == Seen::Elsewhere {
            let problem =
                isolation::left_out("a container that runs on isolated CPUs is left out".into());
            return Some(gap(&problem, None));
        }
        workload
            .cgroups
            .iter()
            .find_map(|&id| self.source.counters.refusal(id))
            .map(|problem| gap(problem, None))
    }
}

fn no_cgroup() -> Gap {
    Gap::new(
        "CgroupNotFound",
        "a running container has no cgroup in the hierarchy that perf events use",
        "Sandboxed runtimes such as Kata and gVisor make none. For others, check that the agent \
         sees the host's /sys/fs/cgroup.",
    )
}
