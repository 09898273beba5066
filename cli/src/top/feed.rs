//! Keeps a session with each node that has a chosen pod, and reads them all once an interval.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use kube::ResourceExt;
use podpmu_crds::Gap;
use podpmu_crds::session::{Reading, Request, Scope, Thread, Threads, Usage};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};

use super::{By, Options};
use crate::cluster::{Agent, Cluster};
use crate::output::causes;

/// Each takes a connection through the API server, and counts more while it is asked.
const MAX_NODES: usize = 500;
const OPENED_AT_ONCE: usize = 32;
/// How often to look for new pods and nodes, and to try again where an agent has failed.
const SURVEYS: Duration = Duration::from_secs(10);

/// How long a table waits for a slow node.
const STRAGGLERS: Duration = Duration::from_secs(8);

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
    /// The sessions that are being opened, and their nodes.
    opening: JoinSet<(Result<Agent>, String)>,
    awaited: BTreeSet<String>,
    turns: Arc<Semaphore>,
    interval: Duration,
    read_at: Instant,
    surveyed_at: Instant,
}

async fn watch(cluster: &Cluster, node: &str, scope: Scope, request: &Request) -> Result<Agent> {
    let (mut agent, of_threads) = (cluster.agent(node).await?, *request != Request::Read);
    let sets = ["os", "ipc"].into_iter().chain((!of_threads).then_some("contention"));
    agent.ask::<Reading>(&Request::Watch { scope, sets: sets.map(Into::into).collect() }).await?;
    if of_threads {
        agent.ask::<Threads>(request).await?;
    }
    Ok(agent)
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
            opening: JoinSet::new(),
            awaited: BTreeSet::new(),
            turns: Semaphore::new(OPENED_AT_ONCE).into(),
            interval: options.interval,
            read_at: Instant::now(),
            surveyed_at: Instant::now(),
        };
        feed.survey().await?;
        // Once one has answered, each next one gets only so long.
        let patience = |feed: &Self| {
            if feed.agents.values().any(Result::is_ok) { STRAGGLERS } else { Duration::MAX }
        };
        while let Ok(Some(opened)) = timeout(patience(&feed), feed.opening.join_next()).await {
            feed.admit(opened);
        }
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

    /// Starts to open the sessions that are missing. A node that hangs must not hold up the others.
    async fn survey(&mut self) -> Result<()> {
        let nodes = self.nodes().await;
        self.surveyed_at = Instant::now();
        let nodes = nodes?;
        ensure!(
            nodes.len() <= MAX_NODES,
            "that is {} nodes, and the limit is {MAX_NODES}. Choose with -n, -l or --node.",
            nodes.len()
        );
        self.agents.retain(|node, _| nodes.contains(node));
        for node in nodes {
            if self.agents.get(&node).is_none_or(Result::is_err)
                && self.awaited.insert(node.clone())
            {
                let (cluster, turns) = (self.cluster.clone(), Arc::clone(&self.turns));
                let (scope, request) = (self.scope.clone(), self.request.clone());
                self.opening.spawn(async move {
                    let _turn = turns.acquire().await;
                    (watch(&cluster, &node, scope, &request).await, node)
                });
            }
        }
        Ok(())
    }

    fn admit(&mut self, opened: Result<(Result<Agent>, String), JoinError>) {
        if let Ok((agent, node)) = opened {
            self.awaited.remove(&node);
            self.agents.insert(node, agent);
        }
    }

    /// Each node's answer. A node that fails is tried again at the next survey.
    async fn ask_all<T: serde::de::DeserializeOwned>(&mut self) -> Vec<(String, T)> {
        let answers = join_all(self.agents.iter_mut().map(async |(node, agent)| {
            let answer =
                timeout(self.interval + STRAGGLERS, agent.as_mut().ok()?.ask(&self.request)).await;
            let answer =
                answer.unwrap_or_else(|_| Err(anyhow!("the agent on {node} is slow to answer")));
            Some((node.clone(), answer.map_err(|error| *agent = Err(anyhow!("{error:#}"))).ok()?))
        }));
        answers.await.into_iter().flatten().collect()
    }

    pub async fn next(&mut self) -> Frame {
        let mut notes = Vec::new();
        if self.surveyed_at.elapsed() >= SURVEYS {
            notes.extend(self.survey().await.err().map(|it| format!("{it:#}")));
        }
        while let Some(opened) = self.opening.try_join_next() {
            self.admit(opened);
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
        let mut failures = Vec::from_iter(
            self.agents.values().filter_map(|it| it.as_ref().err()).map(|it| format!("{it:#}")),
        );
        let silent = self.awaited.iter().filter(|it| !self.agents.contains_key(*it));
        failures.extend(silent.map(|it| format!("the agent on {it} has not answered yet")));
        let nodes_missed = failures.len();
        notes.extend(
            failures.into_iter().chain(causes(&gaps)).map(|it| format!("Not measured: {it}")),
        );
        Frame { data, notes, nodes_missed }
    }
}
