//! Brings each stale workload's name, series and counters in line with the rules.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use podpmu_pmu::cgroup::CgroupId;
use podpmu_pmu::monotonic_nanos;

use super::verdict::{Known, Verdict};
use super::workloads::{Origin, Workload};
use super::{Engine, SETTLE};
use crate::export::{Identity, Subject, unix_nanos};
use crate::plan::Wants;
use crate::sources::contention::WaitAccount;
use crate::sources::counters::Account;
use crate::sources::counters::isolation::Audit;

impl Engine {
    pub(super) fn reconcile(&mut self) {
        let stale = std::mem::take(&mut self.stale);
        stale.iter().for_each(|&key| self.recognise(key));
        let decide = |key| Some((key, self.decide(key, self.workloads.all.get(&key)?)));
        let decisions: Vec<_> = stale.into_iter().filter_map(decide).collect();

        // A series starts and ends at a read: what a workload gains must not bring earlier counts,
        // and what it loses gets a last report.
        let (mut changing, mut losing) = (Vec::new(), Vec::new());
        for (key, (verdict, _)) in &decisions {
            let workload = &self.workloads.all[key];
            let kept = self.kept(workload, verdict);
            let loses = workload.is_reported()
                && (kept < workload.account.series().count()
                    || !workload.wants.has_same_series(verdict.wants)
                    || self.profiler.would_change(*key, &verdict.profilers));
            if loses {
                losing.push(*key);
            }
            let is_counted = !workload.account.is_empty() || !workload.tabs.is_empty();
            let gains = kept < verdict.series.len()
                || (verdict.wants.contention && !workload.wants.contention);
            if loses || (is_counted && gains) {
                changing.push(*key);
            }
        }
        if !changing.is_empty() {
            self.read(&changing);
            self.report(&losing, true);
        }
        for (key, (verdict, identity)) in decisions {
            self.enforce(key, &verdict, identity);
        }
        self.status_is_stale |= self.source.counters.commit();
        self.status_is_stale |= self.others.commit(self.source.counters.cgroups());
    }

    /// How many of the verdict's series the workload has already.
    fn kept(&self, workload: &Workload, verdict: &Verdict) -> usize {
        let wanted = verdict.series.iter().filter_map(|it| self.source.counted.get(it));
        wanted.filter(|wanted| workload.account.series().any(|it| it.is(wanted))).count()
    }

    /// A sandbox's ID never reaches the pod's status. But a status that names one container also
    /// names every older one that still runs, so whatever is older and unnamed is the sandbox.
    fn recognise(&mut self, key: CgroupId) {
        let Some(Workload { origin: Origin::Container { pod, id }, .. }) =
            self.workloads.all.get(&key)
        else {
            return;
        };
        let Some(known) = self.pods.as_mut().and_then(|pods| pods.get_mut(pod)) else { return };
        let named = |key: &CgroupId| {
            self.workloads.all[key].container_id().is_some_and(|id| known.run(id).is_some())
        };
        let (is_named, younger_is_named) =
            (named(&key), self.workloads.of_pod(pod).iter().any(|it| *it > key && named(it)));
        known.runs.iter_mut().filter(|run| run.id == *id).for_each(|run| run.found = true);
        if let Some(workload) = self.workloads.all.get_mut(&key) {
            workload.sandbox =
                !is_named && (workload.sandbox || (younger_is_named && workload.ended.is_none()));
        }
    }

