//! A session with one node's agent, through a port-forward. Dropping it ends all that it turned on.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, Portforwarder};
use podpmu_crds::ProfilingNode;
use podpmu_crds::session::{Answer, PORT, Request};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use super::{Cluster, object_name};

/// The largest is a pprof of a million different stacks.
const MAX_ANSWER_BYTES: usize = 512 << 20;
const NOT_INSTALLED: &str = "the cluster has no ProfilingNodes. Is podpmu's chart installed?";

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub struct Agent {
    node: String,
    lines: Framed<Pin<Box<dyn Duplex>>, LinesCodec>,
    /// What the kubelet has to say if the connection fails.
    failure: Option<BoxFuture<'static, Option<String>>>,
    forwarder: Portforwarder,
    timeout: Duration,
}

impl Cluster {
    pub async fn profiling_nodes(&self, name: Option<&str>) -> Result<Vec<ProfilingNode>> {
        let params = ListParams {
            field_selector: name.map(|it| format!("metadata.name={it}")),
            ..Default::default()
        };
        let nodes = self.list("ProfilingNodes", &Api::all(self.client.clone()), params).await;
        // The API server's words for a kind that it does not have.
        let is_unknown = |it: &anyhow::Error| {
            ["could not find the requested resource", "404 page not found"]
                .iter()
                .any(|text| it.root_cause().to_string().contains(text))
        };
        match (nodes.map_err(|it| if is_unknown(&it) { anyhow!(NOT_INSTALLED) } else { it })?, name)
        {
            (nodes, _) if !nodes.is_empty() => Ok(nodes),
            (_, Some(name)) => bail!(
                "there is no node {name} with a podpmu agent. `kubectl get profilingnodes` lists those that have one."
            ),
            (_, None) => bail!(NOT_INSTALLED),
        }
    }

    pub async fn agent(&self, node: &str) -> Result<Agent> {
        self.agent_of(&self.profiling_nodes(Some(node)).await?[0]).await
    }

    pub async fn agent_of(&self, node: &ProfilingNode) -> Result<Agent> {
        let (name, status) = (node.metadata.name.clone().unwrap_or_default(), node.status.as_ref());
        let Some(status) = status else {
            bail!(
                "the agent on {name} has not reported. `kubectl describe clusterprofilingpolicy` says why."
            );
        };
        let own = status
            .agent_pod
            .split_once('/')
            .and_then(|it| Some((object_name(it.0).ok()?, object_name(it.1).ok()?)));
        let (namespace, pod) = own.with_context(|| {
            format!("the agent on {name} does not answer kubectl podpmu. Install it with a current chart.")
        })?;
        let api = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        let mut forwarder = self
            .call(&format!("reach the agent on {name}"), api.portforward(&pod, &[PORT]))
            .await?;
        let stream: Pin<Box<dyn Duplex>> =
            Box::pin(forwarder.take_stream(PORT).context("the port-forward has no stream")?);
        Ok(Agent {
            node: name,
            lines: Framed::new(stream, LinesCodec::new_with_max_length(MAX_ANSWER_BYTES)),
            failure: forwarder.take_error(PORT).map(|it| Box::pin(it) as _),
            forwarder,
            timeout: self.timeout,
        })
    }
}

impl Agent {
    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let exchange = async {
            self.lines.send(serde_json::to_string(request).ok()?).await.ok()?;
            self.lines.next().await?.ok()
        };
        let node = &self.node;
        let Ok(line) = timeout(self.timeout, exchange).await else {
            bail!("the agent on {node} gave no answer within {:?}", self.timeout);
        };
        let Some(line) = line else {
            let told = match self.failure.take() {
                Some(failure) => timeout(Duration::from_secs(1), failure).await.ok().flatten(),
                None => None,
            };
            bail!(
                "the connection to the agent on {node} has ended: {}",
                told.as_deref().unwrap_or("it may be restarting")
            );
        };
        let answer: Answer<T> = serde_json::from_str(&line).with_context(|| {
            format!("the agent on {node} is not understood; use the plugin of the chart's version")
        })?;
        answer.map_err(|why| anyhow!("on {node}, {why}"))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}
