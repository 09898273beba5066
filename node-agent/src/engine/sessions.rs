//! Answers `kubectl podpmu`.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use podpmu_crds::session::{Answer, Reading, Request, Samples, Scope, Threads, Trace};
use podpmu_crds::{AgentConfigSpec, Gap, Sampling};
use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::events::Encoding;
use podpmu_pmu::threads::ThreadTotals;
use serde::Serialize;

use super::verdict::Verdict;
use super::workloads::Workload;
use super::{Engine, Update};
use crate::export::profile::{Pprof, folded};
use crate::export::{gzip, unix_nanos};
use crate::plan::{Rule, SessionId, Wants};
use crate::session::{MAX_THREADS, Session, Tab, ThreadWatch, name_of};
use crate::sources::counters::isolation::Seen;

fn line(answer: Answer<impl Serialize>) -> String {
    serde_json::to_string(&answer).unwrap_or_default()
}

impl Engine {
    pub fn answer(&mut self, id: SessionId, request: Request) -> String {
        match request {
            Request::Watch { scope, sets } => {
                let spec = AgentConfigSpec { sets, ..Default::default() };
                line(self.open(id, scope, spec, false).and_then(|()| self.read_tabs(id)))
            }
            Request::Read => line(self.read_tabs(id)),
            Request::ReadThreads { name } => line(self.read_threads(id, &name.unwrap_or_default())),
            Request::History => line(self.traces(id)),
            Request::Profile { scope, sampling, pprof } => {
                let sampling = Sampling::checked(&[sampling]).map_err(|it| it.to_string());
                let spec =
                    sampling.map(|sampling| AgentConfigSpec { sampling, ..Default::default() });
                line(
                    spec.and_then(|it| self.open(id, scope, it, pprof))
                        .and_then(|()| self.read_samples(id, false)),
                )
            }
            Request::ReadSamples { last } => line(self.read_samples(id, last)),
            Request::Doctor => line(Ok(&self.checks)),
        }
    }

    pub fn hang_up(&mut self, id: SessionId) {
        if self.sessions.remove(&id).is_some() {
            self.absorb([Update::Sessions]);
        }
    }

    fn open(
        &mut self,
        id: SessionId,
        scope: Scope,
        spec: AgentConfigSpec,
        pprof: bool,
    ) -> Answer<()> {
        if !self.is_informed() {
            return Err("the agent has not heard from the API server yet. Try again.".into());
        }
        let session = Session {
            rule: Rule::of_session(id, scope, spec),
            threads: ThreadWatch::default(),
            samples: Samples::default(),
            pprof: pprof.then(Pprof::default),
        };
        self.sessions.insert(id, session);
        self.absorb([Update::Sessions]);
        let (index, rule) = self.rule_of(id)?;
        let gets_nothing = rule.samples() && !self.profiler.has_sampler(index);
        match &rule.idle {
            Some(gap) => Err(gap.to_string()),
            None if gets_nothing => {
                Err(Vec::from_iter(self.profiler.gaps(index).iter().map(Gap::to_string)).join(" "))
            }
            None => Ok(()),
        }
    }

    /// Gives a workload a tab for each session that sees it, with the policies' events too.
    pub(super) fn keep_tabs(&mut self, key: CgroupId, verdict: &Verdict, is_timed: bool) {
        let Some(Workload { tabs, .. }) = self.workloads.all.get_mut(&key) else { return };
        let mut old = std::mem::take(tabs);
        for &index in &verdict.sessions {
            let id = self.rules[index].session_id().unwrap_or_default();
            let mut tab =
                old.extract_if(.., |it| it.session == id).next().unwrap_or_else(|| Tab::new(id));
            let series = BTreeSet::from_iter(
                self.source.plan.grants[index].series.iter().chain(&verdict.series),
            );
            let counted = series.into_iter().filter_map(|it| self.source.counted.get(it));
            tab.account.keep(counted.map(|it| (Rc::clone(it), unix_nanos())));
            tab.waits = is_timed.then(|| tab.waits.take().unwrap_or_default());
            tabs.push(tab);
        }
    }

    /// A pod that has been excluded since is left out.
    fn traces(&self, id: SessionId) -> Answer<Vec<Trace>> {
        let scope = self.rule_of(id)?.1.session.as_ref().map(|it| &it.1);
        let mut traces =
            self.history.traces(Instant::now(), |it| scope.is_some_and(|scope| scope.has(it)));
        let pods = self.pods.iter().flat_map(|it| it.iter());
        let excluded = BTreeSet::from_iter(pods.filter(|it| it.excluded).map(|it| &it.uid));
        traces.retain(|it| !excluded.contains(&it.name.pod_uid));
        Ok(traces)
    }

    /// With its position.
    fn rule_of(&self, id: SessionId) -> Answer<(usize, &Rule)> {
        let found = self.rules.iter().enumerate().find(|it| it.1.session_id() == Some(id));
        found.ok_or_else(|| "nothing is being watched".into())
    }

    /// The running workloads that a session sees, sorted.
    fn watched(&self, id: SessionId) -> Vec<CgroupId> {
        let all = self
            .workloads
            .all
            .iter()
            .filter(|(_, it)| it.ended.is_none() && it.tabs.iter().any(|it| it.session == id));
        all.map(|it| *it.0).collect()
    }

    fn gaps_of(&self, id: SessionId) -> Answer<Vec<Gap>> {
        Ok(self.policy_status(self.rule_of(id)?.0).gaps)
    }

