//! Samples on each CPU for all cgroups, and the kernel's notices of what processes map.

mod memory;
mod record;
mod ring;
mod sampler;

pub use memory::{DataSource, MemoryNodes};
pub use record::{Chain, Layout, MAX_FRAMES, Record, Sample};
pub use ring::Ring;
pub use sampler::{Access, Rate, Sampler, Trigger, Waker};
