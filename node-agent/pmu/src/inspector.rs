//! A thread for looking into other processes.
//!
//! A container's file can hang whoever reads it, so the caller waits only so long, and then leaves
//! the thread behind and gets another. These threads alone keep the capabilities for the job. They
//! are outside the Landlock domain, from which no other process can be looked into.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use rustix::thread::CapabilitySet;

use crate::{Problem, privileges};

/// Threads that may hang before no more are started.
const MAX_THREADS: usize = 32;

pub type Job<T = ()> = Box<dyn FnOnce() -> T + Send>;

#[derive(Debug, PartialEq)]
pub enum Ending<T> {
    /// With the time that it took.
    Done(T, Duration),
    /// It may still be running.
    Overdue,
    NotStarted,
}

/// One worker's go at a list of jobs.
struct Shift<T> {
    waiting: VecDeque<Job<T>>,
    endings: Vec<Ending<T>>,
    started: Instant,
    is_busy: bool,
}

/// For what jobs share. No panic leaves any of that half changed.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Shift<T> {
    fn work(shared: &Mutex<Self>, deadline: Option<Instant>) {
        loop {
            let (mut shift, now) = (lock(shared), Instant::now());
            let Some(job) = shift.waiting.pop_front_if(|_| deadline.is_none_or(|it| now < it))
            else {
                return;
            };
            (shift.started, shift.is_busy) = (now, true);
            drop(shift);
            let ending = Ending::Done(job(), now.elapsed());
            let mut shift = lock(shared);
            shift.endings.push(ending);
            (shift.started, shift.is_busy) = (Instant::now(), false);
        }
    }
}

pub struct Inspector {
    /// To a thread that only starts the others, since they inherit its rights.
    parent: Sender<(Receiver<Job>, Arc<()>)>,
    worker: Option<Sender<Job>>,
    /// Each worker holds a clone.
    census: Arc<()>,
}

impl Inspector {
    pub fn start() -> Result<Self, Problem> {
        let kept = CapabilitySet::SYS_PTRACE // /proc/PID/maps and /proc/PID/root
            | CapabilitySet::DAC_READ_SEARCH
            | CapabilitySet::SYSLOG // the addresses in /proc/kallsyms
            | CapabilitySet::PERFMON
            | CapabilitySet::SYS_ADMIN; // uprobes, on recent kernels
        let (parent, orders) = channel::<(Receiver<Job>, Arc<()>)>();
        let (report, started) = sync_channel(1);
        let thread = || Builder::new().name("inspector".into());
        let failed = |error: &dyn std::fmt::Display| Problem::kernel("start a thread", error);
        let serve = move || {
            report.send(privileges::keep_capabilities(kept)).ok();
            for (jobs, alive) in orders {
                let work = move || {
                    jobs.into_iter().for_each(|job| job());
                    drop(alive);
                };
                thread().spawn(work).ok();
            }
        };
        thread().spawn(serve).map_err(|error| failed(&error))?;
        started.recv().map_err(|error| failed(&error))??;
        Ok(Self { parent, worker: None, census: Arc::default() })
    }

    /// Runs the jobs in order, with one wait for them all, and starts none after `deadline`.
    pub fn run_all<T: Send + 'static>(
        &mut self,
        jobs: Vec<Job<T>>,
        limit: Duration,
        deadline: Option<Instant>,
    ) -> Vec<Ending<T>> {
        let (count, mut endings) = (jobs.len(), Vec::new());
        let mut waiting = VecDeque::from(jobs);
        while !waiting.is_empty() && deadline.is_none_or(|it| Instant::now() < it) {
            let Some(worker) = self.worker.take().or_else(|| self.hire()) else { break };
            let shift = Arc::new(Mutex::new(Shift {
                waiting,
                endings,
                started: Instant::now(),
                is_busy: false,
            }));
            let ((done, is_done), shared) = (sync_channel::<()>(0), Arc::clone(&shift));
            let work = move || {
                Shift::work(&shared, deadline);
                drop(done);
            };
            worker.send(Box::new(work)).ok();
            let left = || limit.saturating_sub(lock(&shift).started.elapsed());
            let mut has_ended = false;
            while !has_ended && !left().is_zero() {
                has_ended = is_done.recv_timeout(left()) == Err(RecvTimeoutError::Disconnected);
            }
            let mut shift = lock(&shift);
            (waiting, endings) =
                (std::mem::take(&mut shift.waiting), std::mem::take(&mut shift.endings));
            if shift.is_busy {
                endings.push(Ending::Overdue);
            } else {
                self.worker = Some(worker);
            }
        }
        endings.resize_with(count, || Ending::NotStarted);
        endings
    }

    fn hire(&self) -> Option<Sender<Job>> {
        let (worker, jobs) = channel();
        let has_room = Arc::strong_count(&self.census) <= MAX_THREADS;
        (has_room && self.parent.send((jobs, Arc::clone(&self.census))).is_ok()).then_some(worker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_hangs_holds_up_no_other() {
        let mut inspector = Inspector::start().unwrap();
        let (_never, wait) = channel::<()>();
        let jobs: Vec<Job<bool>> =
            vec![Box::new(|| true), Box::new(move || wait.recv().is_ok()), Box::new(|| true)];
        let endings = inspector.run_all(jobs, Duration::from_millis(500), None);
        assert!(matches!(
            endings[..],
            [Ending::Done(true, _), Ending::Overdue, Ending::Done(true, _)]
        ));
        let late = inspector.run_all(vec![Box::new(|| ())], Duration::MAX, Some(Instant::now()));
        assert_eq!(late, [Ending::NotStarted]);
    }
}
