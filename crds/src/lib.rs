//! podpmu's Kubernetes API, and the compiler from what users write to what agents read.
//!
//! ```text
//! ProfilingPolicy, ClusterProfilingPolicy ── compile ──► ProfilingAgentConfig
//!        ▲ status                                              │ each agent
//!        └──────────────── ProfilingNode ◄─────────────────────┘
//! ```
//!
//! [`session`] is what `kubectl podpmu` and an agent say to each other. Nothing here does I/O.

mod agent_config;
mod annotations;
mod ceilings;
pub mod checks;
mod compile;
mod file;
mod gap;
mod manifest;
mod node;
mod policy;
mod profiling;
mod rules;
pub mod session;
mod status;
mod text;

pub use agent_config::{AgentConfigSpec, PolicyRef, ProfilingAgentConfig};
pub use annotations::{
    EXCLUDE_ANNOTATION, PAUSED_ANNOTATION, PEAK_BANDWIDTH_ANNOTATION, is_excluded, is_paused,
};
pub use ceilings::{CEILING_REACHED, Ceilings};
pub use compile::{InvalidPolicy, Labels, Namespaces, Policy};
pub use file::{FileError, MAX_FILE_BYTES, parse_policies, parse_spec};
pub use gap::Gap;
pub use manifest::{crd_manifest, with_default_policy};
pub use node::{Abilities, EventStatus, NodePolicyStatus, NodeSpec, NodeStatus, ProfilingNode};
pub use policy::{
    ClusterPolicySpec, ClusterProfilingPolicy, CounterSet, Counters, CustomEvent, PolicySpec,
    ProfilingPolicy, Rdt, Uncore, UncoreSet, kept_for_the_cluster,
};
pub use profiling::{LoadLatency, Marker, Region, Sampling};
pub use status::{PolicyGap, PolicyStatus};
pub use text::printable;
