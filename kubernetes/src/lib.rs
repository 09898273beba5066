//! Connections and watches that outlast an API server which is away, or has gone silent.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::{self, DefaultBackoff, Event, watcher};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

/// kube waits for an answer for ever, and one can be lost with a node of the control plane.
pub struct Clients {
    /// For lists and watches. A watch is silent for up to 290 s.
    pub watching: Client,
    pub writing: Client,
}

impl Clients {
    pub async fn connect() -> kube::Result<Self> {
        let config = Config::infer().await.map_err(kube::Error::InferConfig)?;
        let with_patience = |seconds| {
            let mut config = config.clone();
            config.read_timeout = Some(Duration::from_secs(seconds));
            // Or the time that a connection has lain idle would count against its next request.
            config.reset_reader_on_write = true;
            Client::try_from(config)
        };
        Ok(Self { watching: with_patience(400)?, writing: with_patience(30)? })
    }
}

/// Goes on for ever, and logs each failure.
pub fn events<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher(api, config).backoff(ResetByTime::default()).filter_map(|result| async {
        let warn =
            |error: &_| tracing::warn!("cannot watch {}, and will retry: {error}", K::plural(&()));
        result.inspect_err(warn).ok()
    })
}

/// kube starts its delays anew at each event, and the start of a list that then fails is one. So
/// every node would list once a second. These start anew only after two minutes without a failure.
#[derive(Default)]
struct ResetByTime(DefaultBackoff);

impl Iterator for ResetByTime {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0.next()
    }
}

impl Backoff for ResetByTime {
    fn reset(&mut self) {}
}