    fn decide(&self, key: CgroupId, workload: &Workload) -> (Verdict, Option<Identity>) {
        let (known, subject) = match (&workload.origin, &self.pods) {
            _ if workload.sandbox => return (Verdict::nothing(), None),
            (Origin::Cgroup(path), _) => (Known::Nothing, Some(Subject::Cgroup { path, id: key })),
            (Origin::Container { pod, id }, None) => {
                (Known::Nothing, Some(Subject::Bare { pod, id }))
            }
            (Origin::Container { pod, id }, Some(pods)) => {
                match pods.get(pod).map(|pod| (pod, pod.run(id))) {
                    Some((pod, Some(run))) => {
                        (Known::Run(pod, run), Some(Subject::Container { pod, run }))
                    }
                    Some((pod, None)) => (Known::Pod(pod), None),
                    None => (Known::Nothing, None),
                }
            }
        };
        let mut verdict = Verdict::of(known, &self.rules, &self.source.plan);
        if subject.is_none() {
            // It may be a pause container, which must not take an RMID.
            verdict.wants = Wants { contention: verdict.wants.contention, ..Wants::default() };
        } else if self.source.counters.cgroups().has_children(key) {
            // Its threads and its traffic are also those of the workloads below it.
            verdict.wants = Wants {
                numa: verdict.wants.numa,
                profiling: verdict.wants.profiling,
                ..Wants::default()
            };
        }
        let identity = subject
            .filter(|_| {
                !verdict.series.is_empty() || verdict.wants.any() || !verdict.profilers.is_empty()
            })
            .map(|it| Identity::new(&self.node, &it));
        (verdict, identity)
    }

    fn enforce(&mut self, key: CgroupId, verdict: &Verdict, identity: Option<Identity>) {
        let gains =
            self.workloads.all.get(&key).is_some_and(|it| {
                !it.is_reported() || self.kept(it, verdict) < verdict.series.len()
            });
        let is_timed = verdict.wants.contention
            || verdict.sessions.iter().any(|&it| self.rules[it].times_waits());
        let cgroups = self.workloads.all.get(&key).map(|it| &it.cgroups);
        let is_timed = cgroups.is_some_and(|it| self.contention.select(it, is_timed));
        self.keep_tabs(key, verdict, is_timed);
        let Some(workload) = self.workloads.all.get_mut(&key) else { return };
        let (monotonic, unix, born) = (monotonic_nanos(), unix_nanos(), workload.born.take());
        workload.account.keep(verdict.series.iter().filter_map(|index| {
            let counted = self.source.counted.get(index)?;
            let start = born
                .zip(counted.from_birth_since)
                .map_or(monotonic, |(born, since)| born.max(since));
            Some((Rc::clone(counted), unix.saturating_sub(monotonic.saturating_sub(start))))
        }));

        let accounts = workload.tabs.iter().map(|it| &it.account).chain([&workload.account]);
        let mut counters = BTreeSet::from_iter(
            accounts.flat_map(Account::series).flat_map(|it| it.recipe.inputs()),
        );
        match &self.source.isolation {
            Some((clock, _)) if !counters.is_empty() => {
                counters.insert(clock);
                let now = || self.source.counters.cgroups().scheduled_nanos(key);
                workload.audit.scheduled = workload.audit.scheduled.or_else(now);
            }
            _ => workload.audit = Audit::default(),
        }
        let counters: Rc<[_]> = counters.into_iter().copied().collect();
        workload
            .cgroups
            .iter()
            .for_each(|&it| self.source.counters.select(it, Rc::clone(&counters), verdict.tier));

        self.others.select(key, verdict.wants, &workload.cgroups, workload.container_id());
        self.profiler.select(
            key,
            &verdict.profilers,
            &workload.cgroups,
            self.source.counters.cgroups(),
            identity.is_some(),
        );
        if is_timed && verdict.wants.contention {
            let account = workload.waits.get_or_insert_with(|| WaitAccount::new(unix).into());
            if !workload.wants.contention {
                account.reopen(unix, self.contention.exposure());
            }
        }
        workload.wants = verdict.wants;
        workload.identity = identity;
        workload.interval = verdict.interval;
        let now = Instant::now();
        workload.due = workload.is_reported().then(|| {
            let regular = super::report::next_multiple(self.epoch, verdict.interval, now);
            let first = (gains && self.output.reports_changes_at_once())
                .then(|| *self.settle_at.get_or_insert(now + SETTLE));
            [workload.due, first].into_iter().flatten().fold(regular, Instant::min)
        });
    }
}
