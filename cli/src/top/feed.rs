//! Keeps a session with each node that has a chosen pod, and reads them all once an interval.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use kube::ResourceExt;
use podpmu_crds::Gap;
use podpmu_crds::session::{Reading, Request, Scope, Thread, Threads, Usage};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::{By, Options};
use crate::cluster::{Agent, Cluster};
use crate::output::causes;

/// Each takes a connection through the API server, and counts more while it is asked.
const MAX_NODES: usize = 500;
const OPENED_AT_ONCE: usize = 32;
/// How often to look for new pods and nodes, and to try again where an agent has failed.
const SURVEYS: Duration = Duration::from_secs(10);

pub enum Data {
    /// With the node of each.
    Containers(Vec<(String, Usage)>),
    Threads(Vec<Thread>),
}

pub struct Frame {
    pub data: Data,
    /// What is not measured, and why.
    pub notes: Vec<String>,
    pub nodes_missed: usize,
}

pub struct Feed {
    pub title: String,
    cluster: Cluster,
    scope: Scope,
    selector: Option<String>,
    node: Option<String>,
    /// With a selector, the UIDs of the pods that match it.
    matching: Option<BTreeSet<String>>,
    request: Request,
    agents: BTreeMap<String, Result<Agent>>,
    interval: Duration,
    read_at: Instant,
    surveyed_at: Instant,
}

impl Feed {
    pub async fn open(cluster: Cluster, options: &Options) -> Result<Self> {
        let is_about_nodes = options.node.is_some() || options.by == Some(By::Node);
        let (title, scope, node) = match &options.pod {
            Some(name) => {
                let pod = cluster.live_pod(name).await?;
                (
                    format!("pod {}", pod.label()),
                    pod.scope(options.container.as_deref())?,
                    Some(pod.spec.node_name),
                )
            }
            None if options.all_namespaces || (is_about_nodes && !cluster.namespace_is_given) => {
                ("all namespaces".into(), Scope::default(), options.node.clone())
            }
            None => {
                let scope =
                    Scope { namespace: Some(cluster.namespace.clone()), ..Scope::default() };
                (format!("namespace {}", cluster.namespace), scope, options.node.clone())
            }
        };
        let mut feed = Self {
            title: [
                Some(title),
                options.selector.clone(),
                node.as_ref().map(|it| format!("node {it}")),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", "),
            cluster,
            scope,
            selector: options.selector.clone(),
            node,
            matching: None,
            request: if options.threads {
                Request::ReadThreads { name: options.name.clone() }
            } else {
                Request::Read
            },
            agents: BTreeMap::new(),
            interval: options.interval,
            read_at: Instant::now(),
            surveyed_at: Instant::now(),
        };
        feed.survey().await?;
        if feed.agents.values().all(Result::is_err)
            && let Some((_, Err(error))) = feed.agents.pop_first()
        {
            return Err(error);
        }
        feed.read_at = Instant::now();
        Ok(feed)
    }

    async fn nodes(&mut self) -> Result<BTreeSet<String>> {
        if self.selector.is_none()
            && let Some(node) = &self.node
        {
            return Ok([node.clone()].into());
        }
        let namespace = self.scope.namespace.as_deref();
        if self.selector.is_none() && namespace.is_none() {
            return Ok(self
                .cluster
                .profiling_nodes(None)
                .await?
                .iter()
                .map(ResourceExt::name_any)
                .collect());
        }
        let pods = self
            .cluster
            .live_pods(namespace, self.selector.as_deref(), self.node.as_deref())
            .await?;
        self.matching =
            self.selector.as_ref().map(|_| pods.iter().filter_map(ResourceExt::uid).collect());
        Ok(pods.into_iter().map(|it| it.spec.node_name).collect())
    }

    async fn survey(&mut self) -> Result<()> {
        self.surveyed_at = Instant::now();
        let nodes = self.nodes().await?;
        ensure!(
            nodes.len() <= MAX_NODES,
            "that is {} nodes, and the limit is {MAX_NODES}. Choose with -n, -l or --node.",
            nodes.len()
        );
        self.agents.retain(|node, agent| agent.is_ok() && nodes.contains(node));
        let turns = Semaphore::new(OPENED_AT_ONCE);
        let new = nodes.into_iter().filter(|it| !self.agents.contains_key(it));
        let opened = join_all(new.map(async |node| {
            let _turn = turns.acquire().await;
            let agent = self.watch(&node).await;
            (node, agent)
        }));
        let opened = opened.await;
        self.agents.extend(opened);
        Ok(())
    }

    async fn watch(&self, node: &str) -> Result<Agent> {
        let mut agent = self.cluster.agent(node).await?;
        let sets = if self.request == Request::Read {
            &["os", "ipc", "contention"][..]
        } else {
            &["os", "ipc"]
        };
        let sets = sets.iter().map(|&it| it.into()).collect();
        agent.ask::<Reading>(&Request::Watch { scope: self.scope.clone(), sets }).await?;
        if self.request != Request::Read {
            agent.ask::<Threads>(&self.request).await?;
        }
        Ok(agent)
    }

    /// Each node's answer. A node that fails is tried again at the next survey.
    async fn ask_all<T: serde::de::DeserializeOwned>(&mut self) -> Vec<(String, T)> {
        let answers = join_all(self.agents.iter_mut().map(async |(node, agent)| {
            let answer = agent.as_mut().ok()?.ask(&self.request).await;
            Some((node.clone(), answer.map_err(|error| *agent = Err(anyhow!("{error:#}"))).ok()?))
        }));
        answers.await.into_iter().flatten().collect()
    }

    pub async fn next(&mut self) -> Frame {
        let mut notes = Vec::new();
        if self.surveyed_at.elapsed() >= SURVEYS {
            notes.extend(self.survey().await.err().map(|it| format!("{it:#}")));
        }
        sleep_until(self.read_at + self.interval).await;
        self.read_at = Instant::now();
        let mut gaps: Vec<Gap> = Vec::new();
        let data = if self.request == Request::Read {
            let mut containers = Vec::new();
            for (node, reading) in self.ask_all::<Reading>().await {
                gaps.extend(reading.gaps);
                let is_chosen = |it: &Usage| {
                    self.matching.as_ref().is_none_or(|all| all.contains(&it.name.pod_uid))
                };
                containers.extend(
                    reading.containers.into_iter().filter(is_chosen).map(|it| (node.clone(), it)),
                );
            }
            Data::Containers(containers)
        } else {
            let answer = self.ask_all::<Threads>().await.pop().unwrap_or_default().1;
            gaps = answer.gaps;
            Data::Threads(answer.threads)
        };
        let failures = Vec::from_iter(
            self.agents.values().filter_map(|it| it.as_ref().err()).map(|it| format!("{it:#}")),
        );
        let nodes_missed = failures.len();
        notes.extend(
            failures.into_iter().chain(causes(&gaps)).map(|it| format!("Not measured: {it}")),
        );
        Frame { data, notes, nodes_missed }
    }
}