    fn read_tabs(&mut self, id: SessionId) -> Answer<Reading> {
        // What takes files to read is for one who asks about NUMA, as `why` does of one pod.
        let (keys, in_depth) = (self.watched(id), Wants::of(self.rule_of(id)?.1, 0).numa);
        self.read(&keys);
        let (now, tree, mut containers) =
            (Instant::now(), self.source.counters.cgroups(), Vec::new());
        for key in keys {
            let Some(workload) =
                self.workloads.all.get(&key).filter(|it| self.refusal(it).is_none())
            else {
                continue;
            };
            let name = workload.origin.run(self.pods.as_ref()).map(|(pod, run)| name_of(pod, run));
            let scheduled = self.source.isolation.as_ref().map(|_| tree.scheduled_nanos(key));
            let tabs = self.workloads.all.get_mut(&key).into_iter().flat_map(|it| &mut it.tabs);
            for tab in tabs.filter(|it| it.session == id) {
                let is_whole =
                    scheduled.is_none_or(|it| tab.audit.judge(it) == Seen::OnCountedCpus);
                let usage = tab.close(now, self.others.rdt_totals(key), &self.source.topology);
                let Some((mut usage, name)) = usage.zip(name.clone()).filter(|_| is_whole) else {
                    continue;
                };
                let resident = in_depth.then(|| tree.resident_by_node(key)).flatten();
                usage.numa_memory = resident
                    .into_iter()
                    .flatten()
                    .map(|(node, bytes)| (node, bytes as f64))
                    .collect();
                usage.numa_cpu.retain(|_, _| in_depth);
                // A wait is booked when it ends, which a starved thread's may not for a long time.
                if in_depth && usage.events.get("cpu-clock") == Some(&0.0) {
                    let threads = tree
                        .threads(key)
                        .into_iter()
                        .take(MAX_THREADS)
                        .filter_map(ThreadTotals::of);
                    usage.starved_threads = threads.filter(|it| it.is_runnable).count() as u32;
                }
                usage.name = name;
                containers.push(usage);
            }
        }
        Ok(Reading { containers, gaps: self.gaps_of(id)? })
    }

    /// Cycles and instructions on each kind of core, if they count here.
    fn ipc_events(&self) -> Vec<[Encoding; 2]> {
        let encodings = |event| {
            let counted = self.source.portable(event).filter(|it| it.proven.get());
            let ids = counted.iter().flat_map(|it| it.recipe.inputs());
            Vec::from_iter(ids.filter_map(|id| {
                Some(self.source.plan.counters().find(|it| it.id == *id)?.encoding.clone())
            }))
        };
        encodings("cycles").into_iter().zip(encodings("instructions")).map(Into::into).collect()
    }

    fn read_threads(&mut self, id: SessionId, name: &str) -> Answer<Threads> {
        // This also shows whether the hardware counts at all.
        let mut gaps = self.read_tabs(id)?.gaps;
        let (mut threads, ipc) = (Vec::new(), self.ipc_events());
        for key in self.watched(id) {
            let Some((_, run)) = self.workloads.all[&key].origin.run(self.pods.as_ref()) else {
                continue;
            };
            threads.extend(
                self.source
                    .counters
                    .cgroups()
                    .threads(key)
                    .into_iter()
                    .map(|it| (run.container.as_str(), it)),
            );
        }
        if threads.is_empty() {
            let remedy = "If the pod runs, let the agent see the host's processes: set the chart's profiling.enabled to true.";
            gaps.push(Gap::new("NoThreads", "the agent sees no thread of it", remedy));
        }
        let session = self.sessions.get_mut(&id).ok_or("the session has ended")?;
        let read = session.threads.read(&threads, name, &ipc).map_err(|it| it.to_string())?;
        Ok(Threads { gaps: [gaps, read.gaps].concat(), ..read })
    }

    /// Moves a workload's samples to the sessions that have asked for them.
    pub(super) fn hand_out_samples(&mut self, key: CgroupId) {
        let Some(Workload { identity: Some(identity), tabs, .. }) = self.workloads.all.get(&key)
        else {
            return;
        };
        for tab in tabs {
            let Some(session) = self.sessions.get_mut(&tab.session) else { continue };
            for profile in self.profiler.take_profiles(key, Some(tab.session)) {
                session.samples.count += profile.samples.len() as u64;
                session.samples.unit = profile.unit.into();
                folded::write(&mut session.samples.folded, identity, &profile);
                session.pprof.iter_mut().for_each(|it| it.add(identity, &profile));
            }
        }
    }

    fn read_samples(&mut self, id: SessionId, last: bool) -> Answer<Samples> {
        let keys = self.watched(id);
        self.collect_samples(true);
        keys.iter().for_each(|&key| self.hand_out_samples(key));
        let (gaps, lost) = (self.gaps_of(id)?, self.profiler.take_lost(id));
        let session = self.sessions.get_mut(&id).ok_or("the session has ended")?;
        let pod = session.rule.session.as_ref().and_then(|it| it.1.pod_uid.as_ref());
        let pod_is_gone =
            self.pods.iter().flat_map(|it| it.iter()).all(|it| it.deleted || Some(&it.uid) != pod);
        let must_end =
            (pod_is_gone && keys.is_empty()) || session.pprof.as_ref().is_some_and(Pprof::is_full);
        let pprof = session.pprof.take_if(|_| last).map(|it| gzip(&it.encode())).transpose();
        Ok(Samples {
            lost,
            pprof: pprof.map_err(|it| it.to_string())?.map(|it| BASE64_STANDARD.encode(it)),
            must_end,
            gaps,
            ..std::mem::take(&mut session.samples)
        })
    }
}
