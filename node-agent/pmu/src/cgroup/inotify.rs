//! Keeps the tree current without BPF.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};

use foldhash::HashMap;
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};

use super::{CgroupId, Tree, unlisted};
use crate::{Problem, Reason};

pub(crate) struct DirectoryWatch {
    inotify: Inotify,
    watched: HashMap<WatchDescriptor, CgroupId>,
    /// Set while some folder has no watch, or could not be listed. The whole tree is then
    /// read again from time to time.
    pub problem: Option<Problem>,
}

fn limit_reached(error: std::io::Error) -> Problem {
    Problem::new(
        Reason::LimitReached,
        format!("cannot watch for new cgroups: {error}"),
        "Raise the sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches.",
    )
}

impl DirectoryWatch {
    pub fn start(tree: &mut Tree) -> Result<Self, Problem> {
        let inotify = Inotify::init().map_err(limit_reached)?;
        let mut watch = Self { inotify, watched: HashMap::default(), problem: None };
        watch.scan(tree, tree.root(), true);
        Ok(watch)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    pub fn update(&mut self, tree: &mut Tree) {
        let mut everything = self.problem.is_some() && tree.may_scan_again();
        let mut changed = BTreeSet::new();
        let mut buffer = [0; 16 << 10];
        while let Ok(events) = self.inotify.read_events(&mut buffer) {
            for event in events {
                everything |= event.mask.contains(EventMask::Q_OVERFLOW);
                changed.extend(self.watched.get(&event.wd));
            }
        }
        if everything {
            (changed, self.problem) = ([tree.root()].into(), None);
        }
        if changed.is_empty() {
            return;
        }
        changed.into_iter().for_each(|id| self.scan(tree, id, everything));
        // The kernel keeps a removed cgroup's watch, and the memory behind it.
        for (watch, _) in self.watched.extract_if(|_, id| !tree.contains(*id)) {
            self.inotify.watches().remove(watch).ok();
        }
    }

    fn scan(&mut self, tree: &mut Tree, start: CgroupId, deep: bool) {
        let listed = tree.scan(start, deep, |id, folder| {
            let mask = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
            match self.inotify.watches().add(folder, mask) {
                Ok(watch) => drop(self.watched.insert(watch, id)),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => {
                    let denial =
                        crate::confinement::blame_for_file("watch for new cgroups", &error);
                    self.problem = denial.or_else(|| Some(limit_reached(error)));
                }
            }
        });
        self.problem = self.problem.take().or_else(|| listed.err().map(|it| unlisted(&it)));
    }
}
