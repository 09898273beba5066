//! Reaches a container's files on the inspector's thread, within limits of time and memory.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use podpmu_pmu::cgroup::Extent;
use podpmu_pmu::inspector::Inspector;
use podpmu_pmu::process::{self, MappedFile, Mapping, Root};
use podpmu_pmu::{Problem, Reason};

use crate::symbols::{JitMap, Table};

const JOB_LIMIT: Duration = Duration::from_secs(2);
/// For which a container is left alone after a job has hung.
const PENALTY: Duration = Duration::from_secs(600);
/// Longer than any interval, in each of which a lasting problem is met anew.
const PROBLEM_LIFETIME: Duration = Duration::from_secs(150);
const MAX_SHELF_BYTES: usize = 24 << 20;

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
    /// For processes that have gone.
    root: Option<Arc<Root>>,
    /// Where to find others that may have the same root.
    pub extent: Extent,
    allowance: Allowance,
    pub problem: Option<Problem>,
    /// When that was last met, and whether the status has yet to hear of a change.
    troubled_at: Instant,
    is_news: bool,
}

impl Default for Door {
    fn default() -> Self {
        Self {
            root: None,
            extent: Extent::default(),
            allowance: Allowance::new(20, 4),
            problem: None,
            troubled_at: Instant::now(),
            is_news: false,
        }
    }
}

impl Door {
    /// Whether the problem has changed. One that is not met again passes.
    pub fn take_news(&mut self) -> bool {
        let has_passed =
            self.problem.take_if(|_| self.troubled_at.elapsed() > PROBLEM_LIFETIME).is_some();
        std::mem::take(&mut self.is_news) || has_passed
    }
}

enum Shelved {
    Table(Table),
    Jit(JitMap),
}

/// The tables that were used last. One is taken off while in use, so a job that hangs holds no lock.
#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<IndexMap<u64, (Shelved, usize)>>>);

fn hash(facts: impl std::hash::Hash) -> u64 {
    static SEEDED: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
    SEEDED.hash_one(facts)
}

