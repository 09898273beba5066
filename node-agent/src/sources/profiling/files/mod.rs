//! Reaches containers' files on the inspector's thread, within limits of time and memory.

mod shelf;
mod visit;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use podpmu_pmu::cgroup::Extent;
use podpmu_pmu::inspector::{Ending, Inspector, Job, lock};
use podpmu_pmu::process::{self, Mapping};
use podpmu_pmu::{Problem, Reason};

pub use self::shelf::{Shelf, content_of};
use self::visit::Keys;
pub use self::visit::Visit;

const JOB_LIMIT: Duration = Duration::from_secs(2);
/// Longer than any interval, in each of which a lasting problem is met anew.
const PROBLEM_LIFETIME: Duration = Duration::from_secs(150);

/// Time that may be spent: a share of all time, and a burst on top of that.
struct Allowance {
    one_in: u32,
    burst: Duration,
    /// When what has been spent will have been earned.
    even_at: Instant,
}

impl Allowance {
    fn new(one_in: u32, burst_seconds: u64) -> Self {
        Self { one_in, burst: Duration::from_secs(burst_seconds), even_at: Instant::now() }
    }

    fn is_spent(&self, now: Instant) -> bool {
        self.even_at > now + self.burst * self.one_in
    }

    fn spend(&mut self, now: Instant, time: Duration) {
        self.even_at = self.even_at.max(now) + time * self.one_in;
    }
}

/// The way into one container.
pub struct Door {
    /// Where to find processes that may have the root of one that has gone.
    pub extent: Extent,
    /// Lent to each job. One that hangs has them still, which shuts the door until it returns.
    keys: Arc<Mutex<Keys>>,
    allowance: Allowance,
    pub problem: Option<Problem>,
    /// When that was last met, and whether the status has yet to hear of a change.
    troubled_at: Instant,
    is_news: bool,
}

impl Default for Door {
    fn default() -> Self {
        Self {
            extent: Extent::default(),
            keys: Arc::default(),
            allowance: Allowance::new(20, 4),
            problem: None,
            troubled_at: Instant::now(),
            is_news: false,
        }
    }
}

impl Door {
    pub fn complain(&mut self, problem: Problem) {
        self.is_news |= self.problem.as_ref() != Some(&problem);
        (self.problem, self.troubled_at) = (Some(problem), Instant::now());
    }

    /// Whether the problem has changed. One that is not met again passes.
    pub fn take_news(&mut self) -> bool {
        let has_passed =
            self.problem.take_if(|_| self.troubled_at.elapsed() > PROBLEM_LIFETIME).is_some();
        std::mem::take(&mut self.is_news) || has_passed
    }
}

pub struct Files {
    inspector: Inspector,
    allowance: Allowance,
    shelf: Shelf,
}

impl Files {
    pub fn new(inspector: Inspector) -> Self {
        Self { inspector, allowance: Allowance::new(4, 10), shelf: Shelf::default() }
    }

    /// For what no container controls.
    pub fn trusted<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        match self.inspector.run_all(vec![Box::new(job)], 15 * JOB_LIMIT, None).pop()? {
            Ending::Done(result, _) => Some(result),
            _ => None,
        }
    }

    /// Gives each job's result, unless it was not run to its end. None starts after `deadline`.
    pub fn run_all<T: Send + 'static>(
        &mut self,
        jobs: Vec<(&mut Door, impl FnOnce(&mut Visit<'_>) -> T + Send + 'static)>,
        deadline: Option<Instant>,
    ) -> Vec<Option<T>> {
        let (now, mut doors, mut admitted) = (Instant::now(), Vec::new(), Vec::<Job<_>>::new());
        for (door, job) in jobs {
            let is_open = Arc::strong_count(&door.keys) == 1
                && !door.allowance.is_spent(now)
                && !self.allowance.is_spent(now);
            if is_open {
                let (keys, shelf, extent) =
                    (Arc::clone(&door.keys), self.shelf.clone(), door.extent.clone());
                admitted.push(Box::new(move || {
                    let keys = &mut lock(&keys);
                    let mut visit = Visit { shelf, keys, extent, error: None };
                    (job(&mut visit), visit.error)
                }));
            }
            doors.push((door, is_open));
        }
        // Even what cannot wait must leave the main thread its turn.
        let deadline = deadline.unwrap_or(now + 2 * JOB_LIMIT);
        let mut endings = self.inspector.run_all(admitted, JOB_LIMIT, Some(deadline)).into_iter();
        let settle = |(door, is_open): (&mut Door, bool)| {
            let (result, error, time) = match is_open.then(|| endings.next()).flatten() {
                Some(Ending::Done((result, error), time)) => (Some(result), error, time),
                Some(Ending::NotStarted) => return None,
                Some(Ending::Overdue) => (None, Some(io::ErrorKind::TimedOut), JOB_LIMIT),
                None => (None, Some(io::ErrorKind::TimedOut), Duration::ZERO),
            };
            [&mut door.allowance, &mut self.allowance]
                .into_iter()
                .for_each(|it| it.spend(now, time));
            error.into_iter().for_each(|it| door.complain(explain(it)));
            result
        };
        doors.into_iter().map(settle).collect()
    }

    pub fn run<T: Send + 'static>(
        &mut self,
        door: &mut Door,
        job: impl FnOnce(&mut Visit<'_>) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.run_all(vec![(door, job)], None).pop()??
    }

    pub fn mappings(&mut self, door: &mut Door, thread: u32) -> Option<Vec<Mapping>> {
        self.run(door, move |visit| visit.note(process::mappings(thread)))
    }
}

fn explain(error: io::ErrorKind) -> Problem {
    let (reason, message, remedy) = match error {
        io::ErrorKind::PermissionDenied => (
            Reason::PermissionDenied,
            "may not look into the processes",
            "Run as root (sudo), or with SYS_PTRACE. If it has that, see the node's AppArmor or SELinux log.",
        ),
        io::ErrorKind::FileTooLarge => (
            Reason::NamesUnavailable,
            "a symbol table or a perf map is past its limit, so its code goes unnamed",
            "Keep a program under a million functions, and a perf map under 262,144.",
        ),
        _ => (
            Reason::NamesUnavailable,
            "reading the files has taken too long, so new code goes unnamed for now",
            "Look for a network or FUSE file system that hangs, or request more CPU in the chart's agent.resources.",
        ),
    };
    Problem::new(reason, message, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_left_alone_while_its_file_hangs_and_the_others_are_served() {
        let mut files = Files::new(Inspector::start().unwrap());
        let (mut hangs, mut other) = (Door::default(), Door::default());
        let (release, wait) = std::sync::mpsc::channel::<()>();
        assert_eq!(files.run(&mut hangs, move |_| wait.recv().ok()), None);
        assert_eq!(files.run(&mut hangs, |_| Some(1)), None);
        assert_eq!(hangs.problem.as_ref().unwrap().reason, Reason::NamesUnavailable);
        assert_eq!((files.run(&mut other, |_| Some(1)), other.problem), (Some(1), None));
        drop(release);
        while Arc::strong_count(&hangs.keys) > 1 {
            std::thread::yield_now();
        }
        assert_eq!(files.run(&mut hangs, |_| Some(1)), Some(1));
    }
}
