//! The node agent.
//!
//! ```text
//! cluster (or a policy file) ─► plan ─┐
//! cgroups ─► discovery ───────────────┼─► engine ─┬─► export
//! sources: counters, rdt, uncore, ────┘           └─► session (kubectl podpmu)
//!   contention, profiling ◄── symbols
//! ```

mod budget;
mod cluster;
pub mod commands;
pub mod discovery;
mod engine;
mod export;
mod plan;
mod reference;
mod session;
mod sources;
mod survey;
mod symbols;

pub use reference::metric_reference;

const VERSION: &str = env!("CARGO_PKG_VERSION");
