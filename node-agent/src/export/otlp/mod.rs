//! Sends reports to a Collector, without ever holding up the engine.

mod connector;
mod outbox;
mod reply;
mod sdk;
mod sender;
mod settings;
mod transport;

pub use sender::{Queue, Sender};
pub use settings::Settings;

use super::NodeIdentity;

/// Checks the settings and starts the agent's own metrics. It connects only when it first sends.
pub fn start(settings: Settings, node: &NodeIdentity) -> anyhow::Result<(Queue, Sender)> {
    let transport = transport::Transport::new(settings)?;
    sdk::start(&transport, node)?;
    Ok(sender::pair(transport))
}
