//! Finds the hierarchy that scopes perf events, and follows the cgroups in it.

mod claim;
mod files;
mod hierarchy;
mod inotify;
mod tree;

pub use claim::Claim;
pub use files::Extent;
pub use hierarchy::{Hierarchy, Version};
pub(crate) use inotify::DirectoryWatch;
pub use tree::{Change, IsLeaf, Tree};

pub(crate) fn unlisted(error: &std::io::Error) -> crate::Problem {
    match crate::lacks_descriptors() {
        true => crate::perf::out_of_descriptors(),
        false => crate::confinement::blame_for_file("list the cgroups", error)
            .unwrap_or_else(|| crate::Problem::kernel("list the cgroups", error)),
    }
}

/// The kernel's ID of a cgroup, which is its directory's inode number. IDs only grow.
pub type CgroupId = u64;

/// The top of the hierarchy, where the kernel's own threads are.
pub const ROOT_ID: CgroupId = 1;
