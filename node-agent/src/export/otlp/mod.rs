//! Sends reports and profiles to a Collector, without ever holding up the engine. Each signal has
//! its own queue, so trouble with one never delays the other.

mod outbox;
mod reply;
mod sender;
mod transport;

use opentelemetry::KeyValue;
use podpmu_crds::Gap;
use podpmu_telemetry::otlp::{Collector, Signal};

pub use self::outbox::Line;
use self::sender::Queue;
use self::transport::Transport;
use super::NodeIdentity;

/// The reasons of the gaps that a sender makes, and logs.
pub const EXPORT_FAILING: &str = "ExportFailing";
pub const PROFILES_REFUSED: &str = "ProfilesRefused";

#[derive(Clone)]
pub struct Queues {
    pub metrics: Queue,
    /// Absent if the agent cannot profile.
    profiles: Option<Queue>,
}

impl Queues {
    pub fn put_profiles(&self, request: Vec<u8>) {
        if let Some(queue) = &self.profiles {
            queue.put_whole(request);
        }
    }

    pub fn profiles_gap(&self) -> Option<Gap> {
        self.profiles.as_ref()?.gap()
    }

    /// Whether the last of what the Collector is there to take did not arrive.
    pub fn are_failing(&self) -> bool {
        self.profiles.iter().chain([&self.metrics]).any(Queue::is_failing)
    }

    pub async fn gap_changed(&self) {
        let profiles = self.profiles.as_ref().unwrap_or(&self.metrics);
        tokio::select! { () = self.metrics.gap_changed() => {}, () = profiles.gap_changed() => {} }
    }

    /// Makes the senders try what is left a few times, and return.
    pub fn close(&self) {
        self.profiles.iter().chain([&self.metrics]).for_each(Queue::close);
    }
}

/// Checks the settings and starts the agent's own metrics. The future does the sending, and
/// connects only when there is something to send.
pub fn start(
    node: &NodeIdentity,
    with_profiles: bool,
) -> anyhow::Result<(Queues, impl Future<Output = ()> + use<>)> {
    let collector = Collector::from_environment(Signal::Metrics)?;
    let attributes = node.attributes.clone().into_iter().map(|it| KeyValue::new(it.0, it.1));
    let own =
        collector.export_own_metrics("podpmu-agent", node.name.clone(), attributes.collect())?;
    let (metrics, metrics_sender) = sender::pair(Transport(collector));
    let collector =
        with_profiles.then(|| Collector::from_environment(Signal::Profiles)).transpose()?;
    let (profiles, profiles_sender) = collector.map(|it| sender::pair(Transport(it))).unzip();
    let send_profiles =
        futures_util::future::OptionFuture::from(profiles_sender.map(|it| it.run()));
    Ok((Queues { metrics, profiles }, async {
        tokio::join!(metrics_sender.run(), send_profiles);
        own.finish().await;
    }))
}
