//! When workloads are read and reported, and when they are forgotten.

use std::time::{Duration, Instant};

use podpmu_pmu::cgroup::CgroupId;

use super::Engine;
use super::workloads::{Origin, Workload};
use crate::export::{Identity, Point, Report, Subject, unix_nanos};
use crate::plan::Rule;
use crate::session::name_of;
use crate::sources::NODE;
use crate::sources::contention::Neighbour;
use crate::sources::counters::isolation::Seen;

/// How long the counts of a container that has ended wait for its pod's status to name it.
const NAME_PATIENCE: Duration = Duration::from_secs(600);
/// How many such containers may wait.
const MAX_UNNAMED: usize = 4096;
const IDLE_INTERVAL: Duration = Duration::from_secs(30);

/// The first instant after `now` that is a whole number of intervals from `epoch`.
pub fn next_multiple(epoch: Instant, interval: Duration, now: Instant) -> Instant {
    let into_interval = now.saturating_duration_since(epoch).as_nanos() % interval.as_nanos();
    now + interval - Duration::from_nanos(into_interval as u64)
}

impl Engine {
    /// When the shortest interval next ends.
    pub fn next_interval_end(&self, now: Instant) -> Instant {
        next_multiple(
            self.epoch,
            Rule::of_policies(&self.rules).map(Rule::interval).min().unwrap_or(IDLE_INTERVAL),
            now,
        )
    }

    /// When [`Self::tick`] next has work.
    pub fn next_due(&self) -> Option<Instant> {
        let own = [
            self.settle_at,
            self.choose_at,
            self.source.replan_at,
            self.source.read_at,
            self.others.next_due(),
            self.contention.due,
            self.node_due,
        ];
        self.workloads.all.values().map(|workload| workload.due).chain(own).flatten().min()
    }

    /// Starts every workload's first interval at `now`.
    pub(super) fn schedule_all(&mut self, now: Instant) {
        self.schedule_node(now);
        for workload in self.workloads.all.values_mut().filter(|it| it.is_reported()) {
            let at_once = self.settle_at.filter(|_| self.output.reports_changes_at_once());
            workload.due = at_once.or(Some(now + workload.interval));
        }
    }

    pub(super) fn schedule_node(&mut self, now: Instant) {
        let interval = self.others.uncore.interval.into_iter().chain(self.profiler.interval).min();
        self.node_due = interval.map(|it| next_multiple(self.epoch, it, now));
    }

    pub(super) fn report_node(&mut self, closing: bool) {
        let peak =
            self.node_state.as_ref().and_then(|it| it.peak_bandwidth).or(self.peak_bandwidth);
        let mut points = self.others.close_node_interval(unix_nanos(), peak);
        points.extend(self.profiler.close_node_interval(unix_nanos()));
        if !points.is_empty() {
            let identity = &Identity::new(&self.node, &Subject::Node);
            self.output.add(&Report { key: NODE, identity, points: &points, closing });
        }
    }

    /// Reports what is due at `now`, or everything if this is the `last` time.
    pub fn tick(&mut self, now: Instant, last: bool) {
        self.settle_at.take_if(|time| *time <= now);
        let at_once = self.output.reports_changes_at_once();
        let reads_all = self.source.take_early_read(now);
        let node_is_due = self.node_due.is_some_and(|time| time <= now || last);
        let (mut due, mut to_read) = (Vec::new(), Vec::from_iter(node_is_due.then_some(NODE)));
        for (&key, workload) in &mut self.workloads.all {
            let ended = workload.ended.is_some();
            // Its part of a socket's traffic is known only when the node is next read.
            let hurries = ended && at_once && !workload.wants.estimate;
            let is_due = workload.due.is_some_and(|time| time <= now || last || hurries);
            if is_due {
                due.push(key);
            }
            let just_ended = ended && !std::mem::replace(&mut workload.read_since_end, true);
            if is_due || just_ended || reads_all {
                to_read.push(key);
            }
        }
        self.read(&to_read);
        if self.pods.is_none() {
            due.retain(|&key| !self.turns_out_to_be_sandbox(key));
        }
        self.report(&due, false);
        if node_is_due {
            self.report_node(false);
            self.schedule_node(now);
        }
        for key in due {
            if let Some(workload) = self.workloads.all.get_mut(&key) {
                workload.due = workload
                    .ended
                    .is_none()
                    .then(|| next_multiple(self.epoch, workload.interval, now));
            }
        }
        self.forget_ended(now);
        self.reconcile();
    }

