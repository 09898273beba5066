//! Finds the hierarchy that scopes perf events, and follows the cgroups in it.

mod claim;
mod hierarchy;
mod inotify;
mod tree;

pub use claim::Claim;
pub use hierarchy::{Hierarchy, Version};
pub(crate) use inotify::DirectoryWatch;
pub(crate) use tree::Tree;
pub use tree::{Change, IsLeaf};

/// The kernel's ID of a cgroup, which is its directory's inode number. IDs only grow.
pub type CgroupId = u64;
