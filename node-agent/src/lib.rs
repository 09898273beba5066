//! The node agent.
//!
//! ```text
//! cluster (or a policy file) ─► plan ─┐
//!                                     ├─► engine ─► export
//! cgroups ─► discovery ───────────────┘
//! ```

mod cluster;
pub mod commands;
pub mod discovery;
mod engine;
mod export;
mod plan;
mod reference;
mod text;

pub use reference::metric_reference;

const VERSION: &str = env!("CARGO_PKG_VERSION");
