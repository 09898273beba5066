//! Wakes the engine for whatever happens, and publishes its status.

use std::collections::BTreeSet;
use std::future::pending;
use std::os::fd::AsRawFd;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use podpmu_crds::{NodeStatus, printable};
use podpmu_pmu::cpus::Hotplug;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::Signal;
use tokio::sync::mpsc::Receiver;

use crate::cluster::{Cluster, Report};
use crate::engine::{Engine, Update};
use crate::export::clock;
use crate::export::otlp::{EXPORT_FAILING, PROFILES_REFUSED, Queues};
use crate::session::Call;

pub async fn stopped([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
}

#[expect(
    deprecated,
    reason = "its successor is unsafe, and with an owned descriptor this is sound"
)]
pub fn readable<T: AsRawFd>(owned: T) -> std::io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(owned, Interest::READABLE)
}

pub struct Agent {
    engine: Engine,
    cluster: Option<Cluster>,
    calls: Option<Receiver<Call>>,
    hotplug: AsyncFd<Hotplug>,
    signals: [Signal; 2],
    logged: BTreeSet<String>,
}

impl Agent {
    pub fn new(
        engine: Engine,
        cluster: Option<Cluster>,
        calls: Option<Receiver<Call>>,
        hotplug: AsyncFd<Hotplug>,
        signals: [Signal; 2],
    ) -> Self {
        Self { engine, cluster, calls, hotplug, signals, logged: BTreeSet::new() }
    }

    /// In a cluster the agent stays, to say why in its status and to wait for other policies.
    pub fn refuse_to_count_nothing(&self) -> Result<()> {
        if self.cluster.is_some() || self.engine.can_measure() {
            return Ok(());
        }
        let status = self.engine.status();
        let gaps: Vec<_> = status.policies.into_iter().flat_map(|policy| policy.gaps).collect();
        match gaps.iter().find(|gap| gap.reason == "PermissionDenied") {
            Some(gap) => bail!("{}. {}", gap.message, gap.remedy),
            None => bail!(
                "nothing can be counted. {}",
                Vec::from_iter(gaps.iter().map(ToString::to_string)).join(" ")
            ),
        }
    }

    pub async fn run(&mut self, mut intervals_left: Option<u64>) -> Result<()> {
        let [cgroups, rings] =
            self.engine.descriptors().map(|it| readable(it.try_clone_to_owned()?));
        let (cgroups, rings, queues) = (cgroups?, rings?, self.engine.output.queues().cloned());
        let mut interval_end = self.engine.next_interval_end(Instant::now());
        self.publish_status();
        loop {
            let wake = self.engine.next_due().map_or(interval_end, |due| due.min(interval_end));
            let (mut updates, mut calls, mut stop) = (Vec::new(), Vec::new(), false);
            let (mut cpus_changed, mut ring_is_filling) = (false, false);
            let round = self.engine.samples_due().unwrap_or(wake);
            tokio::select! {
                () = tokio::time::sleep_until(wake.min(round).min(self.engine.overhead.due).into()) => {}
                ready = cgroups.readable() => ready?.clear_ready(),
                ready = rings.readable() => {
                    ready?.clear_ready();
                    ring_is_filling = true;
                }
                () = receive(self.cluster.as_mut().map(|it| &mut it.updates), &mut updates) => {}
                () = receive(self.calls.as_mut(), &mut calls) => {}
                () = export_changed(queues.as_ref()) => self.publish_status(),
                ready = self.hotplug.readable() => {
                    ready?.clear_ready();
                    cpus_changed = self.hotplug.get_ref().take();
                }
                () = stopped(&mut self.signals) => stop = true,
            }
            self.engine.absorb(updates.into_iter().chain(cpus_changed.then_some(Update::Cpus)));
            for call in calls {
                match call {
                    Call::Request(id, request, reply) => {
                        drop(reply.send(self.engine.answer(id, *request)))
                    }
                    Call::Hangup(id) => self.engine.hang_up(id),
                }
            }

            let now = Instant::now();
            if now >= self.engine.overhead.due {
                self.engine.keep_to_budget(now);
            }
            let must_restart = queues.is_some() && clock::lead() > clock::MAX_LEAD;
            stop |= must_restart;
            if ring_is_filling || now >= round {
                self.engine.collect_samples(false);
                self.engine.output.flush_profiles()?;
            }
            if self.engine.output.is_full() {
                tracing::warn!("the profile is as large as it may get, so the run ends here");
                stop = true;
            }
            let interval_ended = now >= interval_end;
            if interval_ended {
                intervals_left = intervals_left.map(|left| left - 1);
                stop |= intervals_left == Some(0);
            }
            if stop || now >= wake {
                self.engine.tick(now, stop);
                self.engine.output.print(interval_ended)?;
                if self.engine.take_status_change() {
                    self.publish_status();
                }
            }
            ensure!(
                !must_restart,
                "the clock was set back by more than {:?}, so the totals must start again. Restart the agent; Kubernetes does that by itself.",
                clock::MAX_LEAD
            );
            if stop {
                return Ok(self.engine.output.finish()?);
            }
            interval_end = self.engine.next_interval_end(now);
        }
    }

    fn publish_status(&mut self) {
        let status = self.engine.status();
        self.log_news(&status);
        if let Some(cluster) = self.cluster.as_ref().filter(|_| self.engine.is_informed()) {
            let report = Some(Report::new(status, self.engine.revision));
            cluster.status.send_if_modified(|old| std::mem::replace(old, report) != *old);
        }
    }

    /// Logs each gap, and each reason to count without BPF, once for as long as it holds.
    fn log_news(&mut self, status: &NodeStatus) {
        let gaps = status.policies.iter().flat_map(|policy| &policy.gaps).chain(&status.gaps);
        // The sender logs its own.
        let gaps = gaps
            .filter(|gap| ![EXPORT_FAILING, PROFILES_REFUSED].contains(&gap.reason.as_str()))
            .map(|gap| format!("not measured: {gap}"));
        let fallbacks = status.events.iter().filter_map(|event| event.backend_reason.as_ref());
        let news: BTreeSet<_> = gaps
            .chain(fallbacks.map(|why| format!("counting with the cgroup back end: {why}")))
            .collect();
        news.difference(&self.logged).for_each(|line| tracing::warn!("{}", printable(line, 2000)));
        self.logged = news;
    }
}

async fn receive<T>(from: Option<&mut Receiver<T>>, received: &mut Vec<T>) {
    let Some(from) = from else { return pending().await };
    if from.recv_many(received, usize::MAX).await == 0 {
        pending().await
    }
}

async fn export_changed(queue: Option<&Queues>) {
    match queue {
        Some(queue) => queue.gap_changed().await,
        None => pending().await,
    }
}