/// A number that stands for what is in a file. Containers of one image see it on different devices,
/// so this goes by the time of its last change, which cannot be forged as a build ID can.
pub fn content_of(file: &File, path: &Path) -> io::Result<u64> {
    let it = file.metadata()?;
    Ok(hash((path, it.ino(), it.size(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec())))
}

impl Shelf {
    fn take(&self, key: u64) -> Option<Shelved> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).shift_remove(&key).map(|it| it.0)
    }

    fn put(&self, key: u64, bytes: usize, item: Shelved) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // An empty table takes room too.
        all.insert(key, (item, bytes + 4096));
        let mut total: usize = all.values().map(|it| it.1).sum();
        while total > MAX_SHELF_BYTES {
            total -= all.shift_remove_index(0).map_or(total, |it| it.1.1);
        }
    }

    /// Gives the number of the file's content too.
    pub fn with_table<T>(
        &self,
        file: &File,
        path: &Path,
        work: impl FnOnce(&Table) -> T,
    ) -> io::Result<(u64, T)> {
        let content = content_of(file, path)?;
        let table = if let Some(Shelved::Table(table)) = self.take(content) {
            table
        } else {
            Table::read(file)
        };
        let result = if table.is_too_large {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok((content, work(&table)))
        };
        self.put(content, table.bytes(), Shelved::Table(table));
        result
    }

    pub fn with_jit_map<T>(
        &self,
        thread: u32,
        work: impl FnOnce(&JitMap, &File) -> T,
    ) -> io::Result<T> {
        let pid = process::inner_id(thread).ok_or(io::ErrorKind::NotFound)?;
        let file = Root::of(thread)?.open(format!("/tmp/perf-{pid}.map").as_ref())?;
        let key = file.metadata().map(|it| hash((pid, it.dev(), it.ino())))?;
        let mut map =
            if let Some(Shelved::Jit(map)) = self.take(key) { map } else { JitMap::default() };
        map.update(&file);
        let result = if map.is_too_large {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(work(&map, &file))
        };
        self.put(key, map.bytes(), Shelved::Jit(map));
        result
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
        self.inspector.run(15 * JOB_LIMIT, job)
    }

    /// Gives nothing on any error, and notes at the door one that somebody can put right.
    pub fn run<T: Send + 'static>(
        &mut self,
        door: &mut Door,
        job: impl FnOnce(&Shelf) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let (start, shelf) = (Instant::now(), self.shelf.clone());
        let mut result = Err(io::ErrorKind::TimedOut.into());
        if !door.allowance.is_spent(start) && !self.allowance.is_spent(start) {
            let answer = self.inspector.run(JOB_LIMIT, move || job(&shelf));
            [&mut door.allowance, &mut self.allowance]
                .into_iter()
                .for_each(|it| it.spend(start, start.elapsed()));
            match answer {
                Some(answer) => result = answer,
                None => door.allowance.even_at += PENALTY,
            }
        }
        if let problem @ Some(_) = result.as_ref().err().and_then(explain) {
            door.is_news |= door.problem != problem;
            (door.problem, door.troubled_at) = (problem, start);
        }
        result.ok()
    }

    pub fn mappings(&mut self, door: &mut Door, thread: u32) -> Option<Vec<Mapping>> {
        self.run(door, move |_| process::mappings(thread))
    }

    /// Runs the job on a file that this thread has, or had, mapped.
    pub fn with_mapped<T: Send + 'static>(
        &mut self,
        door: &mut Door,
        thread: u32,
        mapped: &MappedFile,
        job: impl FnOnce(&Shelf, &File) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let (mapped, held, extent) = (mapped.clone(), door.root.clone(), door.extent.clone());
        let (root, result) = self
            .run(door, move |shelf| {
                let own = Root::of(thread).map(Arc::new);
                let of_others =
                    extent.processes().take(4).filter_map(|it| Root::of(it).ok()).map(Arc::new);
                let mut roots = own.iter().cloned().chain(held).chain(of_others);
                let opened =
                    roots.find_map(|root| Some((root.open_mapped(&mapped).ok()?, Some(root))));
                let (file, root) = match opened {
                    Some(opened) => opened,
                    None => (
                        Root::open_among_ours(&mapped).map_err(|it| own.err().unwrap_or(it))?,
                        None,
                    ),
                };
                Ok((root, job(shelf, &file)?))
            })
            .unzip();
        door.root = root.flatten().or(door.root.take());
        result
    }
}

/// A file or a process that has gone is nobody's fault.
fn explain(error: &io::Error) -> Option<Problem> {
    let (reason, message, remedy) = match error.kind() {
        io::ErrorKind::PermissionDenied => (
            Reason::PermissionDenied,
            "may not look into the processes",
            "Run as root (sudo), or with SYS_PTRACE. If it has that, see the node's AppArmor or SELinux log.",
        ),
        io::ErrorKind::TimedOut => (
            Reason::NamesUnavailable,
            "reading the files has taken too long, so new code goes unnamed for now",
            "Check that the programs are not on a network or FUSE file system that hangs.",
        ),
        io::ErrorKind::FileTooLarge => (
            Reason::NamesUnavailable,
            "a symbol table or a perf map is past its limit, so its code goes unnamed",
            "Keep a program under a million functions, and a perf map under 262,144.",
        ),
        _ => return None,
    };
    Some(Problem::new(reason, message, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_whose_file_hangs_is_left_alone_and_the_others_are_served() {
        let mut files = Files::new(Inspector::start().unwrap());
        let (mut hangs, mut other) = (Door::default(), Door::default());
        let (_never, wait) = std::sync::mpsc::channel::<()>();
        assert_eq!(files.run(&mut hangs, move |_| Ok(wait.recv())), None);
        assert_eq!(files.run(&mut hangs, |_| Ok(1)), None);
        assert_eq!(hangs.problem.unwrap().reason, Reason::NamesUnavailable);
        assert_eq!((files.run(&mut other, |_| Ok(1)), other.problem), (Some(1), None));
    }
}
