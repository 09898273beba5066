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
mod text;

const VERSION: &str = env!("CARGO_PKG_VERSION");
