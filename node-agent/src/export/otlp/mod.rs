//! Sends reports to a Collector, without ever holding up the engine.

mod outbox;
mod reply;
mod sender;
mod transport;

use opentelemetry::KeyValue;
use podpmu_telemetry::otlp::Collector;
pub use sender::{Queue, Sender};

use super::NodeIdentity;

/// Checks the settings and starts the agent's own metrics. It connects only when it first sends.
pub fn start(node: &NodeIdentity) -> anyhow::Result<(Queue, Sender)> {
    let collector = Collector::from_environment()?;
    let attributes = node.attributes.clone().into_iter().map(|it| KeyValue::new(it.0, it.1));
    collector.export_own_metrics("podpmu-agent", node.name.clone(), attributes.collect())?;
    Ok(sender::pair(transport::Transport(collector)))
}
