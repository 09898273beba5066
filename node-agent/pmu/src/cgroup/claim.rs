//! Keeps two agents from counting the same cgroups, which would double the cost and the series.

use std::fs::{File, TryLockError};

use super::Hierarchy;
use crate::Problem;

/// Locks on the cgroups' own folders. They leave nothing behind, end with the process, and are
/// the same in every mount namespace.
pub struct Claim {
    _folders: Vec<File>,
}

impl Claim {
    /// Nothing, if another agent has this root, or one above or below it.
    pub fn take(hierarchy: &Hierarchy) -> Result<Option<Self>, Problem> {
        let mut folders = Vec::new();
        for path in hierarchy.root.ancestors().take_while(|it| it.starts_with(&hierarchy.mount)) {
            let folder = File::open(path).map_err(|it| Problem::kernel("open a cgroup", it))?;
            match if folders.is_empty() { folder.try_lock() } else { folder.try_lock_shared() } {
                Ok(()) => folders.push(folder),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(error) => return Err(Problem::kernel("lock a cgroup", error)),
            }
        }
        Ok(Some(Self { _folders: folders }))
    }
}
