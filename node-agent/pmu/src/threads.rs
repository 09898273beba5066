//! What single threads have done. The files that it reads need no privilege.

use crate::events::Encoding;
use crate::perf::{self, OpenGroup, Role, Target};
use crate::{Problem, read_trimmed};

/// A thread's totals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadTotals {
    pub name: String,
    /// In clock ticks since the boot. With the thread's ID it is unique.
    pub started: u64,
    pub is_runnable: bool,
    pub faults: u64,
    pub cpu_nanos: u64,
    /// Nanoseconds runnable and not running, and the times that it got a CPU, if the kernel keeps those.
    pub scheduling: Option<[u64; 2]>,
}

impl ThreadTotals {
    /// Absent once it has gone.
    pub fn of(thread: u32) -> Option<Self> {
        // /proc/ID itself would answer for the whole process.
        let folder = format!("/proc/{thread}/task/{thread}");
        let stat = std::fs::read(format!("{folder}/stat")).ok()?;
        Self::parse(
            &String::from_utf8_lossy(&stat),
            &read_trimmed(folder + "/schedstat").unwrap_or_default(),
        )
    }

    fn parse(stat: &str, schedstat: &str) -> Option<Self> {
        // The name may hold anything, brackets too. Field 3 of proc_pid_stat(5) follows it.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let numbers = Vec::from_iter(schedstat.split(' ').filter_map(|it| it.parse::<u64>().ok()));
        let (cpu_nanos, scheduling) = match numbers[..] {
            [cpu, waited, turns] if turns > 0 => (cpu, Some([waited, turns])),
            _ => ((field(14)? + field(15)?) * tick, None),
        };
        Some(Self {
            name: name.into(),
            started: field(22)?,
            is_runnable: rest.starts_with('R'),
            faults: field(10)? + field(12)?,
            cpu_nanos,
            scheduling,
        })
    }
}

pub fn process_of(thread: u32) -> Option<u32> {
    last_of_status(thread, "Tgid:")
}

/// The ID that a thread's process has in its own PID namespace.
pub fn inner_id(thread: u32) -> Option<u32> {
    last_of_status(thread, "NStgid:")
}

fn last_of_status(thread: u32, label: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|it| it.strip_prefix(label))?.split_whitespace().last()?.parse().ok()
}

/// One that is exiting, or is a zombie, has left its cgroup's list, and not yet resctrl's.
pub fn is_alive(thread: u32) -> bool {
    const PF_EXITING: u32 = 4;
    let stat = std::fs::read(format!("/proc/{thread}/stat")).unwrap_or_default();
    let flags = || {
        String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(6)?.parse::<u32>().ok()
    };
    flags().is_some_and(|it| it & PF_EXITING == 0)
}

/// Two events in one thread, which count over the same time.
pub struct ThreadRatio {
    /// One for each kind of core.
    groups: Vec<OpenGroup>,
    seen: [u64; 2],
}

impl ThreadRatio {
    /// Gives nothing if the thread has gone.
    pub fn open(pairs: &[[Encoding; 2]], thread: u32) -> Result<Option<Self>, Problem> {
        let groups =
            pairs.iter().map(|it| OpenGroup::open(it, Target::Thread(thread), Role::Flexible));
        match groups.collect() {
            Ok(groups) => Ok(Some(Self { groups, seen: [0; 2] })),
            Err(error)
                if rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::SRCH) =>
            {
                Ok(None)
            }
            Err(error) => Err(perf::explain(&error)),
        }
    }

    /// The counts since the last read. They are not scaled, so only their ratio holds.
    pub fn read(&mut self) -> [u64; 2] {
        let mut totals = [0; 2];
        for readings in self.groups.iter().map(OpenGroup::read) {
            totals.iter_mut().zip(readings).for_each(|(total, it)| *total += it.count);
        }
        let before = std::mem::replace(&mut self.seen, totals);
        [0, 1].map(|at| totals[at].saturating_sub(before[at]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields_and_ticks_serve_without_the_schedulers_account() {
        let stat = "7 (a) R 9 9 (\n) S 1 7 7 0 -1 4194304 100 0 3 0 20 5 0 0 20 0 1 0 555 0";
        let expected = ThreadTotals {
            name: "a) R 9 9 (\n".into(),
            started: 555,
            is_runnable: false,
            faults: 103,
            cpu_nanos: 9,
            scheduling: Some([8, 7]),
        };
        assert_eq!(ThreadTotals::parse(stat, "9 8 7"), Some(expected.clone()));
        let by_ticks = ThreadTotals { cpu_nanos: 250_000_000, scheduling: None, ..expected };
        assert_eq!(ThreadTotals::parse(stat, "0 0 0"), Some(by_ticks));
    }
}
