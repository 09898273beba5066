//! What a job may do in one container, on the inspector's thread.

use std::fs::File;
use std::io;
use std::sync::LazyLock;

use foldhash::HashMap;
use podpmu_pmu::cgroup::Extent;
use podpmu_pmu::process::{MappedFile, Root};
use podpmu_pmu::threads;

use super::Shelf;
use crate::sources::profiling::bin::Bin;

const MAX_INNER_IDS: usize = 4096;

/// The last to close an ended container's root waits until the whole disk is synced.
static ROOTS: LazyLock<Bin> = LazyLock::new(|| Bin::new("roots"));

/// What is remembered of a container, for processes that have gone.
#[derive(Default)]
pub(super) struct Keys {
    root: Option<Root>,
    /// Each JIT's ID in its own PID namespace.
    inner_ids: HashMap<u32, u32>,
}

impl Keys {
    fn hold(&mut self, root: Option<Root>) {
        std::mem::replace(&mut self.root, root).into_iter().for_each(|it| ROOTS.put(it));
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        self.hold(None);
    }
}

pub struct Visit<'a> {
    pub shelf: Shelf,
    pub(super) keys: &'a mut Keys,
    pub(super) extent: Extent,
    /// The last that somebody can put right.
    pub(super) error: Option<io::ErrorKind>,
}

impl Visit<'_> {
    /// A file or a process that has gone is nobody's fault.
    pub fn note<T>(&mut self, result: io::Result<T>) -> Option<T> {
        use io::ErrorKind::{FileTooLarge, PermissionDenied};
        let kind = result.as_ref().err().map(io::Error::kind);
        self.error = kind.filter(|it| matches!(it, PermissionDenied | FileTooLarge)).or(self.error);
        result.ok()
    }

    /// A file that this thread has, or had, mapped.
    pub fn open(&mut self, thread: u32, mapped: &MappedFile) -> Option<File> {
        if let Some(file) = self.keys.root.as_ref().and_then(|it| it.open_mapped(mapped).ok()) {
            return Some(file);
        }
        let (own, refusal) =
            Root::of(thread).map_or_else(|it| (None, Some(it)), |it| (Some(it), None));
        let of_others = self.extent.processes().take(4).filter_map(|it| Root::of(it).ok());
        let found = own
            .into_iter()
            .chain(of_others)
            .find_map(|root| Some((root.open_mapped(mapped).ok()?, root)));
        let Some((file, root)) = found else {
            return self.note(Root::open_among_ours(mapped).map_err(|it| refusal.unwrap_or(it)));
        };
        self.keys.hold(Some(root));
        Some(file)
    }

    pub fn open_perf_map(&mut self, pid: u32) -> Option<File> {
        if let Some((inner, root)) =
            threads::inner_id(pid).and_then(|it| Some((it, self.note(Root::of(pid))?)))
        {
            if self.keys.inner_ids.len() >= MAX_INNER_IDS {
                self.keys.inner_ids.clear();
            }
            self.keys.inner_ids.insert(pid, inner);
            let file = root.open(perf_map(inner).as_ref()).ok();
            if self.keys.root.is_none() {
                self.keys.hold(Some(root));
            }
            return file;
        }
        self.keys.root.as_ref()?.open(perf_map(*self.keys.inner_ids.get(&pid)?).as_ref()).ok()
    }
}

fn perf_map(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}