    /// Without a pod's status, only its one process gives a pause container away.
    fn turns_out_to_be_sandbox(&mut self, key: CgroupId) -> bool {
        let Some(workload) = self.workloads.all.get_mut(&key) else { return false };
        if workload.container_id().is_some() && workload.account.is_unreported() {
            workload.sandbox =
                self.source.counters.cgroups().process_names(key).take(2).eq(["pause"]);
        }
        if workload.sandbox {
            workload.identity = None;
            self.stale.insert(key);
        }
        workload.sandbox
    }

    /// `closing` says that some of the series end here.
    pub(super) fn report(&mut self, keys: &[CgroupId], closing: bool) {
        let (time, now) = (unix_nanos(), Instant::now());
        let is_present = |it: &Neighbour| match &self.pods {
            // A static pod's key is not its UID.
            Some(pods) => pods
                .get(&it.uid)
                .or_else(|| pods.iter().find(|pod| pod.uid == it.uid))
                .is_some_and(|pod| !pod.excluded),
            None => true,
        };
        for &key in keys {
            let Some(Workload {
                identity: Some(identity),
                account,
                waits,
                audit,
                wants,
                cgroups,
                origin,
                appeared,
                ended,
                interval,
                ..
            }) = self.workloads.all.get_mut(&key)
            else {
                continue;
            };
            let mut waits = waits.as_mut().filter(|_| wants.contention);
            if self.source.isolation.is_some() {
                let before = audit.seen;
                let seen = audit.judge(self.source.counters.cgroups().scheduled_nanos(key));
                self.status_is_stale |= seen != before;
                if seen != Seen::OnCountedCpus {
                    account.discard_interval(time);
                    self.others.discard_cpu_time(key);
                    waits.take().into_iter().for_each(|it| it.discard_interval(time));
                }
            }
            self.output.add_profiles(identity, &self.profiler.take_profiles(key, None));
            let mut points: Vec<_> =
                account.close_interval(time).chain(self.others.close_interval(key, time)).collect();
            points.extend(self.profiler.close_interval(key, time));
            if let Some(waits) = waits.filter(|_| closing || self.contention.measures(cgroups)) {
                let (metrics, coverage) =
                    (&self.contention.metrics, waits.coverage(self.contention.exposure()));
                if coverage == Some(0.0) {
                    points.push(metrics.unmeasured(time));
                } else {
                    let closed = waits.close_interval(time, metrics, is_present);
                    points.extend(closed.map(|it| Point { coverage, ..it }));
                }
            }
            let describe =
                || origin.run(self.pods.as_ref()).map(|(pod, run)| (name_of(pod, run), *appeared));
            self.history.record(key, now, *interval, &points, describe);
            if !points.is_empty() {
                let closing = closing || ended.is_some();
                self.output.add(&Report { key, identity, points: &points, closing });
            }
        }
        if !keys.is_empty() {
            let live = self
                .workloads
                .all
                .values()
                .filter(|it| it.is_reported() && it.ended.is_none())
                .count();
            self.health.set_workloads(live);
            self.output.queues().inspect(|it| it.metrics.limit(live));
        }
    }

    /// Ended workloads have just been read, so they go unless a report or a name is still to come.
    fn forget_ended(&mut self, now: Instant) {
        let (mut done, mut waiting) = (Vec::new(), 0);
        for (&key, workload) in self.workloads.all.iter().rev() {
            let (Some(ended), None) = (workload.ended, workload.due) else { continue };
            if workload.identity.is_none()
                && (!workload.account.is_empty() || self.profiler.has_samples(key))
            {
                let pod_is_gone = match (&workload.origin, &self.pods) {
                    (Origin::Container { pod, .. }, Some(pods)) => {
                        pods.get(pod).is_some_and(|pod| pod.deleted)
                    }
                    _ => true,
                };
                waiting += 1;
                if !pod_is_gone && waiting <= MAX_UNNAMED && now < ended + NAME_PATIENCE {
                    continue;
                }
                self.health.dropped("unnamed", 1);
            }
            done.push(key);
        }
        for &key in &done {
            self.hand_out_samples(key);
            self.others.forget(key);
            self.profiler.forget(key);
        }
        for workload in done.into_iter().filter_map(|key| self.workloads.remove(key)) {
            self.contention.select(&workload.cgroups, false);
            workload
                .cgroups
                .into_iter()
                .for_each(|cgroup| self.source.counters.select(cgroup, [].into(), 0));
        }
        if let Some(pods) = &mut self.pods
            && pods.forget_deleted(|pod| !self.workloads.of_pod(pod).is_empty())
        {
            self.choose_at = Some(now);
        }
    }
}
