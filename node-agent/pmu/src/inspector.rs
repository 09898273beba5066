//! A thread for looking into other processes.
//!
//! A container's file can hang whoever reads it, so the caller waits only so long, and then leaves
//! the thread behind and gets another. These threads alone keep the capabilities for the job. They
//! are outside the Landlock domain, from which no other process can be looked into.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::Builder;
use std::time::Duration;

use rustix::thread::CapabilitySet;

use crate::{Problem, privileges};

/// Threads that may hang before no more are started.
const MAX_THREADS: usize = 32;

type Job = Box<dyn FnOnce() + Send>;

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

    /// Gives nothing if the job takes longer than `limit`.
    pub fn run<T: Send + 'static>(
        &mut self,
        limit: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let worker = self.worker.take().or_else(|| self.hire())?;
        let (answer, result) = sync_channel(1);
        worker.send(Box::new(move || drop(answer.send(job())))).ok()?;
        let result = result.recv_timeout(limit).ok()?;
        self.worker = Some(worker);
        Some(result)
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
        assert_eq!(inspector.run(Duration::from_millis(1), move || wait.recv()), None);
        assert_eq!(inspector.run(Duration::from_secs(60), || 7), Some(7));
    }
}
