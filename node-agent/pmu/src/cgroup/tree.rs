//! The known cgroups.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::{CgroupId, Hierarchy};
use crate::{Problem, subfolders};

/// A scan of the whole tree is too dear for each wake-up.
const RESCANS: Duration = Duration::from_secs(5);

/// Says whether the cgroups below this one are simply a part of it, as in a container. The path
/// starts at the hierarchy's root, as in `/proc/self/cgroup`.
pub type IsLeaf = fn(&Path) -> bool;

#[derive(Debug, PartialEq)]
pub enum Change {
    Appeared {
        id: CgroupId,
        path: PathBuf,
        /// When it was created, on the monotonic clock, if the bpf back end has counted it since.
        born: Option<u64>,
    },
    Vanished(CgroupId),
}

struct Node {
    parent: Option<CgroupId>,
    children: BTreeSet<CgroupId>,
    path: PathBuf,
    leaf: bool,
}

pub struct Tree {
    mount: PathBuf,
    root: CgroupId,
    nodes: HashMap<CgroupId, Node>,
    is_leaf: IsLeaf,
    changes: Vec<Change>,
    scanned: Instant,
}

impl Tree {
    /// A tree with only its root, which is never reported as a change.
    pub(crate) fn new(hierarchy: &Hierarchy, is_leaf: IsLeaf) -> Result<Self, Problem> {
        let root = hierarchy
            .root
            .metadata()
            .map_err(|e| Problem::kernel("read the cgroup root", e))?
            .ino();
        let below_mount = hierarchy.root.strip_prefix(&hierarchy.mount).unwrap_or(Path::new(""));
        let path = Path::new("/").join(below_mount);
        let node = Node { parent: None, children: BTreeSet::new(), path, leaf: false };
        let nodes = [(root, node)].into_iter().collect();
        Ok(Self {
            mount: hierarchy.mount.clone(),
            root,
            nodes,
            is_leaf,
            changes: Vec::new(),
            scanned: Instant::now(),
        })
    }

    /// Whether it is time to repeat a whole scan that had a problem.
    pub(crate) fn may_scan_again(&self) -> bool {
        self.scanned.elapsed() >= RESCANS
    }

    pub(crate) fn root(&self) -> CgroupId {
        self.root
    }

    pub fn contains(&self, id: CgroupId) -> bool {
        self.nodes.contains_key(&id)
    }

    pub fn parent(&self, id: CgroupId) -> Option<CgroupId> {
        self.nodes.get(&id)?.parent
    }

    /// Whether cgroups that are known by themselves lie below it.
    pub fn has_children(&self, id: CgroupId) -> bool {
        self.nodes.get(&id).is_some_and(|node| !node.children.is_empty())
    }

    pub(crate) fn is_leaf(&self, id: CgroupId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.leaf)
    }

    /// Every cgroup, and whether it is a leaf.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (CgroupId, bool)> {
        self.nodes.iter().map(|(&id, node)| (id, node.leaf))
    }

    pub(crate) fn folder(&self, id: CgroupId) -> Option<PathBuf> {
        Some(self.mount.join(self.nodes.get(&id)?.path.strip_prefix("/").ok()?))
    }

    /// The folder of the same path in another v1 hierarchy.
    pub(crate) fn twin(&self, id: CgroupId, hierarchy: &str) -> Option<PathBuf> {
        Some(
            self.mount
                .with_file_name(hierarchy)
                .join(self.folder(id)?.strip_prefix(&self.mount).ok()?),
        )
    }

    /// `id`, then its ancestors.
    pub(crate) fn lineage(&self, id: CgroupId) -> impl Iterator<Item = CgroupId> {
        std::iter::successors(Some(id), |id| self.nodes.get(id)?.parent)
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Adds a cgroup, unless it is known or lies inside a leaf. Says whether it did.
    pub(crate) fn insert(
        &mut self,
        id: CgroupId,
        parent: CgroupId,
        name: &OsStr,
        born: Option<u64>,
    ) -> bool {
        let Some(above) = self.nodes.get_mut(&parent) else { return false };
        if above.leaf || !above.children.insert(id) {
            return false;
        }
        let path = above.path.join(name);
        let leaf = (self.is_leaf)(&path);
        self.changes.push(Change::Appeared { id, path: path.clone(), born });
        self.nodes.insert(id, Node { parent: Some(parent), children: BTreeSet::new(), path, leaf });
        true
    }

    pub(crate) fn remove(&mut self, id: CgroupId) {
        let mut doomed = vec![id];
        while let Some(id) = doomed.pop() {
            let Some(node) = self.nodes.remove(&id) else { continue };
            if let Some(parent) = node.parent.and_then(|parent| self.nodes.get_mut(&parent)) {
                parent.children.remove(&id);
            }
            doomed.extend(node.children);
            self.changes.push(Change::Vanished(id));
        }
    }

    /// Reads the folder of `start` again, and those of its descendants: all if `deep`, or else
    /// the new ones. `entering` runs before each is listed, so that a watch can miss nothing.
    /// Gives the error of one that could not be listed, after the others.
    pub(crate) fn scan(
        &mut self,
        start: CgroupId,
        deep: bool,
        mut entering: impl FnMut(CgroupId, &Path),
    ) -> io::Result<()> {
        if deep {
            self.scanned = Instant::now();
        }
        let (mut pending, mut outcome) = (vec![start], Ok(()));
        while let Some(id) = pending.pop() {
            let (Some(node), Some(folder)) = (self.nodes.get(&id), self.folder(id)) else {
                continue;
            };
            if node.leaf {
                continue;
            }
            let mut missing = node.children.clone();
            entering(id, &folder);
            // A listing can skip the entry after one that is removed meanwhile, so there are two.
            let listings = match folder.read_dir().and_then(|first| Ok([first, folder.read_dir()?]))
            {
                Ok(listings) => listings,
                // The next scan of its parent removes it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    outcome = Err(error);
                    continue;
                }
            };
            let mut seen = HashSet::default();
            let entries = listings.into_iter().flat_map(|it| subfolders(Ok(it)));
            for entry in entries.filter(|it| seen.insert(it.ino())) {
                missing.remove(&entry.ino());
                if self.insert(entry.ino(), id, &entry.file_name(), None) || deep {
                    pending.push(entry.ino());
                }
            }
            missing.into_iter().for_each(|child| self.remove(child));
        }
        outcome
    }
}
