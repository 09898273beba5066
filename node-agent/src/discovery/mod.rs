//! What a cgroup is, and what it is called.

mod cgroup_path;
mod owner;
mod pods;

pub use cgroup_path::{Place, classify, is_container};
pub(crate) use owner::Owner;
pub(crate) use pods::{Pod, Pods, Run};
