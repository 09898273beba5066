//! The API server, and the agents behind it.

mod agent;
mod flags;
mod pods;

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::api::ListParams;
use kube::{Api, Client};
use serde::de::DeserializeOwned;

pub use self::agent::Agent;
pub use self::flags::Flags;
pub use self::pods::{object_name, pod_name};

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// Whether that came from the command line.
    pub namespace_is_given: bool,
    server: String,
    timeout: Duration,
}

/// Without the wrappers that kube puts around each cause.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message.trim()),
        other => {
            let error = anyhow::Error::from(other);
            anyhow!("{}", error.root_cause())
        }
    }
}

impl Cluster {
    pub async fn connect(flags: &Flags) -> Result<Self> {
        let config = flags.config().await?;
        Ok(Self {
            namespace: flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            server: config.cluster_url.to_string(),
            namespace_is_given: flags.namespace.is_some(),
            timeout: if flags.request_timeout.is_zero() {
                Duration::MAX
            } else {
                flags.request_timeout
            },
            client: Client::try_from(config)
                .map_err(|it| plain(it).context("cannot use the kubeconfig"))?,
        })
    }

    /// `what` goes after "cannot".
    pub async fn call<T>(
        &self,
        what: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let result = match tokio::time::timeout(self.timeout, request).await {
            Ok(Err(error @ kube::Error::Service(_))) => {
                Err(plain(error).context(self.server.clone()))
            }
            Ok(result) => result.map_err(plain),
            Err(_) => Err(anyhow!("{} gave no answer within {:?}", self.server, self.timeout)),
        };
        result.map_err(|it| it.context(format!("cannot {what}")))
    }

    /// Page by page.
    pub async fn list<K: Clone + Debug + DeserializeOwned>(
        &self,
        what: &str,
        api: &Api<K>,
        params: ListParams,
    ) -> Result<Vec<K>> {
        let (mut all, mut params) = (Vec::new(), params.limit(500));
        loop {
            let page = self.call(&format!("list {what}"), api.list(&params)).await?;
            all.extend(page.items);
            match page.metadata.continue_.filter(|it| !it.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(all),
            }
        }
    }
}
