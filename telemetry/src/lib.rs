//! How the agent and the operator tell of themselves: logs, probes, and metrics over OTLP.

pub mod otlp;
mod probes;

use std::io::IsTerminal;

pub use probes::Probes;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Logs from these crates only. What fails in the others is reported once, with its remedy.
pub fn log_to_stderr(crates: &[&'static str], level: Level) {
    let targets = Targets::new().with_targets(crates.iter().map(|&it| (it, level)));
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    if std::io::stderr().is_terminal() {
        tracing_subscriber::registry().with(log.without_time()).with(targets).init();
    } else {
        tracing_subscriber::registry().with(log).with(targets).init();
    }
}
